#include <protozero/pbf_reader.hpp>

#include <troupe/onnx.hpp>

#include "io/files/file.hpp"
#include "io/onnx/format.hpp"

namespace troupe {

// Recognises a file that troupe wrote and that no other tool has saved since. `GraphWriter` writes
// a graph's name as the graph's last field. Protobuf's own libraries write fields in order of
// number, so a file that they have saved has the name before the outputs.
bool is_onnx_export(const std::filesystem::path& path) {
  using namespace detail;
  using namespace detail::onnx;
  // Field 2 set to "troupe", which is both a model's producer and a graph's name.
  constexpr std::string_view signature = "\x12\x06troupe";
  constexpr std::int64_t protobuf_limit = std::numeric_limits<std::int32_t>::max();
  File file = File::open_to_read(real_files(), path);
  std::string start(2 + signature.size(), '\0');  // The IR version comes first.
  file.read(std::as_writable_bytes(std::span(start)));
  if (!start.ends_with(signature) || file.size() > protobuf_limit) return false;

  const std::string bytes = read_whole_file(real_files(), path);
  try {
    protozero::pbf_reader model(bytes);
    if (!model.next(model_field::graph, protozero::pbf_wire_type::length_delimited)) return false;
    const protozero::data_view graph = model.get_view();
    return std::string_view(graph.data(), graph.size()).ends_with(signature);
  } catch (const protozero::exception&) {
    return false;
  }
}

}  // namespace troupe
