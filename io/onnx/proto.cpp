#include "io/onnx/proto.hpp"

#include "io/onnx/format.hpp"
#include "io/onnx/tensor_reader.hpp"

namespace troupe::detail::onnx {
namespace {

constexpr int deepest_graph = 32;
// The limit on the fields that are parsed. A field can take only two bytes in a file, but takes a
// hundred or so in memory.
constexpr Index most_parts = 10'000'000;
// A lower limit for the fields of graphs, such as nodes, which take the most memory.
constexpr Index most_members = 2'000'000;
// Longer names are cut. A node's name is used only in messages, and is copied each time that the
// node is imported.
constexpr std::size_t longest_node_name = 256;

bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::string op_in(const std::string& domain, const std::string& name) {
  return is_standard(domain) ? name : domain + '.' + name;
}

/// TensorShapeProto. Its field 1 is a dimension, which has a length in 1 or a name in 2.
void read_shape(Reader message, ValueProto& value) {
  Dims dims;
  value.port.axis_names.clear();
  while (message.next(1) && std::ssize(dims) <= Shape::max_rank) {
    dims.push_back(any_dim);
    value.port.axis_names.emplace_back();
    for (Reader dim = read_message(message); dim.next();) {
      switch (dim.tag()) {
        case 1: dims.back() = std::max(any_dim, read_integer(dim)); break;
        case 2: value.port.axis_names.back() = read_text(dim); break;
        default: dim.skip();
      }
    }
  }
  if (std::ssize(dims) > Shape::max_rank) {
    value.missing_type = "more than 8 dimensions";
  } else {
    value.port.shape = Shape(dims);
  }
}

/// TypeProto.Tensor, which has its element type in 1 and its shape in 2.
void read_tensor_type(Reader message, ValueProto& value) {
  value.missing_type.clear();
  while (message.next()) {
    if (message.tag() == 1) {
      const Index type = read_integer(message);
      value.port.dtype = dtype_numbered(type).value_or(f32);
      if (!dtype_numbered(type)) value.missing_type = type_name(type);
    } else if (message.tag() == 2) {
      read_shape(read_message(message), value);
    } else {
      message.skip();
    }
  }
}

/// ValueInfoProto, which has its name in 1 and its type in 2.
ValueProto read_value(Reader message) {
  ValueProto value{.missing_type = "sequences, maps and optional values"};
  while (message.next()) {
    if (message.tag() == 1) {
      value.port.name = read_text(message);
    } else if (message.tag() != 2) {
      message.skip();
    } else if (Reader type = read_message(message); type.next(1)) {
      read_tensor_type(read_message(type), value);
    }
  }
  return value;
}

/// OperatorSetIdProto, which has its domain in 1 and its version in 2.
void read_opset(const Reader& message, Index& opset) {
  Reader domain = message;
  Reader version = message;
  if (domain.next(1) && !is_standard(read_text(domain))) return;
  if (version.next(2)) opset = read_integer(version);
}

class Parser {
 public:
  Parser(std::vector<Tensor> blobs, const std::optional<Path>& path, MissingFeatures& missing,
         Ledger* ledger)
      : tensors_(path, missing, std::move(blobs), ledger), missing_(missing) {}

  ModelProto read_model(Reader message) {
    ModelProto model;
    std::string version;
    while (message.next()) {
      count_part();
      switch (message.tag()) {
        case model_field::producer: model.producer = read_text(message); break;
        case model_field::producer_version: version = read_text(message); break;
        case model_field::graph: model.graph = read_graph(read_message(message), 0); break;
        case model_field::function: read_function(read_message(message), model); break;
        case model_field::opset:
          read_opset(read_message(message), model.opset);
          model.names_an_opset = true;
          break;
        case model_field::metadata: model.metadata.insert(read_entry(read_message(message))); break;
        default: message.skip();
      }
    }
    if (!version.empty()) model.producer += ' ' + version;
    return model;
  }

 private:
  void count_part() {
    if (++parts_ > most_parts)
      fail(Errc::bad_format, "it has more than the limit of {} nodes, names and settings",
           most_parts);
  }

  void count_member() {
    count_part();
    if (++members_ > most_members)
      fail(Errc::bad_format, "it has more than the limit of {} nodes, values and weights",
           most_members);
  }

  void read_function(Reader message, ModelProto& model) {
    FunctionProto function;
    std::string name;
    std::string domain;
    std::string overload;
    const auto read_name = [&] { return ValueProto{{std::string(read_text(message))}}; };
    count_member();
    while (message.next()) {
      count_member();
      switch (message.tag()) {
        case function_field::name: name = read_text(message); break;
        case function_field::domain: domain = read_text(message); break;
        case function_field::overload: overload = read_text(message); break;
        case function_field::input: function.body.inputs.push_back(read_name()); break;
        case function_field::output: function.body.outputs.push_back(read_name()); break;
        case function_field::opset: read_opset(read_message(message), function.opset); break;
        case function_field::node:
          function.body.nodes.push_back(read_node(read_message(message), 0));
          break;
        case function_field::defaults:
          function.defaults.insert(read_attribute(read_message(message), 0));
          break;
        default: message.skip();
      }
    }
    name = op_in(domain, name);
    if (!model.functions.try_emplace({name, overload}, std::move(function)).second)
      fail(Errc::bad_format, "it defines the function {} twice", name);
  }

  void add_initializer(const Reader& message, GraphProto& graph) {
    StoredTensor stored = tensors_.read(message, true);
    if (graph.initializers.emplace(stored.name, std::move(stored.tensor)).second && stored.packing)
      graph.packings.emplace(stored.name, *stored.packing);
  }

  GraphProto read_graph(Reader message, int depth) {
    if (depth > deepest_graph)
      fail(Errc::bad_format, "its graphs are nested more than {} deep", deepest_graph);
    GraphProto graph;
    while (message.next()) {
      count_member();
      switch (message.tag()) {
        case graph_field::node:
          graph.nodes.push_back(read_node(read_message(message), depth));
          break;
        case graph_field::input: graph.inputs.push_back(read_value(read_message(message))); break;
        case graph_field::output: graph.outputs.push_back(read_value(read_message(message))); break;
        case graph_field::initializer:
          if (const Reader tensor = read_message(message);
              depth > 0 || !read_strings(tensor, graph))
            add_initializer(tensor, graph);
          break;
        case graph_field::sparse: missing_.insert("sparse tensors"); [[fallthrough]];
        default: message.skip();
      }
    }
    return graph;
  }

  /// Adds a TensorProto to the graph's `string_lists`, if it is one. Its strings are in field 6.
  bool read_strings(Reader tensor, GraphProto& graph) {
    if (Reader type = tensor; !type.next(tensor_field::type) || read_integer(type) != string_type)
      return false;
    std::string name;
    std::vector<std::string> texts;
    Dims dims;
    while (tensor.next()) {
      count_part();
      switch (tensor.tag()) {
        case tensor_field::name: name = read_text(tensor); break;
        case tensor_field::dims:
          read_integers(tensor, [&](Index dim) { dims.push_back(dim); });
          break;
        case 6: texts.emplace_back(read_text(tensor)); break;
        default: tensor.skip();
      }
    }
    return dims == Dims{std::ssize(texts)} &&
           graph.string_lists.emplace(std::move(name), std::move(texts)).second;
  }

  NodeProto read_node(Reader message, int depth) {
    NodeProto node;
    std::string domain;
    while (message.next()) {
      count_part();
      switch (message.tag()) {
        case node_field::input: node.inputs.emplace_back(read_text(message)); break;
        case node_field::output: node.outputs.emplace_back(read_text(message)); break;
        case node_field::name: node.name = read_text(message); break;
        case node_field::op: node.op = read_text(message); break;
        case node_field::domain: domain = read_text(message); break;
        case node_field::overload: node.overload = read_text(message); break;
        case node_field::attribute:
          node.attributes.insert(read_attribute(read_message(message), depth));
          break;
        default: message.skip();
      }
    }
    node.op = op_in(domain, node.op);
    if (node.name.empty() && !node.outputs.empty()) node.name = node.outputs[0];
    node.name.resize(std::min(node.name.size(), longest_node_name));
    return node;
  }

  std::pair<std::string, Attribute> read_attribute(Reader message, int depth) {
    std::string name;
    Attribute value;
    while (message.next()) {
      switch (message.tag()) {
        case attribute_field::name: name = read_text(message); break;
        case attribute_field::reference: value.reference = read_text(message); break;
        case attribute_field::tensor:
          value.tensor = tensors_.read(read_message(message), false).tensor;
          break;
        case attribute_field::real:
        case attribute_field::reals:
          read_reals<float>(message, [&](float real) { value.reals.push_back(real); });
          break;
        case attribute_field::integer:
        case attribute_field::integers:
          read_integers(message, [&](Index integer) { value.integers.push_back(integer); });
          break;
        case attribute_field::text:
        case attribute_field::texts:
          count_part();
          value.texts.emplace_back(read_text(message));
          break;
        case attribute_field::graph:
          value.graph = std::make_shared<GraphProto>(read_graph(read_message(message), depth + 1));
          break;
        default: message.skip();
      }
    }
    return {std::move(name), std::move(value)};
  }

  TensorReader tensors_;
  MissingFeatures& missing_;
  Index parts_ = 0;
  Index members_ = 0;
};

}  // namespace

ModelProto parse_model(std::string_view bytes, std::vector<Tensor> blobs,
                       const std::optional<Path>& path, MissingFeatures& missing, Ledger* ledger) {
  try {
    ModelProto model = Parser(std::move(blobs), path, missing, ledger)
                           .read_model(Reader(bytes.data(), bytes.size()));
    if (model.graph.outputs.empty()) fail(Errc::bad_format, "it is not an ONNX model with outputs");
    return model;
  } catch (const protozero::exception&) {
    // Writers put the IR version, field 1, first.
    if (!bytes.starts_with('\x08'))
      fail(Errc::bad_format,
           "it is not an ONNX model by its start, and other formats are unsupported");
    fail(Errc::bad_format, "it is cut short or damaged, or is not an ONNX model");
  }
}

}  // namespace troupe::detail::onnx
