#include "io/onnx/import.hpp"

#include <random>
#include <set>

#include "engine/graph/ports.hpp"
#include "engine/ops/half.hpp"
#include "engine/ops/sizes.hpp"
#include "io/onnx/export/axis_names.hpp"
#include "io/onnx/importer.hpp"

namespace troupe {
namespace detail::onnx {
namespace {

Index size_of_graph(const ModelGraph& graph) {
  Index size = std::ssize(graph.inputs) + std::ssize(graph.outputs);
  for (const ModelNode& node : graph.nodes) {
    size += 1 + std::ssize(node.inputs) + std::ssize(node.outputs);
    for (const ModelGraph& inner : node.graphs) size += size_of_graph(inner);
  }
  return size;
}

/// The limits for a trial import. They are enough for most models, and are in proportion to the
/// model's size, so that the time to read a file is too.
ImportBudget::Limits trial_limits(const Model& model) {
  Index size = 500 + size_of_graph(model.graph);
  for (const ModelGraph& function : model.functions) size += size_of_graph(function);
  Index bytes = Index{4} << 20;
  for (const ModelValue& value : model.values)
    bytes += value.constant ? value.constant.type().bytes() : 0;
  // The ops of ai.onnx.ml have their weights in attributes.
  for (const NodeProto& node : model.proto.graph.nodes) {
    for (const auto& [name, value] : node.attributes) {
      bytes += 8 * (std::ssize(value.integers) + std::ssize(value.reals) +
                    (value.tensor ? value.tensor.size() : 0));
    }
  }
  const ImportBudget::Limits most;
  return {std::min(most.ops, 4 * size), std::min(most.bytes, (4 * bytes) + (1000 * size)),
          std::min(most.nanoseconds, static_cast<double>(bytes + (10'000 * size)))};
}

/// `name` without slashes at its ends, which a graph would refuse.
std::string_view trimmed(std::string_view name) {
  const std::size_t first = name.find_first_not_of('/');
  if (first == std::string_view::npos) return "unnamed";
  return name.substr(first, name.find_last_not_of('/') + 1 - first);
}

/// The trimmed name, with a number appended if it is taken. In ONNX, "w" and "/w" are different
/// weights.
std::string claim(std::set<std::string>& taken, std::string_view wanted) {
  std::string name(trimmed(wanted));
  for (std::size_t number = taken.size(); !taken.insert(name).second; ++number)
    name = fmt::format("{}_{}", trimmed(wanted), number);
  return name;
}

Value variable_for(const Graph& scope, const std::string& name, const Tensor& initial) {
  // Training needs the digits of f32.
  if (is_half(initial.dtype()))
    return rounded(variable_for(scope, name, initial.cast(f32)), initial.dtype());
  try {
    Variable known = scope.find_variable(name);
    if (known.type() == initial.type()) return known;
  } catch (const Error&) {  // The scope has no such variable yet.
  }
  return scope.variable(name, initial);
}

Values inputs_for(const Graph& scope, const Model& model, const std::vector<NamedValue>& given) {
  Values inputs(model.inputs.size());
  for (const auto& [name, value] : given) {
    if (std::ranges::count(model.optional_inputs, name, &Port::name) > 0) continue;
    const Port& port = find_port(model.inputs, name);
    require_fit(port, value.type());
    inputs[&port - model.inputs.data()] = value;
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    if (inputs[i]) continue;
    if (!port.shape)
      fail(Errc::invalid_argument, "the input \"{}\" has no rank. Give a value for it", port.name);
    inputs[i] = add_model_input(scope, trimmed(port.name), port);
  }
  return inputs;
}

Value output_in(Importer& importer, const Scope& path, ValueId output) {
  return tensor_of(importer.read(path, output), "an output of the model");
}

/// Imports the main graph, and returns the outputs whose ranks depend on a branch. If there are
/// any, `scope` is left forked.
std::vector<std::size_t> import_main(Importer& importer, Scope& scope, const Model& model,
                                     const Values& inputs) {
  importer.import_graph(scope, model.graph, {inputs.begin(), inputs.end()}, {model.proto.opset});
  scope.join(Scope::Join::if_possible);
  std::vector<std::size_t> varying;
  for (std::size_t i = 0; i < model.outputs.size() && scope.is_forked(); ++i) {
    std::set<int> ranks;
    scope.on_each_path([&](const Scope& path) {
      ranks.insert(output_in(importer, path, model.graph.outputs[i]).rank());
    });
    if (ranks.size() > 1) varying.push_back(i);
  }
  return varying;
}

Values outputs_in(Importer& importer, Scope& scope, const ValueIds& outputs) {
  if (!scope.join(Scope::Join::if_possible))
    fail(Errc::type_mismatch, "the branches of an If give outputs of different element types");
  Values values;
  for (const ValueId output : outputs) values.push_back(output_in(importer, scope, output));
  return values;
}

const Port& input_numbered(const Model& model, std::size_t number) {
  const std::size_t required = model.inputs.size();
  return number < required ? model.inputs[number] : model.optional_inputs.at(number - required);
}

using InputShapes = std::vector<std::optional<Shape>>;

/// `shapes` is as `ImportedModel::inputs`.
ImportedModel import_for_shapes(const Model& model, const InputShapes& shapes,
                                ImportBudget& budget) {
  // Random ops that the model gives no seed take theirs from the graph.
  ImportedModel imported{Graph({.seed = std::uint64_t{std::random_device()()} << 32U})};
  std::set<std::string> names;
  Importer importer(model, imported.graph, budget, false);
  for (const std::optional<Shape>& shape : shapes) {
    const std::size_t number = imported.inputs.size();
    const Port& port = input_numbered(model, number);
    imported.inputs.push_back(
        shape ? imported.graph.input(claim(names, port.name), port.dtype, *shape) : Value());
    if (shape && number >= model.inputs.size())
      importer.replace_constant(model.optional_ids[number - model.inputs.size()],
                                imported.inputs.back());
  }
  Scope scope(budget);
  imported.flattened = import_main(importer, scope, model, imported.inputs);

  // The vectors and the shapes take ids that the model does not use.
  ValueIds fetches = model.graph.outputs;
  auto unused = static_cast<ValueId>(model.values.size());
  ValueIds replaced;
  for (const std::size_t i : imported.flattened) {
    const ValueId output = replaced.emplace_back(std::exchange(fetches[i], unused++));
    fetches.push_back(unused++);
    scope.on_each_path([&](Scope& path) {
      const Value value = output_in(importer, path, output);
      path.define(fetches[i], reshape(value, {any_dim}));
      path.define(fetches.back(), shape_of(value));
    });
  }
  scope.release(replaced);
  imported.fetches = outputs_in(importer, scope, fetches);
  return imported;
}

/// Imports with the model's declared shapes, and `open_length` in place of each open dimension.
/// Returns the failure, unless that is the end of the budget.
std::optional<Error> failure_of_trial(const Model& model, Index open_length) {
  ImportBudget budget(trial_limits(model));
  try {
    InputShapes shapes;
    for (const Port& port : model.inputs) {
      Dims dims = dims_of(port.shape.value_or(Shape()));
      std::ranges::replace(dims, any_dim, open_length);
      shapes.emplace_back(Shape(dims));
    }
    import_for_shapes(model, shapes, budget);
  } catch (const Error& error) {
    if (!budget.is_spent()) return error;
  }
  return std::nullopt;
}

}  // namespace

std::vector<Tensor> ImportedModel::outputs_from(std::vector<Tensor> fetched) const {
  for (const std::size_t i : std::views::reverse(flattened)) {
    fetched[i] = fetched[i].reshape(Shape(fetched.back().values<Index>()));
    fetched.pop_back();
  }
  return fetched;
}

ImportedModel import_to_run(const Model& model, std::span<const int> ranks, ImportBudget& budget) {
  InputShapes shapes(std::max(model.inputs.size(), ranks.size()));
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    if (i >= model.inputs.size() && ranks[i] < 0) continue;
    const Port& port = input_numbered(model, i);
    shapes[i] = port.shape ? *port.shape : Shape(Dims(ranks[i], any_dim));
  }
  return import_for_shapes(model, shapes, budget);
}

void try_import(const Model& model) {
  if (!model.has_ranks()) return;
  const std::optional<Error> failure = failure_of_trial(model, any_dim);
  if (!failure) return;
  // `import_onnx` can be given known lengths, which some forms of some ops need.
  if (failure->code() == Errc::unsupported) {
    const std::optional<Error> with_lengths = failure_of_trial(model, 1);
    if (!with_lengths || with_lengths->code() != Errc::unsupported) return;
  }
  throw Error(*failure);
}

}  // namespace detail::onnx

Signature import_onnx(const Graph& scope, const OnnxModel& model,
                      const OnnxImportOptions& options) {
  using namespace detail;
  using namespace detail::onnx;
  const Model& parts = Model::of(model);
  Values inputs = inputs_for(scope, parts, options.inputs);
  Signature signature;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    signature.inputs.push_back({parts.inputs[i].name, inputs[i]});
    inputs[i] = scope.enter(inputs[i]);
  }
  ImportBudget budget(ImportBudget::Limits{});
  Importer importer(parts, scope, budget, true);
  std::set<ValueId> given;
  for (const auto& [name, value] : options.inputs) {
    const auto port = std::ranges::find(parts.optional_inputs, name, &Port::name);
    if (port == parts.optional_inputs.end()) continue;
    require_fit(*port, value.type());
    const ValueId id =
        *given.insert(parts.optional_ids[port - parts.optional_inputs.begin()]).first;
    importer.replace_constant(id, scope.enter(value));
    signature.inputs.push_back({name, value});
  }
  std::set<std::string> names;
  for (ValueId id = 0; id < std::ssize(parts.values); ++id) {
    const std::string& weight = parts.values[id].weight;
    if (weight.empty()) continue;
    const std::string name = claim(names, weight);
    if (!given.contains(id) && (!options.is_trainable || options.is_trainable(weight)))
      importer.replace_constant(id, variable_for(scope, name, parts.values[id].constant));
  }

  onnx::Scope items(budget);
  if (const auto varying = import_main(importer, items, parts, inputs); !varying.empty()) {
    fail(Errc::unsupported,
         "the model cannot be part of a graph, because only a run finds the rank of its output "
         "\"{}\". Give it inputs of known shapes, or run it with a Predictor",
         parts.outputs[varying[0]].name);
  }
  for (std::size_t i = 0; const Value& output : outputs_in(importer, items, parts.graph.outputs))
    signature.outputs.push_back({parts.outputs[i++].name, output});
  return signature;
}

}  // namespace troupe
