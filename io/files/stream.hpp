#pragma once

#include <memory>

#include "io/files/file.hpp"

namespace troupe::detail {

/// The contents of a file or of a member of an archive, unpacked, from start to end. Memory is
/// taken only as bytes arrive, so a length from a header is safe to pass to `peek`.
class Stream {
 public:
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  /// The name that errors give the stream.
  const Path& path() const { return path_; }
  std::int64_t position() const { return produced_ - static_cast<std::int64_t>(end_ - begin_); }
  /// Whether its size is known only by unpacking it.
  bool is_packed() const { return is_packed_; }
  /// Throws if there cannot be that many more bytes, or if they would pass the limit on expansion.
  void require_room(std::int64_t bytes, std::string_view contents) const;

  /// The next `count` bytes or more, or else all that is left. They last until the next `peek` or
  /// `read`. Checksums are verified on reaching the end.
  std::string_view peek(std::size_t count);
  /// Consumes `count` of the bytes that `peek` gave.
  void skip(std::size_t count) { begin_ += count; }
  /// Fills `buffer`, or as much of it as is left.
  std::size_t read(std::span<std::byte> buffer);

 protected:
  /// `peek` never gives `produce` a smaller buffer. It holds a character of any encoding.
  static constexpr std::size_t least_peek_room = 64;

  /// `stored_size` is the size in the file, before any unpacking.
  Stream(Path path, std::int64_t stored_size, bool is_packed)
      : path_(std::move(path)), stored_size_(stored_size), is_packed_(is_packed) {}

 private:
  /// Writes at least one byte, unless it is at its end.
  virtual std::size_t produce(std::span<std::byte> buffer) = 0;
  std::size_t produce_counted(std::span<std::byte> buffer);

  Path path_;
  std::int64_t stored_size_;
  bool is_packed_;
  std::string buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::int64_t produced_ = 0;
};

/// A file, unpacked if its content is gzip or zlib.
std::unique_ptr<Stream> open_stream(const Path& path);

/// Opens a new stream of the same contents at each call, so that they can be read more than once.
using Opener = std::function<std::unique_ptr<Stream>()>;

/// Guards against zip bombs. Throws if `unpacked` is over 256 MiB and over 1,000 times `packed`.
void check_expansion(const Path& path, std::int64_t packed, std::int64_t unpacked);

}  // namespace troupe::detail
