#pragma once

#include <optional>

#include "io/arrays/elements.hpp"
#include "io/files/spool.hpp"
#include "io/files/stream.hpp"

// A .npy or IDX file is a header, and then the elements to the end.
namespace troupe::detail {

inline constexpr std::int64_t largest_array_bytes = std::int64_t{16} << 30;

struct ArrayHeader {
  DType type = u8;
  Shape shape;
  bool is_big_endian = false;
  bool is_column_major = false;
  /// For an array of strings, NumPy's name for the type. The last axis of `shape` then holds the
  /// bytes (u8) or the code points (u32) of each string, padded with zeros.
  std::string text_type;
};

/// Throws `Errc::unsupported` for more dimensions than a tensor can have.
void require_tensor_rank(std::size_t rank);

ArrayHeader read_npy_header(Stream& input);
/// The bytes of a .npy file that come before the elements.
std::string npy_header(const TensorType& type);

ArrayHeader read_idx_header(Stream& input);

/// Reads the header with `read_header`, and then all of the elements.
Tensor read_array(Stream& input, ArrayHeader (*read_header)(Stream&));

/// Reads a .npy or IDX file of any size row by row, and holds only a block of rows in memory.
class ArrayReader {
 public:
  /// An array in column-major order is first copied to a spool, where it can be read in any order.
  ArrayReader(std::unique_ptr<Stream> input, const SpoolOptions& spool);

  const Path& path() const { return input_->path(); }
  const ArrayHeader& header() const { return header_; }
  bool is_text() const { return !header_.text_type.empty(); }
  std::int64_t rows() const { return header_.shape[0]; }
  Shape row_shape() const;
  /// The file and the current row, for a message.
  std::string where() const { return fmt::format("{}: row {}", path().string(), row_ + 1); }

  /// Goes to the next row, if there is one. With the last block, it checks the end of the file.
  bool next();
  /// Calls `visit` with a span of the current row's elements.
  template <class Visit>
  decltype(auto) with_row(Visit visit) const {
    return visit_dtype(block_.dtype(), [&]<class T>(T) {
      return visit(block_.values<T>().subspan((row_ % block_rows_) * row_size_, row_size_));
    });
  }

 private:
  std::unique_ptr<Stream> input_;
  ArrayHeader header_;
  std::int64_t row_size_ = 0;
  std::int64_t block_rows_ = 1;
  std::int64_t row_ = -1;
  Tensor block_;
  std::optional<Spool> columns_;
};

/// The most numbers that one row of a data set may have.
inline constexpr std::int64_t largest_row = 1 << 24;

}  // namespace troupe::detail
