#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace troupe::detail {

/// A nameless file in memory, to share with a child process. It starts empty and cannot shrink, so
/// the child cannot take away what is mapped. It is freed when both processes have closed it.
class MemoryFile {
 public:
  MemoryFile();
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile();

  int descriptor() const noexcept { return descriptor_; }
  /// Maps all that the file holds now, until this object is destroyed. Call it only once.
  std::span<std::byte> map();
  /// Writes `bytes` at its start.
  void write(std::string_view bytes) const;
  /// At most `limit` bytes from its start.
  std::string read(std::size_t limit) const;

 private:
  int descriptor_;
  std::span<std::byte> mapped_;
};

}  // namespace troupe::detail
