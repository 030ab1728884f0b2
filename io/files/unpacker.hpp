#pragma once

#include <memory>

#include "io/files/file.hpp"

namespace troupe::detail {

/// Reads a file from start to end, unpacking it if its content is gzip.
class Unpacker {
 public:
  explicit Unpacker(const Path& path);
  ~Unpacker();

  /// No more than this can come out. It lets a reader refuse a header's claim before allocating.
  std::int64_t size_bound() const { return size_bound_; }
  /// Fills `buffer`, or as much of it as is left. Checksums are verified on reaching the end.
  std::size_t read(std::span<std::byte> buffer);

 private:
  struct Gzip;
  bool refill();
  std::size_t inflate_some(std::span<std::byte> buffer);

  Path path_;
  File file_;
  std::vector<std::byte> chunk_;
  std::span<std::byte> unread_;
  std::unique_ptr<Gzip> gzip_;
  std::int64_t size_bound_;
};

}  // namespace troupe::detail
