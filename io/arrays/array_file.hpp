#pragma once

#include <optional>

#include "io/arrays/elements.hpp"
#include "io/files/spool.hpp"
#include "io/files/stream.hpp"

// A .npy or IDX file is a header, and then the elements to the end.
namespace troupe::detail {

inline constexpr std::int64_t largest_array_bytes = std::int64_t{16} << 30;

struct ArrayHeader {
  FileType type = FileType::u8;
  Shape shape;
  bool is_big_endian = false;
  bool is_column_major = false;
  /// For NumPy's strings, its name for the type. The last axis of `shape` then holds the bytes (u8)
  /// or the code points (u32) of each, padded with zeros.
  std::string text_type;
};

/// Throws `Errc::unsupported` for more dimensions than a tensor can have.
void require_tensor_rank(std::size_t rank);

ArrayHeader read_npy_header(Stream& input);
/// All that comes before the elements.
std::string npy_header(const TensorType& type);

ArrayHeader read_idx_header(Stream& input);

/// Reads the header with `read_header`, and then all of the elements.
Tensor read_array(Stream& input, ArrayHeader (*read_header)(Stream&));

/// Reads an array of either format and of any size, some rows at a time.
class ArrayReader {
 public:
  /// An array in column-major order goes through a spool.
  ArrayReader(std::unique_ptr<Stream> input, const SpoolOptions& spool);

  const Path& path() const { return input_->path(); }
  const ArrayHeader& header() const { return header_; }
  std::int64_t rows() const { return header_.shape[0]; }
  std::int64_t row_size() const { return row_size_; }
  /// The next `count` rows. With the last, it checks the end of the file.
  Tensor read(std::int64_t count);

 private:
  std::unique_ptr<Stream> input_;
  ArrayHeader header_;
  std::int64_t row_size_ = 0;
  std::int64_t rows_read_ = 0;
  std::optional<Spool> columns_;
};

/// The most numbers that one row of a data set may have.
inline constexpr std::int64_t largest_row = 1 << 24;

}  // namespace troupe::detail
