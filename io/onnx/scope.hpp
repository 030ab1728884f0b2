#pragma once

#include <map>

#include "engine/graph/subgraph.hpp"
#include "io/onnx/model.hpp"

namespace troupe::detail::onnx {

/// The items of a model that later nodes will read, during an import.
///
/// At an If whose condition only a run finds, the scope forks into a side for each branch. The
/// sides join into one `cond` as soon as their items can be its results. Usually that is at once.
/// But if an item has another rank on each side, as after PyTorch's `squeeze` of an open axis, the
/// nodes that follow are imported on both sides, until that item is no longer needed.
///
/// If importing fails on one side only, the scope goes on with the other. Its items then fail the
/// runs that take the dropped side, with the message of that failure.
class Scope {
 public:
  /// Is called with one side, and whether the condition holds there.
  using SideAction = std::function<void(Scope&, bool)>;

  explicit Scope(ImportBudget& budget, const Scope* outer = nullptr);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  /// Looks here and in the outer scopes. Returns null if none has the item.
  const Item* find(ValueId id) const;
  void define(ValueId id, Item item);
  /// Drops the items, here and on every side.
  void release(std::span<const ValueId> ids);

  bool is_forked() const { return fork_ != nullptr; }
  /// Whether a side, or a side of a side, has one of the items.
  bool differs_in(std::span<const ValueId> ids) const;
  /// Forks a scope that is not forked. `condition` is a boolean scalar, and `source` is the node
  /// that errors name.
  void fork(const Value& condition, std::string source, const SideAction& action);
  void on_each_side(const SideAction& action);
  /// Calls `action` for each innermost side, or for this scope if it is not forked.
  void on_each_path(const std::function<void(Scope&)>& action);

  enum class Join : std::uint8_t {
    /// Also stays forked while the sides differ in a short vector of integers, such as a shape or a
    /// list of axes, which a later node may need to know.
    if_harmless,
    if_possible,
  };
  /// Returns whether the scope is no longer forked.
  bool join(Join when);
  /// Ends every fork. Of two sides that cannot join, it drops the one with the lower `merit`.
  void join_or_drop(const std::function<int(const Scope&)>& merit, std::string_view reason);

 private:
  struct Fork;

  void keep_side(bool holds, std::string_view failure);
  void guard_items(const Value& holds, std::string_view failure);

  ImportBudget& budget_;
  const Scope* outer_;
  int depth_;  // How many forks it is inside.
  std::map<ValueId, Item> items_;
  std::unique_ptr<Fork> fork_;
};

/// Whether a failure to import concerns only the runs that reach the node that failed.
bool can_defer(const Error& error, const ImportBudget& budget);

/// Makes the errors of the nodes behind `values` name `source`, for the nodes after `last_id`.
void note_new_nodes(const Values& values, std::size_t last_id, std::string source);

}  // namespace troupe::detail::onnx
