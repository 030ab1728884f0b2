#pragma once

#include <boost/intrusive/list.hpp>
#include <mutex>
#include <optional>

#include <troupe/memory_scope.hpp>

#include "actors/services/arrays/array_engine.hpp"

namespace troupe::detail {

/// An array. Only one on a tape has `inputs`, which are that tape's and are valid while it lives.
struct ArrayNode : Node,
                   std::enable_shared_from_this<ArrayNode>,
                   boost::intrusive::list_base_hook<> {
  ArrayNode(Node base, std::shared_ptr<ScopeGraph> its_scope, std::shared_ptr<Contents> initial,
            std::weak_ptr<TapeData> its_tape);
  ArrayNode(const ArrayNode&) = delete;
  ArrayNode& operator=(const ArrayNode&) = delete;
  ~ArrayNode();

  /// Throws if `value` is null, or is of a graph.
  static const ArrayNode& of(const Value& value);
  /// Null once it is released.
  std::shared_ptr<Contents> find_contents() const;
  /// Throws once it is released.
  std::shared_ptr<Contents> contents() const;

  std::shared_ptr<ScopeGraph> scope;
  std::weak_ptr<TapeData> tape;

 private:
  friend ScopeGraph;
  std::shared_ptr<Contents> contents_;  // Under the scope's lock.
};

struct TapeData : std::enable_shared_from_this<TapeData> {
  /// A new array with the contents of `array`, from which nothing earlier can be reached.
  const ArrayNode& add_leaf(const ArrayNode& array);
  void keep(std::shared_ptr<const ArrayNode> node);

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<const ArrayNode>> nodes_;
};

/// A memory scope, as the graph of its arrays: every op of the engine adds nodes to the graph of
/// its operands, and this one runs them and holds none. It may be used from any thread.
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

  // These two cover the nested scopes.
  void release_all_except(std::vector<const Node*> kept);
  std::int64_t array_bytes() const;

 private:
  friend ArrayNode;
  friend TapeData;

  std::shared_ptr<ArrayNode> make_node(Node node, std::shared_ptr<Contents> contents,
                                       std::weak_ptr<TapeData> tape);
  Value add_upload(Node node);
  Value add_op(Node node);
  bool is_within(const ScopeGraph& outer) const;
  emergency::Vector<std::shared_ptr<ScopeGraph>> children() const;

  std::shared_ptr<ArrayEngine> engine_;
  std::shared_ptr<ScopeGraph> parent_;
  std::shared_ptr<Ledger> ledger_;
  int depth_;
  const std::string* no_prefix_;

  mutable std::mutex mutex_;
  boost::intrusive::list<ArrayNode> arrays_;  // Those that are not released.
  std::vector<std::weak_ptr<ScopeGraph>> children_;
};

}  // namespace troupe::detail
