#pragma once

#include "io/onnx/scope.hpp"

namespace troupe::detail::onnx {

/// What the nodes of a graph take from the model, or from the call of the function that they are
/// in.
struct Context {
  Index opset = 0;
  const NamedAttributes* arguments = nullptr;
  const NamedAttributes* defaults = nullptr;
};

/// Walks a model's nodes, and adds their ops to a graph. It inlines functions, and turns branches
/// and loops into the graph's own.
class Importer {
 public:
  /// `needs_gradients` makes loops whose state changes shape differentiable, at a cost: see
  /// padded_loop.hpp.
  Importer(const Model& model, Graph graph, ImportBudget& budget, bool needs_gradients);

  /// Puts `value` in place of one of the model's constants.
  void replace_constant(ValueId id, const Value& value) { constants_[id] = value; }
  Item read(const Scope& scope, ValueId id);

  /// Imports `graph` into `scope`, which then has its outputs, and may be forked.
  void import_graph(Scope& scope, const ModelGraph& graph, Results inputs, const Context& context);
  /// Imports one step of a loop, and gives its outputs. Where their ranks depend on a branch, only
  /// the runs that give the most `expected_ranks` can succeed. -1 stands for the declared rank.
  /// `drops_runs`, if it is given, is set to whether that leaves out any runs.
  Results import_body(const Scope& outer, const ModelGraph& body, Results inputs,
                      const Context& context, std::vector<int> expected_ranks,
                      bool* drops_runs = nullptr);
  /// Calls `action` on `scope` if `condition` is known, and otherwise forks `scope`.
  void branch(Scope& scope, const Value& condition, const NodeProto& node,
              const Scope::SideAction& action);

  bool needs_gradients() const { return needs_gradients_; }

 private:
  void import_node(Scope& scope, const ModelNode& node, const Context& context);
  void import_call(Scope& scope, const ModelNode& node, const Call& call, const Context& context);
  /// Imports a branch or a function, and makes its outputs those of `node`.
  void inline_graph(Scope& scope, const ModelGraph& graph, Results inputs, const ModelNode& node,
                    const Context& context);
  Results convert(const Converter& converter, const Call& call);
  Results map_sequences(const Scope& scope, const ModelGraph& body, const Call& call,
                        const Context& context);
  void squeeze_all(Scope& scope, const ModelNode& node, Value x, int first_axis);

  const Model& model_;
  Graph graph_;
  ImportBudget& budget_;
  ValueFolder folder_;
  bool needs_gradients_;
  Values constants_;  // By `ValueId`. Each is added to the graph when it is first read.
};

/// A Loop or a Scan that is being imported.
struct LoopSite {
  Importer& importer;
  const ModelNode& node;
  const Call& call;
  const Context& context;

  const ModelGraph& body() const { return node.graphs[0]; }
  /// The stack of no rows of that output of the body, in the type that the body declares.
  Value no_rows(std::size_t output) const;
};

// These two define the node's outputs in `scope`, which they may fork.
void import_loop(Scope& scope, const LoopSite& site);
void import_scan(Scope& scope, const LoopSite& site);

/// Gives the node its outputs. `results` may have more, and may lack those that have no name.
void define_outputs(Scope& scope, const ModelNode& node, Results results);
/// The value of an item that must be a tensor.
Value tensor_of(const Item& item, std::string_view what);
/// The rank of a tensor, or of a sequence's last element, or -1 if there is none.
int rank_of(const Item& item);
/// A condition of one element, as a boolean scalar.
Value as_condition(const Value& value);
/// As `Conv "stem"`.
std::string title_of(const NodeProto& node);

}  // namespace troupe::detail::onnx
