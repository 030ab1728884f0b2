#include "io/onnx/tensor_reader.hpp"

#include <charconv>
#include <cstring>
#include <fstream>

#include "engine/memory/ledger.hpp"
#include "engine/tensor/storage.hpp"
#include "io/onnx/format.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::detail::onnx {
namespace {

// Several tensors may refer to the same bytes of an external file. This limits how many times over
// the file may be read, so that a small model cannot fill the memory.
constexpr Index most_readings = 8;

struct TensorFields {
  std::string name;
  Dims dims;
  Index type = 0;
  std::string_view raw;
  std::optional<Index> blob;
  Metadata external;
};

TensorFields read_fields(Reader message) {
  TensorFields fields;
  while (message.next()) {
    switch (message.tag()) {
      case tensor_field::name: fields.name = read_text(message); break;
      case tensor_field::type: fields.type = read_integer(message); break;
      case tensor_field::raw:
        if (message.wire_type() == WireType::varint) {
          fields.blob = read_integer(message);
        } else {
          fields.raw = read_text(message);
        }
        break;
      case tensor_field::external: fields.external.insert(read_entry(read_message(message))); break;
      case tensor_field::dims:
        read_integers(message, [&](Index dim) { fields.dims.push_back(dim); });
        break;
      default: message.skip();
    }
  }
  return fields;
}

/// The raw bytes of a tensor whose elements are stored as a list of numbers. ONNX lists an f16 or a
/// bf16 as the integer that has its bits.
std::string listed_elements(Reader message, DType type) {
  std::string bytes;
  const auto add = [&](auto number) {
    bytes.append(reinterpret_cast<const char*>(&number),
                 std::min<std::size_t>(sizeof number, size_of(type)));
  };
  while (message.next()) {
    switch (message.tag()) {
      case tensor_field::floats: read_reals<float>(message, add); break;
      case tensor_field::doubles: read_reals<double>(message, add); break;
      case tensor_field::int32s:
      case tensor_field::uint64s:
      case tensor_field::int64s: read_integers(message, add); break;
      default: message.skip();
    }
  }
  return bytes;
}

Index count_in(const Metadata& place, const char* key, Index fallback) {
  const auto found = place.find(key);
  if (found == place.end()) return fallback;
  const std::string& text = found->second;
  Index count = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), count).ptr !=
          text.data() + text.size() ||
      count < 0) {
    fail(Errc::bad_format, "the {} of some external data is not a count", key);
  }
  return count;
}

bool is_within(const Path& path, const Path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

StoredTensor TensorReader::read(Reader message, bool may_be_packed) {
  const TensorFields fields = read_fields(message);
  std::optional<Packing> packing = may_be_packed ? packing_numbered(fields.type) : std::nullopt;
  const std::optional<DType> type = packing ? u8 : dtype_numbered(fields.type);
  if (!type || std::ssize(fields.dims) > Shape::max_rank) {
    missing_.insert("tensors of " + (type ? "more than 8 dimensions" : type_name(fields.type)));
    return {fields.name};
  }
  Shape shape(fields.dims);
  if (!shape.is_known()) fail(Errc::bad_format, "\"{}\" has a negative dimension", fields.name);
  if (packing)
    packing->shape = std::exchange(shape, {kernels::ceil_div(shape.size(), 8 / packing->bits)});
  const bool is_raw = fields.blob || !fields.raw.empty();
  if (!is_raw && fields.external.contains("location"))
    return {fields.name, read_external(fields.name, *type, shape, fields.external), packing};

  const Tensor blob = fields.blob ? take_blob(*fields.blob) : Tensor();
  const std::string listed = is_raw ? "" : listed_elements(message, *type);
  const Bytes bytes = blob ? blob.bytes() : bytes_of(is_raw ? fields.raw : listed);
  if (std::ssize(bytes) != shape.size() * size_of(*type)) {
    fail(Errc::bad_format, "\"{}\" is {}{}, but has {} bytes", fields.name, type_name(fields.type),
         Shape(fields.dims), bytes.size());
  }
  if (blob && *type != boolean) {  // Booleans must be checked.
    reuse_as(blob, {*type, shape}, {"weights"});
    return {fields.name, blob, packing};
  }
  return {fields.name,
          decode_elements(
              *type, shape, [&](std::span<std::byte> to) { kernels::copy_bytes(bytes, to.data()); },
              ledger_),
          packing};
}

Tensor TensorReader::take_blob(Index number) {
  if (number < 0 || number >= std::ssize(blobs_) || !blobs_[number])
    fail(Errc::bad_format, "it is not an ONNX model: a field has the wrong type");
  return std::exchange(blobs_[number], {});
}

Path TensorReader::locate(const std::string& location) const {
  if (!model_) fail(Errc::unsupported, "a model with external data must be read from its file");
  std::error_code error;
  const Path folder = std::filesystem::absolute(*model_, error).parent_path();
  if (error) fail(Errc::io, "cannot find the folder of {}: {}", model_->string(), error.message());
  const Path relative = Path(location).lexically_normal();
  const auto resolved = [&](const Path& path) {
    return std::filesystem::weakly_canonical(path, error);
  };
  Path found = resolved(folder / relative);
  // The data must be in the model's folder. If the model's file is a symbolic link, the folder that
  // it points into counts too, because download caches link a model and its data into one folder of
  // blobs.
  if (relative.empty() || location.find('\0') != std::string::npos || relative.is_absolute() ||
      *relative.begin() == ".." ||
      !(is_within(found, resolved(folder)) ||
        is_within(found, resolved(folder / model_->filename()).parent_path())) ||
      error) {
    fail(Errc::bad_format, "its external data \"{}\" is outside its folder", location);
  }
  return found;
}

Tensor TensorReader::read_external(const std::string& name, DType type, const Shape& shape,
                                   const Metadata& place) {
  const Path path = locate(place.at("location"));
  const Index size = File::open_to_read(real_files(), path).size();
  const Index bytes = shape.size() * size_of(type);
  const Index offset = count_in(place, "offset", 0);
  if (count_in(place, "length", bytes) != bytes || bytes > size - offset) {
    fail(Errc::bad_format, "{} does not hold the {} bytes of \"{}\" at offset {}", path.string(),
         bytes, name, offset);
  }
  bytes_taken_[path] += bytes;
  if (bytes_taken_[path] > most_readings * size)
    fail(Errc::bad_format, "its tensors take {} more than {} times", path.string(), most_readings);
  return decode_elements(
      type, shape,
      [&](std::span<std::byte> to) {
        std::ifstream file(path, std::ios::binary);
        if (!file.seekg(offset).read(reinterpret_cast<char*>(to.data()), bytes))
          fail(Errc::io, "cannot read {}", path.string());
      },
      ledger_);
}

}  // namespace troupe::detail::onnx
