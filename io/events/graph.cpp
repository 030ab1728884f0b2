#include <array>
#include <protozero/pbf_writer.hpp>
#include <unordered_set>

#include "engine/ops/update.hpp"
#include "engine/ops/view.hpp"
#include "engine/tensor/fail.hpp"
#include "io/events/event.hpp"
#include "io/events/format.hpp"
#include "io/files/checks.hpp"

// A graph as TensorFlow's GraphDef, for TensorBoard to draw. Nothing can run it.
namespace troupe::detail {
namespace {

using protozero::pbf_writer;

// Field numbers.
using event_format::graph_node, event_format::node_name;
constexpr int node_op = 2, node_input = 3, node_attribute = 5;
constexpr int map_key = 1, map_value = 2;
constexpr int attribute_list = 1, attribute_type = 6, list_shape = 7, shape_dim = 2, dim_size = 1;

/// The number of `dtype` in TensorFlow's enum DataType.
int data_type(DType dtype) {
  switch (dtype) {
    case f32: return 1;
    case f64: return 2;
    case i32: return 3;
    case u8: return 4;
    case i16: return 5;
    case i8: return 6;
    case i64: return 9;
    case boolean: return 10;
    case bf16: return 14;
    case u16: return 17;
    case f16: return 19;
    case u32: return 22;
    case u64: break;
  }
  return 23;
}

/// TensorBoard draws these three by their TensorFlow names.
std::string op_name(const Node& node) {
  if (node.kind == Node::Kind::constant) return "Const";
  if (node.kind == Node::Kind::input) return "Placeholder";
  return std::string(node.kind == Node::Kind::variable ? "Variable" : node.kind_name());
}

void add_attribute(pbf_writer& node, const char* key, const std::string& value) {
  pbf_writer entry(node, node_attribute);
  entry.add_string(map_key, key);
  entry.add_message(map_value, value);
}

void add_type(pbf_writer& node, const TensorType& type) {
  std::string dtype;
  pbf_writer(dtype).add_enum(attribute_type, data_type(type.dtype));
  add_attribute(node, "dtype", dtype);

  std::string shape;
  std::string shapes;
  pbf_writer shape_writer(shape);
  for (const std::int64_t dim : type.shape.dims())
    pbf_writer(shape_writer, shape_dim).add_int64(dim_size, dim);
  pbf_writer shapes_writer(shapes);
  pbf_writer(shapes_writer, attribute_list).add_message(list_shape, shape);
  add_attribute(node, "_output_shapes", shapes);
}

}  // namespace

std::string encode_graph(const Graph& graph) {
  std::string message;
  pbf_writer writer(message);
  std::vector<std::string> names(1);  // By id, which starts at 1.
  std::unordered_set<std::string> taken;
  for (const Node* node : graph.impl()->nodes()) {
    if (node->op && node->label.empty() && is_identity(*node->op)) {  // Only sets a scope.
      names.push_back(names[node->inputs[0]->id]);
      continue;
    }
    std::string name = node->name();
    if (!is_utf8(name)) fail(Errc::invalid_argument, "a name in the graph is not UTF-8");
    // In an input's name, these characters would mean an output number and a control edge.
    std::ranges::replace_if(name, [](char c) { return c == ':' || c == '^'; }, '_');
    while (!taken.insert(name).second) name += '_';

    pbf_writer definition(writer, graph_node);
    definition.add_string(node_name, name);
    definition.add_string(node_op, op_name(*node));
    for (const Node* input : node->inputs) definition.add_string(node_input, names[input->id]);
    if (node->kind == Node::Kind::update) {
      for (const Node* target : static_cast<const Update&>(*node->op).targets()) {
        definition.add_string(node_input, names[target->id]);
      }
    }
    add_type(definition, node->type);
    names.push_back(std::move(name));
  }
  return message;
}

}  // namespace troupe::detail
