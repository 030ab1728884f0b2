#pragma once

#include <boost/intrusive/list.hpp>
#include <mutex>
#include <optional>

#include <troupe/memory_scope.hpp>

#include "actors/services/arrays/array_engine.hpp"

namespace troupe::detail {

/// The node behind an `Array`. Only a node that a tape has recorded has `inputs`. The tape owns
/// those input nodes, so the pointers are valid only while the tape lives.
struct ArrayNode : Node,
                   std::enable_shared_from_this<ArrayNode>,
                   boost::intrusive::list_base_hook<> {
  ArrayNode(Node base, std::shared_ptr<ScopeGraph> its_scope, std::shared_ptr<Contents> initial,
            std::weak_ptr<TapeData> its_tape);
  ArrayNode(const ArrayNode&) = delete;
  ArrayNode& operator=(const ArrayNode&) = delete;
  ~ArrayNode();

  /// Throws if `value` is null, or belongs to a graph.
  static const ArrayNode& of(const Value& value);
  /// Returns null once the array has been released.
  std::shared_ptr<Contents> find_contents() const;
  /// Throws `Errc::released` once the array has been released.
  std::shared_ptr<Contents> contents() const;

  std::shared_ptr<ScopeGraph> scope;
  std::weak_ptr<TapeData> tape;

 private:
  friend ScopeGraph;
  std::shared_ptr<Contents> contents_;  // Guarded by the scope's lock.
};

/// The nodes that a `Tape` has recorded, which it keeps alive.
struct TapeData : std::enable_shared_from_this<TapeData> {
  /// Records a new array that shares the contents of `array` but has no inputs, so that gradients
  /// stop there.
  const ArrayNode& add_leaf(const ArrayNode& array);
  void keep(std::shared_ptr<const ArrayNode> node);

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<const ArrayNode>> nodes_;
};

/// The implementation of a `MemoryScope`. It may be used from any thread.
///
/// Every op function adds a node to the graph of its operands. A scope is therefore a kind of
/// graph, which lets the same functions work on arrays. Unlike an ordinary graph, it submits each
/// added node to its `ArrayEngine` at once, and does not own its nodes.
class ScopeGraph final : public GraphData {
 public:
  static std::shared_ptr<ScopeGraph> make_root(const std::shared_ptr<ArrayEngine>& engine);
  static const ScopeGraph& of(const MemoryScope& scope) { return *scope.graph_; }
  std::shared_ptr<ScopeGraph> nest(const MemoryScopeOptions& options);

  ScopeGraph(std::shared_ptr<ArrayEngine> engine, std::shared_ptr<ScopeGraph> parent,
             std::shared_ptr<Ledger> ledger);

  Value add(Node node) override;
  const void* family() const override { return engine_.get(); }
  int depth() const override { return depth_; }
  std::shared_ptr<const Node> share(const Node& node) override {
    return static_cast<const ArrayNode&>(node).shared_from_this();
  }
  std::shared_ptr<const void> history(const Node& node) override {
    return static_cast<const ArrayNode&>(node).tape.lock();
  }

  const std::shared_ptr<ArrayEngine>& engine() const { return engine_; }
  const std::shared_ptr<Ledger>& ledger() const { return ledger_; }
  Graph as_graph();

  // These two include the nested scopes.
  void release_all_except(std::vector<const Node*> kept);
  std::int64_t array_bytes() const;

 private:
  friend ArrayNode;
  friend TapeData;

  std::shared_ptr<ArrayNode> make_node(Node node, std::shared_ptr<Contents> contents,
                                       std::weak_ptr<TapeData> tape);
  Value add_upload(Node node);
  Value add_op(Node node);
  /// The op that computes `node`, with its operands. `builtin` is the node's op, or null.
  std::unique_ptr<ArrayOp> make_op(const Node& node, const Builtin* builtin) const;
  bool is_within(const ScopeGraph& outer) const;
  emergency::Vector<std::shared_ptr<ScopeGraph>> children() const;

  std::shared_ptr<ArrayEngine> engine_;
  std::shared_ptr<ScopeGraph> parent_;
  std::shared_ptr<Ledger> ledger_;
  int depth_;
  const std::string* no_prefix_;

  mutable std::mutex mutex_;
  boost::intrusive::list<ArrayNode> arrays_;  // The arrays that have not been released.
  std::vector<std::weak_ptr<ScopeGraph>> children_;
};

}  // namespace troupe::detail
