#include "io/files/spool.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "engine/tensor/fail.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::detail {
namespace {

constexpr std::int64_t spool_block = 1 << 18;

Path temporary_directory() {
  const char* chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/var/tmp";
}

}  // namespace

Spool::~Spool() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::int64_t Spool::file_start() const { return std::ssize(blocks_) * spool_block; }

void Spool::fail_with_errno(std::string_view action) const {
  const std::string reason = std::generic_category().message(errno);
  fail(Errc::io, "cannot {} a temporary file in {}: {}. TMPDIR chooses another folder", action,
       options_.directory.string(), reason);
}

void Spool::append(Bytes bytes) {
  while (!bytes.empty()) {
    if (std::ssize(tail_) == spool_block) flush_tail();
    const Bytes part = bytes.first(std::min(bytes.size(), spool_block - tail_.size()));
    tail_.insert(tail_.end(), part.begin(), part.end());
    bytes = bytes.subspan(part.size());
  }
}

void Spool::flush_tail() {
  if (size() <= options_.memory_bytes) {
    blocks_.push_back(std::exchange(tail_, {}));
    tail_.reserve(spool_block);
    tail_start_ += spool_block;
    return;
  }
  if (descriptor_ < 0) {
    if (options_.directory.empty()) options_.directory = temporary_directory();
    std::string name = options_.directory / "troupe-XXXXXX";
    descriptor_ = ::mkostemp(name.data(), O_CLOEXEC);
    if (descriptor_ < 0) fail_with_errno("create");
    ::unlink(name.c_str());
  }
  for (Bytes rest = tail_; !rest.empty();) {
    const ssize_t count = ::write(descriptor_, rest.data(), rest.size());
    if (count < 0 && errno != EINTR) fail_with_errno("write");
    if (count > 0) rest = rest.subspan(count);
  }
  tail_.clear();
  tail_start_ += spool_block;
}

void Spool::prefetch(std::int64_t offset, std::int64_t count) const {
  constexpr std::int64_t line_bytes = 64;
  constexpr std::int64_t most_bytes =
      1024;  // From there on, the hardware follows a read by itself.
  const std::int64_t end = std::min(offset + std::min(count, most_bytes), file_start());
  for (std::int64_t at = offset - (offset % line_bytes); at < end; at += line_bytes)
    __builtin_prefetch(&blocks_[at / spool_block][at % spool_block]);
}

void Spool::read(std::int64_t offset, std::span<std::byte> buffer) const {
  while (!buffer.empty()) {
    std::int64_t count = 0;
    if (offset >= file_start() && offset < tail_start_) {
      count = ::pread(descriptor_, buffer.data(),
                      std::min(std::ssize(buffer), tail_start_ - offset), offset - file_start());
      if (count < 0 && errno == EINTR) continue;
      if (count == 0) errno = EIO;
      if (count <= 0) fail_with_errno("read");
    } else {
      const Bytes block = offset < tail_start_ ? blocks_[offset / spool_block] : tail_;
      count = std::min(std::ssize(buffer), spool_block - (offset % spool_block));
      kernels::copy_bytes(block.subspan(offset % spool_block, count), buffer.data());
    }
    offset += count;
    buffer = buffer.subspan(count);
  }
}

}  // namespace troupe::detail
