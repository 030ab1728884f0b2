#include "io/onnx/graph_writer.hpp"

#include <protozero/pbf_writer.hpp>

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

Index number_of(DType dtype) { return type_numbers.at(static_cast<std::size_t>(dtype)); }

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
    type.add_int64(1, number_of(port.dtype));
    type.add_message(2, shape);
  });
  return message_of([&](Writer& value) {
    value.add_string(1, port.name);
    value.add_message(2, message_of([&](Writer& type) { type.add_message(1, tensor_type); }));
  });
}

}  // namespace

std::string GraphWriter::claim(const std::string& wanted) {
  std::string name = wanted;
  for (std::size_t number = names_.size(); !names_.insert(name).second; ++number)
    name = fmt::format("{}_{}", wanted, number);
  return name;
}

void GraphWriter::add_input(const Port& port) {
  Writer(graph_).add_message(graph_field::input, described(port));
}

void GraphWriter::add_output(const Port& port, const std::string& value) {
  write_node("Identity", {value}, port.name, {});
  Writer(graph_).add_message(graph_field::output, described(port));
}

std::string GraphWriter::add_tensor(const Tensor& tensor, const std::string& name) {
  if (graph_.size() + tensor.bytes().size() > largest_message)
    fail(Errc::unsupported, "the model is over 2 GiB, which one ONNX file cannot hold");
  std::string claimed = claim(name);
  Writer(graph_).add_message(
      graph_field::initializer, message_of([&](Writer& fields) {
        for (const Index dim : tensor.shape().dims()) fields.add_int64(tensor_field::dims, dim);
        fields.add_int64(tensor_field::type, number_of(tensor.dtype()));
        fields.add_string(tensor_field::name, claimed);
        fields.add_bytes(tensor_field::raw, reinterpret_cast<const char*>(tensor.bytes().data()),
                         tensor.bytes().size());
      }));
  return claimed;
}

std::string GraphWriter::add_node(std::string_view op, const Names& inputs,
                                  const std::vector<IntegerAttribute>& attributes) {
  std::string output = claim(std::string(op));
  write_node(op, inputs, output, attributes);
  return output;
}

void GraphWriter::write_node(std::string_view op, const Names& inputs, const std::string& output,
                             const std::vector<IntegerAttribute>& attributes) {
  constexpr int integer_type = 2;
  constexpr int list_type = 7;
  Writer(graph_).add_message(graph_field::node, message_of([&](Writer& node) {
                               for (const std::string& input : inputs)
                                 node.add_string(node_field::input, input);
                               node.add_string(node_field::output, output);
                               node.add_string(node_field::op, op.data(), op.size());
                               for (const IntegerAttribute& attribute : attributes) {
                                 Writer message(node, node_field::attribute);
                                 message.add_string(attribute_field::name, attribute.first);
                                 if (const Dims* list = std::get_if<Dims>(&attribute.second)) {
                                   for (const Index number : *list)
                                     message.add_int64(attribute_field::integers, number);
                                   message.add_enum(attribute_field::type, list_type);
                                 } else {
                                   message.add_int64(attribute_field::integer,
                                                     std::get<Index>(attribute.second));
                                   message.add_enum(attribute_field::type, integer_type);
                                 }
                               }
                             }));
}

std::string GraphWriter::finish(const Metadata& metadata) const {
  return message_of([&](Writer& model) {
    model.add_int64(model_field::ir_version, written_ir_version);
    model.add_string(model_field::producer, "troupe");
    model.add_string(model_field::producer_version, TROUPE_VERSION);
    // `is_onnx_export` relies on this order, and on the name coming last in the graph.
    model.add_bytes_vectored(model_field::graph, graph_, message_of([](Writer& graph) {
                               graph.add_string(graph_field::name, "troupe");
                             }));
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
