#include "io/onnx/export/write_onnx.hpp"

#include <fmt/format.h>

#include <troupe/onnx.hpp>

#include "engine/graph/ports.hpp"
#include "engine/ops/half.hpp"
#include "io/files/checks.hpp"
#include "io/files/file.hpp"
#include "io/onnx/export/axis_names.hpp"
#include "io/onnx/export/node_writer.hpp"
#include "io/onnx/format.hpp"

namespace troupe {
namespace detail::onnx {
namespace {

/// An output may have the name of an input only if it is that input.
void claim_names(GraphWriter& writer, const Signature& signature) {
  std::map<std::string_view, const Node*> named;
  for (const auto* values : {&signature.inputs, &signature.outputs}) {
    for (const auto& [name, value] : *values) {
      const auto [known, is_new] = named.emplace(name, &node_of(value));
      if (!is_utf8(name) || known->second != &node_of(value)) {
        fail(Errc::invalid_argument, "\"{}\" is not UTF-8, or is both an input and an output",
             name);
      }
      if (is_new) writer.claim(name);
    }
  }
}

std::string model_bytes(const Signature& signature, const NamedTensors& variables,
                        const Metadata& metadata) {
  GraphWriter writer;
  std::vector<Port> inputs = ports_of(signature.inputs);
  std::vector<Port> outputs = ports_of(signature.outputs);
  claim_names(writer, signature);
  std::vector<const Node*> roots;
  roots.reserve(outputs.size());
  for (const NamedValue& output : signature.outputs) roots.push_back(&node_of(output.value));
  if (roots.empty() || roots[0]->graph->is_imperative())
    fail(Errc::invalid_argument, "a model needs an output, which is a value of a graph");
  name_open_axes(signature, inputs, outputs);

  NodeWriter::Written given;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    writer.add_input(inputs[i]);
    if (!given.try_emplace(&node_of(signature.inputs[i].value), 1, inputs[i].name).second)
      fail(Errc::invalid_argument, "the input \"{}\" is the same value as another", inputs[i].name);
  }
  // Ops read a value of f16 or bf16 from before its rounding, so an input must replace that too.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (const Node* wide = before_rounding(node_of(signature.inputs[i].value)))
      given[wide] = {writer.add_node("Cast", {inputs[i].name}, {{"to", type_number(f32)}})};
  }
  NodeWriter nodes(writer, variables);
  const GraphWriter::Names results = nodes.write(roots, std::move(given));
  if (!nodes.missing().empty()) {
    fail(Errc::unsupported, "troupe has no ONNX form for {}",
         fmt::format("{}", fmt::join(nodes.missing(), ", ")));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) writer.add_output(outputs[i], results[i]);
  return writer.finish(metadata);
}

}  // namespace

void require_writable(const Signature& signature) {
  std::vector<const Node*> roots;
  roots.reserve(signature.outputs.size());
  for (const NamedValue& output : signature.outputs) roots.push_back(&node_of(output.value));
  NamedTensors variables;
  for (const Node* node : ancestry(roots)) {
    if (node->kind == Node::Kind::variable) variables[node->label] = node->initial_value();
  }
  model_bytes(signature, variables, {});
}

}  // namespace detail::onnx

void write_onnx(const std::filesystem::path& path, const Signature& signature,
                const NamedTensors& variables, const Metadata& metadata) {
  const std::string bytes = detail::onnx::model_bytes(signature, variables, metadata);
  detail::replace_file(detail::real_files(), path, std::array{detail::bytes_of(bytes)});
}

}  // namespace troupe
