#include "io/onnx/importer.hpp"

#include "engine/tensor/storage.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/patterns/recognize.hpp"
#include "io/onnx/quantized/quantized.hpp"
#include "io/onnx/sequence.hpp"

namespace troupe::detail::onnx {
namespace {

/// Before opset 7, an attribute says at which axis of the first operand the second one starts, and
/// the slopes of a PRelu are those of the channels.
Value broadcast_the_old_way(const Call& call) {
  Value second = call[1];
  const int rank = call[0].rank();
  const bool has_channels = call.node.op == "PRelu" && second.rank() == 1 && rank > 1;
  if (!has_channels && call.find("axis") == nullptr) return second;
  for (const int axis = call.axis(1, rank); axis + second.rank() < rank;)
    second = unsqueeze(second, -1);
  return second;
}

Results convert_elementwise(const Converter& converter, const Call& call) {
  Values given;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    if (i == 0 || call.has(i)) given.push_back(call[i]);
  }
  if (given.empty()) return converter.convert(call);
  if (call.opset < 7 && given.size() == 2) given[1] = broadcast_the_old_way(call);
  return {in_common_layout(given, [&](const Values& aligned) {
    Call inner = call;
    auto next = aligned.begin();
    for (Item& operand : inner.operands) {
      if (!operand.values.empty()) operand = *next++;
    }
    return converter.convert(inner)[0].values[0];
  })};
}

bool has_references(const NodeProto& node) {
  return std::ranges::any_of(node.attributes,
                             [](const auto& entry) { return !entry.second.reference.empty(); });
}

/// `node` with the attributes that the call of its function gives it. A reference to an attribute
/// that is neither given nor has a default is left out.
NodeProto with_arguments(NodeProto node, const Context& context, ImportBudget& budget) {
  if (context.arguments == nullptr)
    fail(Errc::bad_format, "it refers to the attribute of a function, but is not in one");
  for (auto at = node.attributes.begin(); at != node.attributes.end();) {
    Attribute& attribute = at->second;
    for (const NamedAttributes* source : {context.arguments, context.defaults}) {
      if (attribute.reference.empty()) break;
      if (const auto found = source->find(attribute.reference); found != source->end())
        attribute = found->second;
    }
    Index bytes = std::ssize(at->first) + std::ssize(attribute.reference) +
                  (8 * (std::ssize(attribute.integers) + std::ssize(attribute.reals)));
    for (const std::string& text : attribute.texts)
      bytes += Index{sizeof(std::string)} + std::ssize(text);
    budget.spend_bytes(bytes);
    budget.spend_ops(1);
    at = attribute.reference.empty() ? std::next(at) : node.attributes.erase(at);
  }
  return node;
}

/// Whether only a run can tell which axes the node removes.
bool squeezes_open_axes(const Call& call) {
  return call.node.op == "Squeeze" && !call[0].shape().is_known() &&
         (call.has(1) ? call[1].shape().size() == 0 : call.integers("axes").empty());
}

bool may_fork(const ModelNode& node) {
  return !node.graphs.empty() || node.function != nullptr || node.proto->op == "Squeeze";
}

}  // namespace

Results convert_node(const Converter& converter, const Call& call) {
  if (std::optional<Results> results = convert_on_levels(converter, call)) return *results;
  return converter.is_elementwise ? convert_elementwise(converter, call) : converter.convert(call);
}

Importer::Importer(const Model& model, Graph graph, ImportBudget& budget, bool needs_gradients)
    : model_(model),
      graph_(std::move(graph)),
      budget_(budget),
      folder_(budget),
      needs_gradients_(needs_gradients),
      constants_(model.values.size()) {}

Item Importer::read(const Scope& scope, ValueId id) {
  if (id < 0) return {};
  if (id < std::ssize(model_.values) && model_.values[id].constant) {
    const ModelValue& value = model_.values[id];
    if (!constants_[id]) {
      constants_[id] = value.packing != nullptr
                           ? unpacked_tensor(graph_, value.constant, *value.packing)
                           : graph_.constant(value.constant);
    }
    return constants_[id];
  }
  const Item* item = scope.find(id);
  require(item != nullptr, "it reads a value that nothing gives");
  // The item is copied, and a sequence may be long.
  budget_.spend_bytes(std::ssize(item->values) * Index{sizeof(Value)});
  return *item;
}

void Importer::import_graph(Scope& scope, const ModelGraph& graph, Results inputs,
                            const Context& context) {
  budget_.spend_ops(1 + std::ssize(graph.inputs) + std::ssize(graph.outputs));
  inputs.resize(graph.inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    scope.define(graph.inputs[i], std::move(inputs[i]));
  for (const ModelNode& node : graph.nodes) {
    import_node(scope, node, context);
    scope.release(node.released);
    scope.join(Scope::Join::if_harmless);
  }
}

Results Importer::import_body(const Scope& outer, const ModelGraph& body, Results inputs,
                              const Context& context, std::vector<int> expected_ranks,
                              bool* drops_runs) {
  Scope scope(budget_, &outer);
  import_graph(scope, body, std::move(inputs), context);
  expected_ranks.resize(body.outputs.size(), -1);
  const auto merit = [&](const Scope& side) {
    int matches = 0;
    for (std::size_t i = 0; i < body.outputs.size(); ++i) {
      const std::optional<Shape>& declared = body.proto->outputs[i].port.shape;
      const int rank = expected_ranks[i] < 0 && declared ? declared->rank() : expected_ranks[i];
      if (rank >= 0 && rank_of(read(side, body.outputs[i])) == rank) ++matches;
    }
    return matches;
  };
  if (drops_runs != nullptr) *drops_runs = !scope.join(Scope::Join::if_possible);
  scope.join_or_drop(merit, "troupe lacks loops whose steps give values of different ranks");
  Results outputs;
  for (const ValueId id : body.outputs) outputs.push_back(read(scope, id));
  return outputs;
}

void Importer::branch(Scope& scope, const Value& condition, const NodeProto& node,
                      const Scope::SideAction& action) {
  if (const Tensor known = folder_.known(condition)) return action(scope, as_number(known) != 0);
  scope.fork(condition, title_of(node), action);
}

void Importer::import_node(Scope& scope, const ModelNode& node, const Context& context) {
  if (scope.is_forked() && (may_fork(node) || scope.differs_in(node.inputs))) {
    scope.on_each_side([&](Scope& side, bool /*holds*/) { import_node(side, node, context); });
    return;
  }
  try {
    budget_.spend_ops(1 + std::ssize(node.inputs) + std::ssize(node.outputs));
    std::optional<NodeProto> completed;
    if (has_references(*node.proto)) completed = with_arguments(*node.proto, context, budget_);
    Call call{completed ? *completed : *node.proto, context.opset, graph_, {}, folder_, budget_};
    call.operands.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) call.operands.push_back(read(scope, input));
    import_call(scope, node, call, context);
  } catch (...) {
    throw Error::blame(title_of(*node.proto), std::current_exception());
  }
}

void Importer::import_call(Scope& scope, const ModelNode& node, const Call& call,
                           const Context& context) {
  const std::string& op = call.node.op;
  if (node.function != nullptr) {
    const FunctionProto& function = *node.function->function;
    const Index opset = function.opset > 0 ? function.opset : model_.proto.opset;
    inline_graph(scope, *node.function, call.operands, node,
                 {opset, &call.node.attributes, &function.defaults});
  } else if (op == "If") {
    branch(scope, as_condition(call[0]), call.node, [&](Scope& side, bool holds) {
      inline_graph(side, node.graphs[holds ? 0 : 1], {}, node, context);
    });
  } else if (op == "Loop") {
    import_loop(scope, {*this, node, call, context});
  } else if (op == "Scan") {
    import_scan(scope, {*this, node, call, context});
  } else if (op == "SequenceMap") {
    define_outputs(scope, node, map_sequences(scope, node.graphs[0], call, context));
  } else if (op == "Constant") {
    MissingFeatures missing;
    const Tensor value = value_of_constant(call.node, missing);
    if (!value) fail(Errc::unsupported, "troupe lacks {}", *missing.begin());
    budget_.spend_bytes(value.type().bytes());
    define_outputs(scope, node, {call.constant(value)});
  } else if (squeezes_open_axes(call)) {
    squeeze_all(scope, node, call[0], 0);
  } else {
    Results results = convert(*node.converter, call);
    // A graph's user may leave outputs unused, but a predictor computes them all.
    if (!needs_gradients_ && !results.empty() && model_.values[node.outputs[0]].is_output) {
      for (Value& value : results[0].values) value = as_computed_anyway(value);
    }
    define_outputs(scope, node, std::move(results));
  }
}

void Importer::inline_graph(Scope& scope, const ModelGraph& graph, Results inputs,
                            const ModelNode& node, const Context& context) {
  import_graph(scope, graph, std::move(inputs), context);
  scope.on_each_path([&](Scope& path) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      path.define(node.outputs[i], read(path, graph.outputs[i]));
  });
  scope.release(graph.released);
}

Results Importer::convert(const Converter& converter, const Call& call) {
  if (call.node.op != "SequenceInsert" || call.has(2))
    std::ranges::for_each(call.operands, use_whole);
  const std::size_t last_id = graph_.impl()->last_id();
  Results results = convert_node(converter, call);
  results.resize(std::min(results.size(), call.node.outputs.size()));
  Values made;
  for (Item& result : results) {
    for (Value& value : result.values) {
      if (node_of(value).id <= last_id) continue;
      // Each result of each node passes through here, and may be replaced by an equal value.
      value = recognized(folder_.folded(value));
      made.push_back(value);
    }
  }
  note_new_nodes(made, last_id, title_of(call.node));
  return results;
}

// The body is imported once for each element.
Results Importer::map_sequences(const Scope& scope, const ModelGraph& body, const Call& call,
                                const Context& context) {
  std::ranges::for_each(call.operands, use_whole);
  const Size count = count_of(call.sequence(0));
  for (const Item& operand : call.operands) {
    if (!operand.is_sequence) continue;
    if (!count_of(operand).is_number())
      fail(Errc::unsupported, "troupe must know the lengths of its sequences before a run");
    require(count_of(operand) == count, "its sequences differ in length");
  }
  Results mapped(body.outputs.size(), Item::sequence({}));
  for (Index i = 0; i < count.number(); ++i) {
    Results inputs;
    for (const Item& operand : call.operands) {
      budget_.spend_ops(operand.is_stacked ? 8 : 1);
      inputs.push_back(operand.is_sequence ? element_of(operand, i) : operand);
    }
    auto sequence = mapped.begin();
    for (const Item& output : import_body(scope, body, std::move(inputs), context, {}))
      sequence++->values.push_back(tensor_of(output, "an output of its body"));
  }
  return mapped;
}

void Importer::squeeze_all(Scope& scope, const ModelNode& node, Value x, int first_axis) {
  budget_.spend_ops(Index{4} * x.rank());
  for (int axis = first_axis; axis < x.rank();) {
    if (x.shape()[axis] == any_dim) {
      const Value is_one = equal(size_along(x, axis).value(x), 1);
      return branch(scope, is_one, *node.proto, [&](Scope& side, bool holds) {
        squeeze_all(side, node, holds ? squeeze(x, axis) : x, holds ? axis : axis + 1);
      });
    }
    if (x.shape()[axis] == 1) {
      x = squeeze(x, axis);
    } else {
      ++axis;
    }
  }
  define_outputs(scope, node, {x});
}

Value LoopSite::no_rows(std::size_t output) const {
  const Port& row = body().proto->outputs[output].port;
  Dims dims = dims_of(with_rows(0, row.shape.value_or(Shape())));
  std::ranges::replace(dims, any_dim, 0);
  return call.constant(Tensor::full({row.dtype, Shape(dims)}, 0));
}

void define_outputs(Scope& scope, const ModelNode& node, Results results) {
  const std::vector<std::string>& names = node.proto->outputs;
  for (std::size_t i = results.size(); i < names.size(); ++i) {
    if (!names[i].empty()) fail(Errc::unsupported, "troupe lacks its output {}", i);
  }
  results.resize(node.outputs.size());
  for (std::size_t i = 0; i < results.size(); ++i)
    scope.define(node.outputs[i], std::move(results[i]));
}

Value tensor_of(const Item& item, std::string_view what) {
  if (item.is_sequence || item.values.empty())
    fail(Errc::shape_mismatch, "{} is not a tensor", what);
  return item.values[0];
}

int rank_of(const Item& item) {
  if (item.values.empty()) return -1;
  return item.is_stacked ? item.values[0].rank() - 1 : item.values.back().rank();
}

Value as_condition(const Value& value) {
  const Value single = value.rank() == 0 ? value : reshape(value, {});
  return single.dtype() == boolean ? single : cast(single, boolean);
}

std::string title_of(const NodeProto& node) { return fmt::format("{} \"{}\"", node.op, node.name); }

}  // namespace troupe::detail::onnx
