#pragma once

#include <vector>

#include "io/files/file_system.hpp"

namespace troupe::detail {

struct SpoolOptions {
  std::int64_t memory_bytes = std::int64_t{64} << 20;
  Path directory;  ///< By default `TMPDIR`, or else /var/tmp, since /tmp is often in memory.
};

/// Bytes that are appended once, and then read at any offset from any number of threads. Past
/// `memory_bytes` they go to a file that has no name, so even a crash leaves nothing behind.
class Spool {
 public:
  explicit Spool(SpoolOptions options) : options_(std::move(options)) {}
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool();

  void append(Bytes bytes);
  std::int64_t size() const { return tail_start_ + std::ssize(tail_); }
  bool is_in_memory() const { return descriptor_ < 0; }
  /// Fills `buffer`. The range must lie within `size()`.
  void read(std::int64_t offset, std::span<std::byte> buffer) const;
  /// Starts to bring the first of these bytes into the cache, if they are in memory.
  void prefetch(std::int64_t offset, std::int64_t count) const;

 private:
  std::int64_t file_start() const;
  void flush_tail();
  [[noreturn]] void fail_with_errno(std::string_view action) const;

  SpoolOptions options_;
  // The first bytes are in `blocks_`, the next in the file, and the last in `tail_`.
  std::vector<std::vector<std::byte>> blocks_;
  int descriptor_ = -1;
  std::vector<std::byte> tail_;
  std::int64_t tail_start_ = 0;
};

}  // namespace troupe::detail
