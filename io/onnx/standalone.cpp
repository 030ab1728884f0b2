#include "io/onnx/standalone.hpp"

#include <protozero/pbf_writer.hpp>

#include <troupe/onnx.hpp>

#include "engine/memory/ledger.hpp"
#include "io/files/checks.hpp"
#include "io/onnx/split_file.hpp"
#include "io/onnx/tensor_reader.hpp"

namespace troupe::detail::onnx {
namespace {

/// Whether the field is a doc_string, metadata_props, value_info or the producer's version.
bool is_note(Content message, std::uint32_t field) {
  switch (message) {
    case Content::model: return field == model_field::producer_version || field == 6;
    case Content::function: return field == 8 || field == 12 || field == 14;
    case Content::graph: return field == 10 || field == 13 || field == 16;
    case Content::node: return field == 6 || field == 9;
    default: return false;
  }
}

/// A tensor whose elements are in another file, with those as its raw bytes.
std::string with_own_elements(Reader message, TensorReader& tensors) {
  constexpr protozero::pbf_tag_type data_location = 14;
  const Tensor elements = tensors.read(message, true).tensor;
  std::string out;
  for (const char* start = message.data().data(); message.next(); start = message.data().data()) {
    const protozero::pbf_tag_type field = message.tag();
    message.skip();
    if (field != tensor_field::external && field != data_location)
      out.append(start, message.data().data());
  }
  if (elements && elements.size() > 0) {
    protozero::pbf_writer(out).add_bytes(tensor_field::raw,
                                         reinterpret_cast<const char*>(elements.bytes().data()),
                                         elements.bytes().size());
  }
  return out;
}

std::string standalone_form(Content kind, Reader message, TensorReader& tensors, int depth) {
  constexpr int deepest_message = 128;  // More than the parser's deepest graph needs.
  if (depth > deepest_message) fail(Errc::bad_format, "its graphs are nested too deeply");
  if (kind == Content::tensor && Reader(message).next(tensor_field::external))
    return with_own_elements(message, tensors);
  std::string out;
  for (const char* start = message.data().data(); message.next(); start = message.data().data()) {
    const protozero::pbf_tag_type field = message.tag();
    const Content content = content_of(kind, field);
    if (content != Content::other && content != Content::raw) {
      const std::string inner = standalone_form(content, read_message(message), tensors, depth + 1);
      protozero::pbf_writer(out).add_message(field, inner);
      continue;
    }
    message.skip();
    if (!is_note(kind, field)) out.append(start, message.data().data());
  }
  return out;
}

}  // namespace

Tensor read_standalone(const Path& path) {
  read_onnx(path);  // It says best what is wrong with a file.
  return naming_file(path, [&] {
    File file = File::open_to_read(real_files(), path);
    std::string bytes(file.size(), '\0');
    bytes.resize(file.read(std::as_writable_bytes(std::span(bytes))));
    MissingFeatures missing;
    TensorReader tensors(path, missing);
    try {
      bytes = standalone_form(Content::model, Reader(bytes), tensors, 0);
    } catch (const protozero::exception&) {
      fail(Errc::bad_format, "it is damaged, or changed while it was being read");
    }
    return copy_to_tensor({u8, {std::ssize(bytes)}}, bytes.data(), nullptr, {});
  });
}

}  // namespace troupe::detail::onnx
