#include "io/arrays/array_file.hpp"

#include <deque>

#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "io/files/formats.hpp"
#include "kernels/core/bytes.hpp"
#include "kernels/cpu/indexing.hpp"

namespace troupe::detail {
namespace {

using Fill = std::function<void(std::span<std::byte>)>;

constexpr std::int64_t array_piece = 1 << 20;

Tensor with_axes_reversed(const Tensor& stored, const Shape& shape) {
  kernels::Strides from = strides(stored.shape());
  std::reverse(from.begin(), from.begin() + shape.rank());
  Tensor result = allocate_tensor({stored.dtype(), shape});
  kernels::copy_strided(stored.dtype(), kernels::Walk<2>(shape.dims(), {from, strides(shape)}),
                        stored.bytes().data(), mutable_data(result), {0, shape.size()});
  return result;
}

/// A tensor of `shape`, from the bytes that `fill` gives in the order of the file.
Tensor decode_array(const ArrayHeader& header, const Shape& shape, const Fill& fill) {
  Dims dims = dims_of(shape);
  if (header.is_column_major) std::ranges::reverse(dims);
  const Index width = size_of(header.type);
  Tensor stored = decode_elements(header.type, Shape(dims), [&](std::span<std::byte> bytes) {
    fill(bytes);
    if (!header.is_big_endian || width == 1) return;
    for (auto at = bytes.begin(); at != bytes.end(); at += width) std::reverse(at, at + width);
  });
  return header.is_column_major ? with_axes_reversed(stored, shape) : stored;
}

Index stored_bytes(const ArrayHeader& header) { return header.shape.size() * size_of(header.type); }

void require_elements(const Stream& input, const ArrayHeader& header) {
  input.require_room(stored_bytes(header), fmt::format("the {} of its header", header.shape));
}

[[noreturn]] void refuse_short(const Stream& input, const ArrayHeader& header) {
  bad_file(input.path(), "it is cut short: it ends inside the {} of its header", header.shape);
}

void require_end(Stream& input, const ArrayHeader& header) {
  if (!input.peek(1).empty())
    bad_file(input.path(), "it has more data than the {} of its header", header.shape);
}

/// The bytes last until the stream's next use.
Bytes take_bytes(Stream& input, const ArrayHeader& header, Index count) {
  const std::string_view bytes = input.peek(count);
  if (std::ssize(bytes) < count) refuse_short(input, header);
  input.skip(count);
  return bytes_of(bytes).first(count);
}

/// Calls `keep` with each piece of the elements.
void take_pieces(Stream& input, const ArrayHeader& header, const std::function<void(Bytes)>& keep) {
  for (Index left = stored_bytes(header); left > 0; left -= array_piece)
    keep(take_bytes(input, header, std::min(left, array_piece)));
}

}  // namespace

void require_tensor_rank(std::size_t rank) {
  if (rank > Shape::max_rank) {
    fail(Errc::unsupported, "it has {} dimensions, and more than {} are unsupported", rank,
         Shape::max_rank);
  }
}

Tensor read_array(Stream& input, ArrayHeader (*read_header)(Stream&)) {
  return naming_file(input.path(), [&] {
    const ArrayHeader header = read_header(input);
    if (!header.text_type.empty())
      fail(Errc::unsupported, "its type {} is text, which is unsupported in a tensor",
           header.text_type);
    if (stored_bytes(header) > largest_array_bytes)
      fail(Errc::bad_format, "its header describes more than the limit of 16 GiB");
    require_elements(input, header);

    // Packed data is unpacked first, so that a false size in a header allocates no huge tensor.
    std::deque<std::vector<std::byte>> pieces;
    if (input.is_packed())
      take_pieces(input, header,
                  [&](Bytes piece) { pieces.emplace_back(piece.begin(), piece.end()); });
    Tensor array = decode_array(header, header.shape, [&](std::span<std::byte> bytes) {
      if (!input.is_packed() && input.read(bytes) < bytes.size()) refuse_short(input, header);
      for (std::byte* out = bytes.data(); !pieces.empty(); pieces.pop_front())
        out = kernels::copy_bytes(pieces.front(), out);
    });
    require_end(input, header);
    return array;
  });
}

ArrayReader::ArrayReader(std::unique_ptr<Stream> input, const SpoolOptions& spool)
    : input_(std::move(input)) {
  naming_file(path(), [&] {
    const bool is_npy = detect_format(input_->peek(signature_bytes)) == FileFormat::npy;
    header_ = is_npy ? read_npy_header(*input_) : read_idx_header(*input_);
    const int rank = header_.shape.rank();
    if (rank < (header_.text_type.empty() ? 1 : 2) || header_.shape.size() == 0)
      fail(Errc::bad_format, "it has no rows: its shape is {}", header_.shape);
    row_size_ = header_.shape.size() / rows();
    if (row_size_ > largest_row)
      fail(Errc::bad_format, "a row of its {} is over the limit of 16,777,216 numbers",
           header_.shape);
    require_elements(*input_, header_);
  });
  // Each column of a column-major block takes a read of its own, so those blocks are larger.
  block_rows_ = std::max<Index>(1, (header_.is_column_major ? 1 << 21 : 1 << 16) / row_size_);
  if (!header_.is_column_major) return;
  columns_.emplace(spool);
  take_pieces(*input_, header_, [&](Bytes piece) { columns_->append(piece); });
}

Shape ArrayReader::row_shape() const { return sub_shape(header_.shape, 1, header_.shape.rank()); }

bool ArrayReader::next() {
  if (row_ + 1 == rows()) return false;
  if (++row_ % block_rows_ != 0) return true;
  const Index count = std::min(block_rows_, rows() - row_);
  const Index width = size_of(header_.type);
  const Bytes stored = columns_ ? Bytes() : take_bytes(*input_, header_, count * row_size_ * width);
  block_ = naming_file(path(), [&] {
    return decode_array(header_, with_dim(header_.shape, 0, count),
                        [&](std::span<std::byte> bytes) {
                          kernels::copy_bytes(stored, bytes.data());
                          for (Index column = 0; columns_ && column < row_size_; ++column) {
                            columns_->read(((column * rows()) + row_) * width,
                                           bytes.subspan(column * count * width, count * width));
                          }
                        });
  });
  if (row_ + count == rows()) require_end(*input_, header_);
  return true;
}

}  // namespace troupe::detail
