#include <troupe/idx.hpp>

#include <algorithm>
#include <array>
#include <boost/endian/conversion.hpp>

#include "engine/tensor/access.hpp"
#include "io/files/unpacker.hpp"

// The format: two zero bytes, a type code, the rank, a 32-bit length for each axis, and then the
// elements in row-major order. All numbers are big-endian.
namespace troupe {
namespace {

using namespace detail;

constexpr std::int64_t largest_bytes = std::int64_t{16} << 30;

template <class T>
T big_endian(const void* bytes) {
  return boost::endian::endian_load<T, sizeof(T), boost::endian::order::big>(
      static_cast<const unsigned char*>(bytes));
}

template <class Stored, class Widened = Stored>
Tensor read_elements(Unpacker& input, const Path& path, std::span<const std::int64_t> dims) {
  std::int64_t bytes = sizeof(Stored);
  for (const std::int64_t dim : dims) {
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(dim, 1), &bytes) ||
        bytes > largest_bytes) {
      bad_file(path, "its header describes more than the limit of 16 GiB");
    }
  }
  const Shape shape(dims);
  bytes = shape.size() * std::int64_t{sizeof(Stored)};
  if (bytes > input.size_bound()) {
    bad_file(path, "it is cut short: it is too small for the {} elements of its header", shape);
  }

  const Tensor raw = TensorAccess::allocate({u8, {bytes}});
  auto* data = static_cast<std::byte*>(TensorAccess::data(raw));
  const auto got = static_cast<std::int64_t>(input.read({data, static_cast<std::size_t>(bytes)}));
  if (got < bytes)
    bad_file(path, "it is cut short: {} of the {} bytes of {} are there", got, bytes, shape);
  std::array<std::byte, 1> extra{};
  if (input.read(extra) > 0)
    bad_file(path, "it has more data than the {} elements of its header", shape);

  if constexpr (std::same_as<Stored, std::uint8_t>) {
    return raw.reshape(shape);
  } else {
    return Tensor::generate<Widened>(shape, [data](auto out) {
      for (std::size_t i = 0; i < out.size(); ++i) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): these are numbers, not characters.
        out[i] = big_endian<Stored>(data + (i * sizeof(Stored)));
      }
    });
  }
}

}  // namespace

Tensor read_idx(const std::filesystem::path& path) {
  Unpacker input(path);
  const auto next_word = [&] {
    std::array<std::byte, 4> word{};
    if (input.read(word) < word.size()) bad_file(path, "it ends inside the IDX header");
    return big_endian<std::uint32_t>(word.data());
  };
  const std::uint32_t magic = next_word();
  const std::uint32_t rank = magic & 0xFFU;
  if (magic >> 16U != 0) bad_file(path, "it is not an IDX file: those start with two zero bytes");
  if (rank > Shape::max_rank)
    bad_file(path, "it has {} dimensions, and the limit is {}", rank, Shape::max_rank);
  std::vector<std::int64_t> dims(rank);
  for (std::int64_t& dim : dims) dim = next_word();

  switch (magic >> 8U) {
    case 0x08: return read_elements<std::uint8_t>(input, path, dims);
    case 0x09: return read_elements<std::int8_t, std::int32_t>(input, path, dims);
    case 0x0B: return read_elements<std::int16_t, std::int32_t>(input, path, dims);
    case 0x0C: return read_elements<std::int32_t>(input, path, dims);
    case 0x0D: return read_elements<float>(input, path, dims);
    case 0x0E: return read_elements<double>(input, path, dims);
    default: bad_file(path, "it is not an IDX file: {:#04x} is no element type", magic >> 8U);
  }
}

}  // namespace troupe
