#include <nlohmann/json.hpp>
#include <numeric>

#include "io/onnx/format.hpp"
#include "io/onnx/ml/ml.hpp"
#include "io/onnx/model.hpp"

namespace troupe::detail::onnx::ml {
namespace {

constexpr std::string_view zip_map = "ai.onnx.ml.ZipMap";
using Texts = std::vector<std::string>;

/// Whether the node's result has only elements of its first operand, whatever their type.
bool moves_elements(const NodeProto& node) {
  if (const auto to = node.attributes.find("to"); node.op == "Cast" && to != node.attributes.end())
    return to->second.integers == Dims{string_type};
  constexpr std::array<std::string_view, 7> movers{"Flatten",
                                                   "Gather",
                                                   "Identity",
                                                   "Reshape",
                                                   "Squeeze",
                                                   "Unsqueeze",
                                                   "ai.onnx.ml.ArrayFeatureExtractor"};
  return std::ranges::count(movers, node.op) > 0;
}

/// Null unless the node is a classifier whose labels are strings.
const Texts* class_names_of(const NodeProto& node) {
  const auto names = node.attributes.find("classlabels_strings");
  const bool is_classifier = node.op.starts_with("ai.onnx.ml.") && node.op != zip_map;
  return is_classifier && names != node.attributes.end() ? &names->second.texts : nullptr;
}

class OutputRewriter {
 public:
  explicit OutputRewriter(ModelProto& model) : model_(model), graph_(model.graph) {
    for (const NodeProto* node : needed_nodes(graph_))
      nodes_.push_back(&graph_.nodes[node - graph_.nodes.data()]);
  }

  /// Makes i64 of the strings that are only moved about. If a node computes with any, this changes
  /// nothing, and the model is then refused for its strings.
  void rewrite_labels() {
    // The values that hold strings, each with the list that they are taken from. An exporter gives
    // that list to a classifier, or makes it a weight.
    std::map<std::string_view, const Texts*> labels;
    for (const auto& [name, texts] : graph_.string_lists) labels[name] = &texts;
    const auto is_label = [&](std::string_view name) { return labels.contains(name); };
    for (const NodeProto* node : nodes_) {
      labels.erase("");
      if (std::ranges::any_of(names_read(*node), is_label)) {
        if (!moves_elements(*node) || std::ranges::count_if(node->inputs, is_label) != 1 ||
            !is_label(node->inputs[0]))
          return;
        labels[node->outputs[0]] = labels[node->inputs[0]];
      } else if (const Texts* names = class_names_of(*node)) {
        labels[node->outputs[0]] = names;
      }
    }
    std::set<const Texts*> shown;
    for (const ValueProto& output : graph_.outputs) {
      if (is_label(output.port.name)) shown.insert(labels[output.port.name]);
    }
    // The metadata has room for one list.
    if (std::ranges::any_of(shown, [&](const Texts* own) { return *own != **shown.begin(); }))
      return;
    if (!shown.empty()) name_classes(**shown.begin());
    for (ValueProto& output : graph_.outputs) {
      if (!is_label(output.port.name)) continue;
      output.port.dtype = i64;
      output.missing_type.clear();
    }
    for (NodeProto* node : nodes_) {
      if (node->op == "Cast" && is_label(node->outputs[0]))
        node->attributes["to"].integers = {type_number(i64)};
      if (const Texts* names = class_names_of(*node)) {
        const bool is_trees = node->op == "ai.onnx.ml.TreeEnsembleClassifier";
        node->attributes[is_trees ? "classlabels_int64s" : "classlabels_ints"].integers =
            positions_of(*names);
        node->attributes.erase("classlabels_strings");
      }
    }
    for (const auto& [name, texts] : std::exchange(graph_.string_lists, {}))
      graph_.initializers[name] = tensor(positions_of(texts), {std::ssize(texts)});
  }

  void rewrite_maps() {
    // The ZipMap whose result each name stands for.
    std::map<std::string_view, const NodeProto*> maps;
    for (const NodeProto* node : nodes_) {
      if (node->op == zip_map) maps[node->outputs[0]] = node;
      if (node->op == "Identity" && !node->inputs.empty() && maps.contains(node->inputs[0]))
        maps[node->outputs[0]] = maps[node->inputs[0]];
    }
    for (ValueProto& output : graph_.outputs) {
      const auto found = maps.find(output.port.name);
      if (found == maps.end()) continue;
      const Texts& keys = keys_of(*found->second);
      output = {{output.port.name, f32, Shape{any_dim, std::ssize(keys)}, {"", ""}}};
      if (!model_.metadata.contains("class_names")) name_classes(keys);
    }
  }

 private:
  static Dims positions_of(const Texts& texts) {
    Dims positions(texts.size());
    std::iota(positions.begin(), positions.end(), 0);
    return positions;
  }

  const Texts& keys_of(const NodeProto& map) {
    const auto [keys, is_new] = keys_.try_emplace(&map);
    if (!is_new) return keys->second;
    for (const auto& [name, attribute] : map.attributes) {
      keys->second.insert(keys->second.end(), attribute.texts.begin(), attribute.texts.end());
      for (const Index label : attribute.integers) keys->second.push_back(std::to_string(label));
    }
    return keys->second;
  }

  void name_classes(const Texts& names) {
    model_.metadata["class_names"] =
        nlohmann::json(names).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }

  ModelProto& model_;
  GraphProto& graph_;
  std::vector<NodeProto*> nodes_;  // Each after those that it reads.
  std::map<const NodeProto*, Texts> keys_;
};

}  // namespace

void make_outputs_numeric(ModelProto& model, MissingFeatures& missing) {
  if (std::ranges::any_of(model.graph.nodes, [](const NodeProto& node) {
        return node.op.starts_with("ai.onnx.ml.");
      })) {
    OutputRewriter rewriter(model);
    rewriter.rewrite_labels();
    rewriter.rewrite_maps();
  }
  if (!model.graph.string_lists.empty()) missing.insert("tensors of string");
}

}  // namespace troupe::detail::onnx::ml
