#include <troupe/idx.hpp>

#include <boost/endian/conversion.hpp>

#include "engine/tensor/shapes.hpp"
#include "io/arrays/array_file.hpp"
#include "io/files/formats.hpp"

// The format: two zero bytes, a type code, the rank, a 32-bit length for each axis, and then the
// elements in row-major order. All numbers are big-endian.
namespace troupe {
namespace detail {
namespace {

std::optional<DType> idx_type(unsigned code) {
  switch (code) {
    case 0x08: return u8;
    case 0x09: return i8;
    case 0x0B: return i16;
    case 0x0C: return i32;
    case 0x0D: return f32;
    case 0x0E: return f64;
    default: return std::nullopt;
  }
}

}  // namespace

ArrayHeader read_idx_header(Stream& input) {
  refuse_other_format(input.path(), input.peek(signature_bytes), FileFormat::idx);
  const auto next_word = [&] {
    const std::string_view word = input.peek(4);
    if (word.size() < 4) fail(Errc::bad_format, "it ends inside the IDX header");
    input.skip(4);
    return boost::endian::load_big_u32(reinterpret_cast<const unsigned char*>(word.data()));
  };
  const std::uint32_t magic = next_word();
  const std::uint32_t rank = magic & 0xFFU;
  if (magic >> 16U != 0)
    fail(Errc::bad_format, "it is not an IDX file: those start with two zero bytes");
  const std::optional<DType> type = idx_type(magic >> 8U);
  if (!type)
    fail(Errc::bad_format, "it is not an IDX file: {:#04x} is no element type", magic >> 8U);
  require_tensor_rank(rank);
  Dims dims(rank);
  for (Index& dim : dims) dim = next_word();
  return {.type = *type, .shape = Shape(dims), .is_big_endian = true};
}

}  // namespace detail

Tensor read_idx(const std::filesystem::path& path) {
  return detail::read_array(*detail::open_stream(path), detail::read_idx_header);
}

}  // namespace troupe
