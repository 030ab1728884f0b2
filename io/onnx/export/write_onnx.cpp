#include <fmt/format.h>

#include <troupe/onnx.hpp>

#include "engine/graph/ports.hpp"
#include "io/files/checks.hpp"
#include "io/files/file.hpp"
#include "io/onnx/export/axis_names.hpp"
#include "io/onnx/export/node_writer.hpp"

namespace troupe {
namespace detail::onnx {
namespace {

void claim_names(GraphWriter& writer, const std::vector<Port>& ports) {
  for (const Port& port : ports) {
    if (!is_utf8(port.name) || writer.claim(port.name) != port.name) {
      fail(Errc::invalid_argument, "\"{}\" is not UTF-8, or is both an input and an output",
           port.name);
    }
  }
}

std::string model_bytes(const Signature& signature, const NamedTensors& variables,
                        const Metadata& metadata) {
  GraphWriter writer;
  std::vector<Port> inputs = ports_of(signature.inputs);
  std::vector<Port> outputs = ports_of(signature.outputs);
  claim_names(writer, inputs);
  claim_names(writer, outputs);
  std::vector<const Node*> roots;
  roots.reserve(outputs.size());
  for (const NamedValue& output : signature.outputs) roots.push_back(&node_of(output.value));
  if (roots.empty() || roots[0]->graph->is_imperative())
    fail(Errc::invalid_argument, "a model needs an output, which is a value of a graph");
  name_open_axes(signature, inputs, outputs);

  NodeWriter::Written given;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    writer.add_input(inputs[i]);
    given[&node_of(signature.inputs[i].value)] = {inputs[i].name};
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
}  // namespace detail::onnx

void write_onnx(const std::filesystem::path& path, const Signature& signature,
                const NamedTensors& variables, const Metadata& metadata) {
  const std::string bytes = detail::onnx::model_bytes(signature, variables, metadata);
  detail::replace_file(detail::real_files(), path, std::array{detail::bytes_of(bytes)});
}

}  // namespace troupe
