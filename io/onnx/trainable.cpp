#include "io/onnx/trainable.hpp"

#include <ranges>

#include "engine/tensor/fail.hpp"
#include "io/onnx/model.hpp"

namespace troupe::detail::onnx {
namespace {

using ValueNames = std::set<std::string_view>;

bool is_among(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, op) > 0;
}

bool is_real_weight(const GraphProto& graph, const std::string& name) {
  const auto found = graph.initializers.find(name);
  return found != graph.initializers.end() && found->second && is_floating(found->second.dtype()) &&
         found->second.shape().rank() > 0;
}

/// PyTorch's older exporter writes a weight that equals another as an Identity of that one.
void copy_aliased_weights(GraphProto& graph) {
  std::erase_if(graph.nodes, [&](const NodeProto& node) {
    return node.op == "Identity" && node.inputs.size() == 1 && node.outputs.size() == 1 &&
           is_real_weight(graph, node.inputs[0]) &&
           graph.initializers.emplace(node.outputs[0], graph.initializers.at(node.inputs[0]))
               .second;
  });
}

/// Adds an initializer whose name is `stem`, and a number if that is taken. Returns the name.
std::string add_weight(GraphProto& graph, std::set<std::string>& taken, const std::string& stem,
                       Tensor weight) {
  std::string name = stem;
  for (std::size_t number = taken.size(); !taken.insert(name).second; ++number)
    name = fmt::format("{}_{}", stem, number);
  graph.initializers.emplace(name, std::move(weight));
  return name;
}

/// Its newer exporter leaves out a bias that is all zeros, as that of a new network often is.
void add_missing_biases(GraphProto& graph, std::set<std::string>& taken) {
  std::map<std::string, std::string> biases;  // By the layer's matrix.
  for (NodeProto& node : graph.nodes) {
    if (!is_among(node.op, {"Gemm", "Conv"}) || node.inputs.size() != 2 ||
        !is_real_weight(graph, node.inputs[1]))
      continue;
    const auto& [dtype, shape] = graph.initializers.at(node.inputs[1]).type();
    const auto flag = node.attributes.find("transB");
    const bool is_transposed = flag != node.attributes.end() && flag->second.integers != Dims{0};
    const Index outputs = shape[node.op == "Conv" || is_transposed ? 0 : shape.rank() - 1];
    std::string& bias = biases[fmt::format("{} {}", outputs, node.inputs[1])];
    if (bias.empty()) {
      std::string_view stem = node.inputs[1];
      if (stem.ends_with(".weight")) stem.remove_suffix(7);
      bias = add_weight(graph, taken, fmt::format("{}.bias", stem),
                        Tensor::full({dtype, {outputs}}, 0));
    }
    node.inputs.push_back(bias);
  }
}

/// It also gives all the layers the same name for a small weight that they have alike.
void copy_shared_vectors(GraphProto& graph, std::set<std::string>& taken) {
  const auto is_vector = [&](const std::string& name) {
    if (!is_real_weight(graph, name)) return false;
    const Tensor& weight = graph.initializers.at(name);
    return weight.size() == std::ranges::max(dims_of(weight.shape()));
  };
  std::map<std::string, std::string> matrices;  // By the results of the products that use them.
  for (const NodeProto& node : graph.nodes) {
    if (is_among(node.op, {"Gemm", "MatMul", "Conv", "ConvTranspose"}) && node.inputs.size() > 1 &&
        !node.outputs.empty() && is_real_weight(graph, node.inputs[1]))
      matrices[node.outputs[0]] = node.inputs[1];
  }
  // A layer is known by its matrix, or else by its node's first result.
  const auto layer_of = [&](const NodeProto& node) {
    for (const std::string& name : node.op == "Add" ? node.inputs : node.outputs) {
      if (matrices.contains(name)) return matrices.at(name);
    }
    return node.outputs.empty() ? "" : node.outputs[0];
  };
  std::map<std::string, std::map<std::string, std::string>> copies;  // By weight, and by layer.
  for (NodeProto& node : graph.nodes) {
    const std::string layer = layer_of(node);
    for (std::string& name : node.inputs) {
      if (!is_vector(name)) continue;
      std::map<std::string, std::string>& own = copies[name];
      const auto [copy, is_new] = own.try_emplace(layer, name);
      if (is_new && own.size() > 1)
        copy->second = add_weight(graph, taken, name, graph.initializers.at(name));
      name = copy->second;
    }
  }
}

/// A layer here is an op other than arithmetic that reads both the inputs' values and weights.
std::set<std::string, std::less<>> constants_of(const GraphProto& graph) {
  ValueNames data;      // Depend on the elements of an input.
  ValueNames weighted;  // Depend on weights, and not on those elements.
  ValueNames after_a_layer;
  ValueNames products;
  for (const auto& [name, tensor] : graph.initializers) {
    if (is_real_weight(graph, name)) weighted.insert(name);
  }
  for (const ValueProto& input : graph.inputs) {
    if (!graph.initializers.contains(input.port.name)) data.insert(input.port.name);
  }
  const auto has_any = [](const auto& names, const ValueNames& among) {
    return std::ranges::any_of(names, [&](std::string_view name) { return among.contains(name); });
  };
  const auto is_arithmetic = [](const NodeProto& node) {
    return is_among(node.op, {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Clip", "Where"});
  };
  const std::vector<const NodeProto*> nodes = needed_nodes(graph);
  std::set<const NodeProto*> layers;
  for (const NodeProto* node : nodes) {
    if (is_among(node->op, {"Shape", "Size"})) continue;
    const ValueNames reads = names_read(*node);
    const auto mark = [&](ValueNames& names) {
      names.insert(node->outputs.begin(), node->outputs.end());
    };
    if (!has_any(reads, data)) {
      if (has_any(reads, weighted)) mark(weighted);
      continue;
    }
    mark(data);
    if (has_any(reads, weighted) && !is_arithmetic(*node)) layers.insert(node);
    if (layers.contains(node) || has_any(reads, after_a_layer)) mark(after_a_layer);
    if (node->op == "MatMul") mark(products);
  }

  ValueNames before_a_layer;
  ValueNames fixed;
  for (const NodeProto* node : std::views::reverse(nodes)) {
    const ValueNames reads = names_read(*node);
    const bool leads_to_a_layer = has_any(node->outputs, before_a_layer);
    if ((layers.contains(node) || leads_to_a_layer) && has_any(node->outputs, data))
      before_a_layer.insert(reads.begin(), reads.end());
    const bool is_bias = node->op == "Add" && has_any(reads, products);
    const bool is_at_an_end = !leads_to_a_layer || !has_any(reads, after_a_layer);
    const bool rescales = is_arithmetic(*node) && has_any(reads, data) && is_at_an_end && !is_bias;
    if (!rescales && !has_any(node->outputs, fixed)) continue;
    for (const std::string_view name : reads) {
      if (weighted.contains(name)) fixed.insert(name);
    }
  }
  return {fixed.begin(), fixed.end()};
}

}  // namespace

TrainableModel trainable_form(const OnnxModel& original) {
  const auto model = std::make_shared<Model>();
  model->proto = Model::of(original).proto;
  GraphProto& graph = model->proto.graph;
  std::set<std::string> taken;
  for (const auto& [name, weight] : graph.initializers) taken.insert(name);
  for (const ValueProto& input : graph.inputs) taken.insert(input.port.name);
  for (const NodeProto& node : graph.nodes) taken.insert(node.outputs.begin(), node.outputs.end());
  copy_aliased_weights(graph);
  add_missing_biases(graph, taken);
  copy_shared_vectors(graph, taken);
  MissingFeatures none;  // The original lacked nothing.
  resolve(*model, none);
  return {Model::handle(model), constants_of(graph)};
}

}  // namespace troupe::detail::onnx
