#include <troupe/rl/memory_file.hpp>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

[[noreturn]] void fail_to_share() {
  fail(Errc::io, "cannot share memory with a child process: {}",
       std::generic_category().message(errno));
}

}  // namespace

MemoryFile::MemoryFile() : descriptor_(::memfd_create("troupe", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  if (descriptor_ < 0) fail_to_share();
  ::fcntl(descriptor_, F_ADD_SEALS, F_SEAL_SHRINK);
}

MemoryFile::~MemoryFile() {
  if (!mapped_.empty()) ::munmap(mapped_.data(), mapped_.size());
  ::close(descriptor_);
}

std::span<std::byte> MemoryFile::map() {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail_to_share();
  const auto size = static_cast<std::size_t>(status.st_size);
  void* start = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
  if (start == MAP_FAILED) fail_to_share();
  return mapped_ = {static_cast<std::byte*>(start), size};
}

void MemoryFile::write(std::string_view bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const std::string_view rest = bytes.substr(done);
    const ssize_t written =
        ::pwrite(descriptor_, rest.data(), rest.size(), static_cast<off_t>(done));
    if (written < 0) fail_to_share();
    done += written;
  }
}

std::string MemoryFile::read(std::size_t limit) const {
  std::string text(limit, '\0');
  text.resize(std::max<ssize_t>(::pread(descriptor_, text.data(), limit, 0), 0));
  return text;
}

}  // namespace troupe::detail
