#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <troupe/tensor.hpp>

// A tensor's elements as JSON, with NaN, Infinity and -Infinity as Python's json spells them. A
// JSON library would build a tree of them, could not stop after a turn, and would round a float
// twice.
namespace troupe::server {

/// Reads a JSON array, flat or nested, straight into a tensor's memory.
class ElementReader {
 public:
  /// `text` is one whole array, and `out` has room for `capacity` elements of `dtype`.
  ElementReader(std::string_view text, DType dtype, void* out, std::int64_t capacity)
      : text_(text), dtype_(dtype), out_(out), capacity_(capacity) {}

  /// Reads for one turn, and returns whether it has finished. Throws an `Error` for bad syntax, and
  /// for an element that the type cannot hold.
  bool read_some();
  /// The elements so far. The reader finishes early, at `capacity + 1`, if there are too many.
  std::int64_t count() const { return count_; }

 private:
  enum class Expected : std::uint8_t { value, value_or_end, comma_or_end };

  template <class T>
  bool read_some_as();

  std::string_view text_;  // What is still unread.
  DType dtype_;
  void* out_;
  std::int64_t capacity_;
  std::int64_t count_ = 0;
  int depth_ = 0;
  Expected expected_ = Expected::value;
};

/// Appends the elements from `begin` to `end`, with commas between them. Each has the fewest digits
/// that read back as the same number.
void append_elements(std::string& text, const Tensor& tensor, std::int64_t begin, std::int64_t end);

}  // namespace troupe::server
