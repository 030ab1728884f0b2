#include <troupe/npy.hpp>

#include <array>
#include <charconv>

#include "engine/tensor/shapes.hpp"
#include "io/arrays/array_file.hpp"
#include "io/files/formats.hpp"

// The format: a magic string, a version, the length of a header, the header as a Python dict with
// the keys descr, fortran_order and shape, and then the elements.
namespace troupe {
namespace detail {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr std::uint32_t longest_npy_header = 65'535;

/// NumPy's code for a type, such as `f4`. NumPy has no bf16.
std::string npy_code(DType dtype) {
  const char number_kind = is_floating(dtype) ? 'f' : (is_unsigned(dtype) ? 'u' : 'i');
  return fmt::format("{}{}", dtype == boolean ? 'b' : number_kind, size_of(dtype));
}

/// The header's text from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  std::size_t at = header.find(key);
  if (at != std::string_view::npos) at = header.find(':', at);
  if (at != std::string_view::npos) at = header.find_first_not_of(' ', at + 1);
  if (at == std::string_view::npos) fail(Errc::bad_format, "its header has no {}", key);
  return header.substr(at);
}

/// The header's description of the element type, such as `<f4`.
std::string_view description_in(std::string_view header) {
  const std::string_view text = value_of(header, "descr");
  if (text[0] == '[') {
    fail(Errc::unsupported,
         "it is a structured array, which is unsupported. Save each field as an array of its own");
  }
  return text.substr(1, text.find(text[0], 1) - 1);
}

/// Names the elements of an unsupported type, by NumPy's letter for its kind. Null for a letter
/// that NumPy does not have.
const char* contents_of_kind(char kind) {
  switch (kind) {
    case 'O': return "pickled Python objects";
    case 'c': return "complex numbers";
    case 'M': return "datetimes";
    case 'm': return "time differences";
    case 'V': return "raw bytes";
    case 'f': return "floats";
    case 'i': return "integers";
    case 'u': return "unsigned integers";
    default: return nullptr;
  }
}

DType type_described(std::string_view description) {
  const std::string_view code = description.substr(std::min<std::size_t>(1, description.size()));
  for (const DTypeTraits& row : dtype_table) {
    if (row.dtype != bf16 && code == npy_code(row.dtype)) return row.dtype;
  }
  const char* contents = code.empty() ? nullptr : contents_of_kind(code[0]);
  if (contents == nullptr) fail(Errc::bad_format, "{:.20} is not a type of NumPy", description);
  fail(Errc::unsupported,
       "it holds {} of the type {:.20}, which is unsupported. Convert them with astype, such as to "
       "float32, to int64, or to str for names",
       contents, description);
}

Dims dims_in(std::string_view header) {
  std::string_view text = value_of(header, "shape");
  if (text[0] != '(') fail(Errc::bad_format, "its shape is not a tuple");
  text.remove_prefix(1);
  for (Dims dims;;) {
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(" ,L")));  // Python 2 wrote 3L.
    if (text.starts_with(')')) return dims;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), dims.emplace_back());
    if (error != std::errc() || dims.back() < 0) fail(Errc::bad_format, "its shape is damaged");
    text.remove_prefix(end - text.begin());
  }
}

std::string header_text(Stream& input) {
  const auto next = [&](std::size_t count) {
    std::string text(input.peek(count).substr(0, count));
    if (text.size() < count) fail(Errc::bad_format, "it ends inside the header");
    input.skip(count);
    return text;
  };
  refuse_other_format(input.path(), input.peek(signature_bytes), FileFormat::npy);
  if (next(npy_magic.size()) != npy_magic) fail(Errc::bad_format, "it is not a .npy file");
  const int version = static_cast<unsigned char>(next(2)[0]);
  if (version < 1 || version > 3)
    fail(Errc::unsupported, "it has version {} of the .npy format, which is unsupported", version);
  std::uint32_t length = 0;
  next(version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&length), sizeof length);
  if (length > longest_npy_header) fail(Errc::bad_format, "its header is over 64 KiB");
  return next(length);
}

/// For a type of strings, such as `<U8` or `|S8`, their length.
std::optional<std::uint32_t> string_length(std::string_view description) {
  if (description.size() < 3 || (description[1] != 'U' && description[1] != 'S')) return {};
  std::uint32_t length = 0;
  const auto [end, error] = std::from_chars(description.begin() + 2, description.end(), length);
  return error == std::errc() && end == description.end() ? std::optional(length) : std::nullopt;
}

}  // namespace

ArrayHeader read_npy_header(Stream& input) {
  const std::string text = header_text(input);
  const std::string_view description = description_in(text);
  Dims dims = dims_in(text);
  ArrayHeader header{.is_big_endian = description.starts_with('>')};
  if (const std::optional<std::uint32_t> length = string_length(description)) {
    // Labels are a single column, which is the same in either order.
    header.text_type = description;
    header.type = description[1] == 'U' ? u32 : u8;
    dims.push_back(*length);
  } else {
    header.type = type_described(description);
    header.is_column_major = value_of(text, "fortran_order").starts_with("True");
  }
  require_tensor_rank(dims.size());
  header.shape = Shape(dims);
  return header;
}

std::string npy_header(const TensorType& type) {
  if (type.dtype == bf16)
    fail(Errc::unsupported, "NumPy has no bf16. Cast the {} to f32, or use safetensors", type);
  std::string dims;
  for (const Index dim : type.shape.dims()) dims += fmt::format("{}, ", dim);
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                 size_of(type.dtype) == 1 ? '|' : '<', npy_code(type.dtype), dims);
  constexpr std::size_t prelude = npy_magic.size() + 4;
  text.append(63 - ((prelude + text.size()) % 64), ' ').push_back('\n');
  return std::string(npy_magic) + '\1' + '\0' + static_cast<char>(text.size() % 256) +
         static_cast<char>(text.size() / 256) + text;
}

}  // namespace detail

using namespace detail;

Tensor read_npy(const std::filesystem::path& path) {
  return read_array(*open_stream(path), read_npy_header);
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const std::string header = npy_header(tensor.type());
  replace_file(real_files(), path, std::array{bytes_of(header), tensor.bytes()});
}

}  // namespace troupe
