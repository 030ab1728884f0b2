#include <unordered_map>

#include "io/onnx/format.hpp"
#include "io/onnx/model.hpp"

// Visits each graph and each function of a model once, to number its values, to find each node's
// converter, and to list what troupe lacks.
namespace troupe::detail::onnx {
namespace {

constexpr Index newest_opset = 29;
// The limit on graphs and calls inside one another, which bounds the importer's recursion.
constexpr int deepest_nesting = 64;

constexpr std::string_view scan_attributes =
    "body num_scan_inputs directions scan_input_axes scan_input_directions scan_output_axes "
    "scan_output_directions";

const GraphProto& graph_of(const NodeProto& node, const char* name) {
  const auto found = node.attributes.find(name);
  if (found != node.attributes.end() && !found->second.reference.empty())
    fail(Errc::unsupported, "troupe lacks graphs as attributes of functions");
  if (found == node.attributes.end() || !found->second.graph)
    fail(Errc::bad_format, "the {} \"{}\" has no {}", node.op, node.name, name);
  return *found->second.graph;
}

class Resolver {
 public:
  Resolver(Model& model, MissingFeatures& missing) : model_(model), missing_(missing) {}

  void run() {
    const GraphProto& graph = model_.proto.graph;
    note_opset(model_.proto.opset);
    for (const ValueProto& input : graph.inputs) {
      if (!is_weight(graph, input)) model_.inputs.push_back(checked_port(input));
    }
    for (const ValueProto& output : graph.outputs) model_.outputs.push_back(checked_port(output));
    model_.graph = resolve_graph(graph);
    for (const ValueId id : model_.graph.outputs) {
      if (id >= 0) model_.values[id].is_output = true;
    }
    for (std::size_t id = 0; id < uses_.size(); ++id) {
      if (!uses_[id].is_read || uses_[id].is_setting) model_.values[id].weight.clear();
    }
  }

 private:
  static constexpr std::size_t no_node = std::numeric_limits<std::size_t>::max();

  /// A graph that is being resolved.
  struct Level {
    std::unordered_map<std::string_view, ValueId> names{};
    ValueIds computed{};
    std::size_t node = no_node;  // The one in progress.
    bool sees_outer_names = true;
    int height = 1;  // How deep the graphs and the calls in it go, itself included.
  };
  struct Uses {
    std::size_t level;
    std::size_t last_node;  // In the graph that gives the value.
    bool is_read = false;
    bool is_setting = false;
  };
  struct Function {
    const ModelGraph* graph = nullptr;  // Null while it is being resolved.
    int height = 0;
  };

  /// An input of the model that has an initializer is a constant, unless an import replaces it.
  bool is_weight(const GraphProto& graph, const ValueProto& input) const {
    return &graph == &model_.proto.graph && graph.initializers.contains(input.port.name);
  }

  void note_opset(Index opset) {
    if (opset > newest_opset)
      missing_.insert(fmt::format("opset {} (it has up to {})", opset, newest_opset));
  }

  Port checked_port(const ValueProto& value) {
    if (!value.missing_type.empty()) missing_.insert("inputs and outputs of " + value.missing_type);
    return value.port;
  }

  ValueId define(std::string_view name, Tensor constant = {}) {
    const auto id = static_cast<ValueId>(uses_.size());
    Level& level = levels_.back();
    if (!constant) level.computed.push_back(id);
    model_.values.push_back({std::move(constant)});
    uses_.push_back({levels_.size() - 1, level.node});
    return level.names[name] = id;
  }

  ValueId find(const std::string& name) const {
    if (name.empty()) return -1;
    for (const Level& level : std::views::reverse(levels_)) {
      if (const auto found = level.names.find(name); found != level.names.end())
        return found->second;
      if (!level.sees_outer_names) break;
    }
    // The name may belong to something that troupe could not read.
    if (!missing_.empty()) return -1;
    fail(Errc::bad_format, "nothing gives \"{}\"", name);
  }

  ValueId read(const std::string& name) {
    const ValueId id = find(name);
    if (id < 0) return id;
    uses_[id].is_read = true;
    uses_[id].last_node = levels_[uses_[id].level].node;
    return id;
  }

  /// Notes that the graph in progress holds a graph or a call of that height.
  void nest(int height) {
    if (std::ssize(levels_) + height > deepest_nesting)
      fail(Errc::bad_format, "its graphs and calls are nested more than {} deep", deepest_nesting);
    if (!levels_.empty()) levels_.back().height = std::max(levels_.back().height, height + 1);
  }

  ModelGraph resolve_graph(const GraphProto& proto, const FunctionProto* function = nullptr) {
    nest(1);
    levels_.push_back({.sees_outer_names = function == nullptr});
    ModelGraph graph{&proto, function};
    for (const auto& [name, tensor] : proto.initializers) {
      const ValueId id = define(name, tensor);
      if (const auto packed = proto.packings.find(name); packed != proto.packings.end())
        model_.values[id].packing = &packed->second;
      if (levels_.size() == 1 && tensor && is_floating(tensor.dtype()) && tensor.shape().rank() > 0)
        model_.values[id].weight = name;
    }
    for (const ValueProto& input : proto.inputs) {
      if (!is_weight(proto, input)) {
        graph.inputs.push_back(define(input.port.name));
      } else if (input.missing_type.empty()) {
        model_.optional_inputs.push_back(input.port);
        model_.optional_ids.push_back(find(input.port.name));
      }
    }
    for (const NodeProto* node : needed_nodes(proto)) {
      ++model_.ops[node->op];
      levels_.back().node = graph.nodes.size();
      if (!resolve_as_name(*node)) graph.nodes.push_back(resolve_node(*node));
    }
    levels_.back().node = no_node;
    for (const ValueProto& output : proto.outputs) graph.outputs.push_back(read(output.port.name));
    for (const ValueId id : levels_.back().computed) {
      const std::size_t last = uses_[id].last_node;
      (last == no_node ? graph.released : graph.nodes[last].released).push_back(id);
    }
    const int height = levels_.back().height;
    levels_.pop_back();
    nest(height);
    if (function != nullptr) functions_[function].height = height;
    return graph;
  }

  /// An Identity and a Constant only give a name to a value, and need no node.
  bool resolve_as_name(const NodeProto& node) {
    if (node.op != "Identity" && node.op != "Constant") return false;
    if (node.outputs.size() > (node.op == "Identity" ? node.inputs.size() : 1))
      fail(Errc::bad_format, "the {} \"{}\" has too many outputs", node.op, node.name);
    if (node.op == "Identity") {
      for (std::size_t i = 0; i < node.outputs.size(); ++i)
        levels_.back().names[node.outputs[i]] = find(node.inputs[i]);
      return true;
    }
    for (const auto& [form, value] : node.attributes) {
      if (!value.reference.empty()) return false;
    }
    const Tensor constant = value_of_constant(node, missing_);
    if (constant) define(node.outputs[0], constant);
    return true;
  }

  ModelNode resolve_node(const NodeProto& proto) {
    ModelNode node{&proto};
    for (const std::string& name : proto.inputs) node.inputs.push_back(read(name));
    if (proto.op == "If") {
      for (const char* name : {"then_branch", "else_branch"})
        require_call(node, node.graphs.emplace_back(resolve_graph(graph_of(proto, name))), 0, 0);
      if (node.inputs.size() != 1)
        fail(Errc::bad_format, "the If \"{}\" needs one condition", proto.name);
    } else if (proto.op == "Loop") {
      node.inputs.resize(std::max<std::size_t>(2, node.inputs.size()), -1);
      const ModelGraph& body = node.graphs.emplace_back(resolve_graph(graph_of(proto, "body")));
      if (body.outputs.size() + 1 < node.inputs.size())
        fail(Errc::bad_format, "the body of the Loop \"{}\" gives too few values", proto.name);
      require_call(node, body, node.inputs.size(), 1);
    } else if (proto.op == "Scan") {
      note_missing(proto, scan_attributes);
      const ModelGraph& body = node.graphs.emplace_back(resolve_graph(graph_of(proto, "body")));
      require_call(node, body, body.inputs.size(), 0);
    } else if (proto.op == "SequenceMap") {
      require_call(node, node.graphs.emplace_back(resolve_graph(graph_of(proto, "body"))),
                   node.inputs.size(), 0);
    } else if (proto.op != "Constant") {
      resolve_op(node);
    }
    for (const std::string& name : proto.outputs) node.outputs.push_back(define(name));
    return node;
  }

  /// Checks that `graph` takes `inputs` values, and gives the node's outputs after `skipped`
  /// others.
  static void require_call(const ModelNode& node, const ModelGraph& graph, std::size_t inputs,
                           std::size_t skipped) {
    const NodeProto& proto = *node.proto;
    if (graph.inputs.size() != inputs) {
      fail(Errc::bad_format, "the {} \"{}\" gives {} values to a graph that takes {}", proto.op,
           proto.name, inputs, graph.inputs.size());
    }
    if (graph.outputs.size() < skipped + proto.outputs.size())
      fail(Errc::bad_format, "the {} \"{}\" has too many outputs", proto.op, proto.name);
  }

  void resolve_op(ModelNode& node) {
    const NodeProto& proto = *node.proto;
    const auto note_setting = [&](std::size_t input) {
      if (node.inputs[input] >= 0) uses_[node.inputs[input]].is_setting = true;
    };
    if (const auto defined = model_.proto.functions.find({proto.op, proto.overload});
        defined != model_.proto.functions.end()) {
      node.function = &resolve_function(proto.op, defined->second);
      const ValueIds& parameters = node.function->inputs;
      require_call(node, *node.function, std::max(node.inputs.size(), parameters.size()), 0);
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (uses_[parameters[i]].is_setting) note_setting(i);
      }
      return;
    }
    node.converter = find_converter(proto.op);
    if (node.converter == nullptr) {
      missing_.insert(proto.op);
      return;
    }
    note_missing(proto, node.converter->attributes);
    for (std::size_t i = node.converter->first_untrained; i < node.inputs.size(); ++i)
      note_setting(i);
  }

  const ModelGraph& resolve_function(const std::string& name, const FunctionProto& proto) {
    const auto [found, is_new] = functions_.try_emplace(&proto);
    Function& function = found->second;
    if (is_new) {
      note_opset(proto.opset);
      function.graph = &model_.functions.emplace_back(resolve_graph(proto.body, &proto));
    }
    if (function.graph == nullptr) fail(Errc::bad_format, "its function {} calls itself", name);
    nest(function.height);
    return *function.graph;
  }

  void note_missing(const NodeProto& node, std::string_view known_attributes) {
    for (const auto& [name, value] : node.attributes) {
      if (name == "consumed_inputs") continue;  // A hint about memory, up to opset 5.
      if (fmt::format(" {} ", known_attributes).find(' ' + name + ' ') == std::string::npos) {
        missing_.insert(fmt::format("{} with {}", node.op, name));
      } else if (name == "to" && !value.integers.empty() && !dtype_numbered(value.integers[0])) {
        missing_.insert(node.op + " to " + type_name(value.integers[0]));
      }
    }
  }

  Model& model_;
  MissingFeatures& missing_;
  std::vector<Level> levels_;  // The innermost is last.
  std::vector<Uses> uses_;     // By `ValueId`.
  std::map<const FunctionProto*, Function> functions_;
};

}  // namespace

Tensor value_of_constant(const NodeProto& node, MissingFeatures& missing) {
  if (node.attributes.size() != 1) fail(Errc::bad_format, "a Constant must have one value");
  const auto& [form, value] = *node.attributes.begin();
  if (form == "value" && !value.tensor && missing.empty())
    fail(Errc::bad_format, "the Constant \"{}\" has no tensor", node.name);
  if (form == "value") return value.tensor;
  std::vector<float> reals(value.reals.begin(), value.reals.end());
  if (form == "value_floats") return tensor(reals, {std::ssize(reals)});
  if (form == "value_ints") return tensor(value.integers, {std::ssize(value.integers)});
  if (form == "value_float") return scalar(reals.empty() ? 0.F : reals[0]);
  if (form == "value_int") return scalar(value.integers.empty() ? Index{0} : value.integers[0]);
  missing.insert("Constant with " + form);
  return {};
}

void resolve(Model& model, MissingFeatures& missing) { Resolver(model, missing).run(); }

}  // namespace troupe::detail::onnx
