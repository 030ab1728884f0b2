#include "io/onnx/export/graph_writer.hpp"

#include <protozero/pbf_writer.hpp>
#include <ranges>

#include "engine/tensor/fail.hpp"
#include "io/onnx/format.hpp"

namespace troupe::detail::onnx {
namespace {

using Writer = protozero::pbf_writer;

constexpr Index written_opset = 17;
constexpr Index written_ir_version = 8;
constexpr std::size_t largest_message = (std::size_t{2} << 30U) - (std::size_t{1} << 20U);

// The bytes of the message that `fill` writes. Nested messages are built as strings in this way,
// because protozero drops a nested writer that stays empty, and a scalar's empty shape must be
// written.
template <class Fill>
std::string message_of(Fill fill) {
  std::string bytes;
  Writer writer(bytes);
  fill(writer);
  return bytes;
}

/// `port` as a ValueInfoProto.
std::string described(const Port& port) {
  const std::string shape = message_of([&](Writer& dims) {
    for (int axis = 0; port.shape && axis < port.shape->rank(); ++axis) {
      dims.add_message(
          1, message_of([&](Writer& dim) {
            if ((*port.shape)[axis] != any_dim) {
              dim.add_int64(1, (*port.shape)[axis]);
            } else if (axis < std::ssize(port.axis_names) && !port.axis_names[axis].empty()) {
              dim.add_string(2, port.axis_names[axis]);
            }
          }));
    }
  });
  const std::string tensor_type = message_of([&](Writer& type) {
    type.add_int64(1, type_number(port.dtype));
    type.add_message(2, shape);
  });
  return message_of([&](Writer& value) {
    value.add_string(1, port.name);
    value.add_message(2, message_of([&](Writer& type) { type.add_message(1, tensor_type); }));
  });
}

/// Writes the value and the type of an AttributeProto.
struct AttributeWriter {
  enum Type : std::uint8_t { real = 1, integer = 2, text = 3, graph = 5, integers = 7 };

  Type operator()(Index number) const {
    message.add_int64(attribute_field::integer, number);
    return integer;
  }
  Type operator()(const Dims& numbers) const {
    for (const Index number : numbers) message.add_int64(attribute_field::integers, number);
    return integers;
  }
  Type operator()(GraphWriter::Real number) const {
    message.add_float(attribute_field::real, static_cast<float>(number.value));
    return real;
  }
  Type operator()(const std::string& words) const {
    message.add_string(attribute_field::text, words);
    return text;
  }
  Type operator()(const GraphWriter::GraphBytes& subgraph) const {
    message.add_message(attribute_field::graph, subgraph.bytes);
    return graph;
  }

  Writer& message;
};

void write_initializer(std::string& fields, const std::string& name, const Tensor& tensor) {
  Writer graph(fields);
  Writer message(graph, graph_field::initializer);
  for (const Index dim : tensor.shape().dims()) message.add_int64(tensor_field::dims, dim);
  message.add_int64(tensor_field::type, type_number(tensor.dtype()));
  message.add_string(tensor_field::name, name);
  message.add_bytes(tensor_field::raw, reinterpret_cast<const char*>(tensor.bytes().data()),
                    tensor.bytes().size());
}

}  // namespace

std::string GraphWriter::claim(const std::string& wanted) {
  std::string name = wanted;
  for (std::size_t number = names_.size(); !names_.insert(name).second; ++number)
    name = fmt::format("{}_{}", wanted, number);
  return name;
}

void GraphWriter::add_input(const Port& port) { graphs_.back().inputs.push_back(port); }

void GraphWriter::add_output(const Port& port, const std::string& value) {
  if (value != port.name) write_node("Identity", {value}, {port.name}, {});
  graphs_.back().outputs.push_back(port);
}

std::string GraphWriter::add_tensor(const Tensor& tensor, const std::string& name) {
  return graphs_.back()
      .entries.emplace_back(Entry{.gives = {claim(name)}, .tensor = tensor})
      .gives[0];
}

std::string GraphWriter::add_list(const Dims& numbers) {
  std::string& name = graphs_.back().lists[numbers];
  if (name.empty()) name = add_tensor(tensor(numbers, {std::ssize(numbers)}));
  return name;
}

GraphWriter::Names GraphWriter::add_node(std::string_view op, const Names& inputs,
                                         const Attributes& attributes, std::size_t results) {
  Names outputs(results);
  for (std::string& output : outputs) output = claim(std::string(op));
  write_node(op, inputs, outputs, attributes);
  return outputs;
}

void GraphWriter::write_node(std::string_view op, const Names& inputs, const Names& outputs,
                             const Attributes& attributes) {
  Entry& entry = graphs_.back().entries.emplace_back(Entry{inputs, outputs});
  Writer node(entry.node);
  for (const std::string& input : inputs) node.add_string(node_field::input, input);
  for (const std::string& output : outputs) node.add_string(node_field::output, output);
  node.add_string(node_field::op, op.data(), op.size());
  for (const auto& [name, value] : attributes) {
    Writer message(node, node_field::attribute);
    message.add_string(attribute_field::name, name);
    message.add_enum(attribute_field::type, std::visit(AttributeWriter{message}, value));
    if (const auto* subgraph = std::get_if<GraphBytes>(&value))
      std::ranges::copy(subgraph->captures, std::back_inserter(entry.uses));
  }
}

GraphWriter::GraphBytes GraphWriter::serialized(const OpenGraph& graph, const std::string& name) {
  // The values that are used, and that no entry so far gives. The search goes backwards.
  std::set<std::string_view> wanted;
  for (const Port& output : graph.outputs) wanted.insert(output.name);
  std::vector<const Entry*> kept;
  std::size_t size = 0;
  for (const Entry& entry : std::views::reverse(graph.entries)) {
    std::size_t used = 0;
    for (const std::string& given : entry.gives) used += wanted.erase(given);
    if (used == 0) continue;
    wanted.insert(entry.uses.begin(), entry.uses.end());
    kept.push_back(&entry);
    size += entry.tensor ? entry.tensor.bytes().size() : entry.node.size();
  }
  if (size > largest_message)
    fail(Errc::unsupported, "the model is over 2 GiB, which one ONNX file cannot hold");

  std::string fields;
  for (const Port& input : graph.inputs) {
    Writer(fields).add_message(graph_field::input, described(input));
    wanted.erase(input.name);
  }
  for (const Entry* entry : std::views::reverse(kept)) {
    if (entry->tensor) {
      write_initializer(fields, entry->gives[0], entry->tensor);
    } else {
      Writer(fields).add_message(graph_field::node, entry->node);
    }
  }
  for (const Port& output : graph.outputs)
    Writer(fields).add_message(graph_field::output, described(output));
  // `is_onnx_export` relies on the name coming last.
  Writer(fields).add_string(graph_field::name, name);
  return {std::move(fields), {wanted.begin(), wanted.end()}};
}

GraphWriter::GraphBytes GraphWriter::end_subgraph() {
  GraphBytes finished = serialized(graphs_.back(), claim("subgraph"));
  graphs_.pop_back();
  return finished;
}

std::string GraphWriter::finish(const Metadata& metadata) const {
  return message_of([&](Writer& model) {
    model.add_int64(model_field::ir_version, written_ir_version);
    model.add_string(model_field::producer, "troupe");
    model.add_string(model_field::producer_version, TROUPE_VERSION);
    // `is_onnx_export` relies on this order.
    model.add_message(model_field::graph, serialized(graphs_.front(), "troupe").bytes);
    model.add_message(model_field::opset, message_of([](Writer& opset) {
                        opset.add_string(1, "");
                        opset.add_int64(2, written_opset);
                      }));
    for (const auto& [key, value] : metadata) {
      Writer entry(model, model_field::metadata);
      entry.add_string(1, key);
      entry.add_string(2, value);
    }
  });
}

}  // namespace troupe::detail::onnx
