#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <troupe/op.hpp>

#include "engine/graph/symbolic.hpp"
#include "engine/memory/ledger.hpp"

namespace troupe::detail {

/// One node of a graph, to which a `Value` refers. It is immutable once it is in a graph, so it is
/// read without a lock.
struct Node {
  /// A `result` is one result of a `TupleOp`, whose node is its only input. The kinds from `op` on
  /// are those that are computed.
  enum class Kind : std::uint8_t { input, constant, variable, op, result, update };

  Kind kind = Kind::op;
  TensorType type;
  const std::string* prefix = nullptr;  ///< The scope: empty, or ending in a slash.
  std::string label;                    ///< The full name, if the user gave one.
  std::source_location where;
  std::shared_ptr<const Op> op;
  std::vector<const Node*> inputs;
  Tensor constant;
  Initializer initializer;
  bool trainable = false;
  std::size_t result = 0;  ///< Which result it is, for the kind `result`.
  /// One entry, or one for each result of a `TupleOp`. There is none for a constant, a variable or
  /// an array. Read it through `symbolic_of`.
  std::vector<Symbolic> symbolic;
  GraphData* graph = nullptr;
  std::size_t id = 0;  ///< Greater than the ids of all its inputs.

  std::string_view kind_name() const;
  std::string name() const;
  /// Wraps `cause` in an error that has this node's name and the user's line.
  Error blame(std::exception_ptr cause) const;
  /// How a ledger describes the tensors that this node produces.
  Origin as_origin() const;
  /// A variable's first contents.
  Tensor initial_value() const;
};

/// The summaries of a graph.
struct SummaryRegistry {
  std::mutex mutex;
  std::map<std::string, const Node*> by_tag;
  /// A cache for `Graph::summaries`. For each prefix, it has the number of summaries that were last
  /// merged under it, and the merged node.
  std::map<std::string, std::pair<std::size_t, const Node*>> merged;
};

/// The graph behind a `Graph` handle. It holds nodes until a session runs them. Arrays use a
/// subclass, which runs each op as soon as it is added.
class GraphData : public std::enable_shared_from_this<GraphData> {
 public:
  explicit GraphData(GraphOptions options) : options_(options) {}

  GraphData(const GraphData&) = delete;
  GraphData& operator=(const GraphData&) = delete;
  virtual ~GraphData() = default;

  virtual Value add(Node node);
  /// Values can be operands of one op only if their graphs have the same family. The op joins the
  /// graph with the greatest `depth`. An ordinary graph is a family of its own, while the memory
  /// scopes of one runtime and device share a family.
  virtual const void* family() const { return this; }
  virtual int depth() const { return 0; }
  /// A pointer that keeps `node`, and this graph, alive.
  virtual std::shared_ptr<const Node> share(const Node& node) {
    return {shared_from_this(), &node};
  }
  /// The object that keeps the ancestors of `node` alive, which `gradients` needs. It is null if
  /// they are gone, as they are for an array that no tape watches.
  virtual std::shared_ptr<const void> history(const Node& /*node*/) { return shared_from_this(); }

  bool is_imperative() const { return family() != this; }
  std::uint64_t seed() const { return options_.seed; }
  SummaryRegistry& summaries() { return summaries_; }
  Symbols& symbols() { return symbols_; }
  /// The id of the newest node.
  std::size_t last_id() const;
  /// A copy of `prefix` that lives as long as the graph.
  const std::string* intern(std::string prefix);
  /// The nodes whose labels start with `prefix`, in order of label.
  std::vector<const Node*> labelled(std::string_view prefix) const;
  /// Every node so far, in order of id.
  std::vector<const Node*> nodes() const;
  /// `gradients` notes each node that it returns as the gradient of a variable.
  void note_gradient(const Node& node);
  bool is_gradient(const Node& node) const;
  /// Notes what `nodes` were built for, such as `Conv "stem"` in a model's file. Their errors then
  /// name that too. A node keeps the first source that it is given.
  void note_source(std::span<const Node* const> nodes, std::string source);
  /// Empty if there is none.
  std::string_view source_of(const Node& node) const;

  /// Notes that `form` equals `node` in a decoding step, where each row has one new token and its
  /// past is padded on the left. It is for a node that reaches that result in a more general way,
  /// which a `Decoder` could not follow. `form` must be the older of the two.
  void note_step_form(const Node& node, const Node& form);
  /// Null if there is none.
  const Node* step_form_of(const Node& node) const;

  /// Lets the first plan of a session take the large constants so far out of their nodes, so
  /// that each weight is freed as soon as it is packed. A later plan must be of the same session,
  /// and must need them in the same forms. This is for a graph that no user sees.
  void give_up_constants() { last_given_up_ = last_id(); }
  bool gives_up_constants() const { return last_given_up_ > 0; }
  /// Takes the elements out of each constant that was given up, and for which `is_taken` holds.
  void take_constants(const std::function<bool(const Node&)>& is_taken);
  /// The elements of a constant, or null if they have been taken, and a number that only constants
  /// with the same elements share. Unlike `Node::constant`, it may be read while a plan takes them.
  std::pair<Tensor, std::uintptr_t> constant_of(const Node& node) const;

 private:
  GraphOptions options_;
  mutable std::mutex mutex_;
  std::deque<Node> nodes_;
  std::set<std::string> prefixes_;
  std::map<std::string_view, const Node*> by_label_;
  std::set<const Node*> gradients_;
  std::map<const Node*, std::string_view> sources_;
  std::map<const Node*, const Node*> step_forms_;
  SummaryRegistry summaries_;
  Symbols symbols_;
  std::size_t last_given_up_ = 0;
  std::map<const Node*, std::uintptr_t> taken_identities_;
};

/// The node that `value` refers to. Throws if `value` is null.
const Node& node_of(const Value& value);

inline std::vector<const Node*> nodes_of(std::span<const Value> values) {
  std::vector<const Node*> nodes;
  nodes.reserve(values.size());
  for (const Value& value : values) nodes.push_back(&node_of(value));
  return nodes;
}

/// A `Value`, or a `Variable`, that refers to `node` and keeps it alive.
template <class Handle = Value>
Handle handle_of(const Node& node) {
  return Handle(node.graph->share(node));
}

/// What the graph knows of a value before any run. A plan finds this out again for its own feeds.
Symbolic symbolic_of(const Node& node);
inline Symbolic symbolic_of(const Value& value) { return symbolic_of(node_of(value)); }

/// The graph of `node`, in the node's name scope.
inline Graph scope_of(const Node& node) { return {node.graph->shared_from_this(), node.prefix}; }

/// `graph`, outside every name scope.
inline Graph root_scope(const std::shared_ptr<GraphData>& graph) {
  return {graph, graph->intern("")};
}

/// The line of the user's program that passed `operand` to an op. If troupe's own code passed it,
/// the line that built the operand.
std::source_location user_line(const Arg& operand);

/// `name` in the scope `prefix`. Throws if it cannot be a name.
std::string qualified(const std::string& prefix, std::string_view name);

/// Throws unless `kernel` follows the rules of `Kernel`.
void require_valid(const Kernel& kernel);
/// Throws unless an asynchronous op's answer is of the type that it promised.
void require_result(const TensorType& type, const Tensor& answer);

/// A node for `op` on `operands`, checked and typed, but not yet in their graph.
Node describe(std::shared_ptr<const Op> op, const std::vector<Arg>& operands);

/// Adds a node for each result of the node of a `TupleOp`.
std::vector<Value> results_of(const Node& tuple);
/// Adds a node that does what `node`, an op or a result, does, on other operands.
Value copy_node(const Node& node, const std::vector<Arg>& operands);

/// `roots` and all their ancestors, in order of id, so each node follows its inputs. The search
/// does not go on to the inputs of a node for which `is_cut` is true.
std::vector<const Node*> ancestry(std::span<const Node* const> roots,
                                  const std::function<bool(const Node*)>& is_cut = {});

}  // namespace troupe::detail
