#include "io/files/unpacker.hpp"
#include "kernels/core/bytes.hpp"

#include <zlib.h>

#include <algorithm>

namespace troupe::detail {

struct Unpacker::Gzip {
  Gzip() {
    constexpr int gzip_wrapper = 16;
    if (inflateInit2(&stream, MAX_WBITS + gzip_wrapper) != Z_OK) throw std::bad_alloc();
  }
  Gzip(const Gzip&) = delete;
  Gzip& operator=(const Gzip&) = delete;
  ~Gzip() { inflateEnd(&stream); }

  z_stream stream{};
  bool inside_member = false;  // A gzip file is any number of members, end to end.
};

Unpacker::Unpacker(const Path& path)
    : path_(path),
      file_(File::open_to_read(real_files(), path)),
      chunk_(std::size_t{1} << 17U),
      size_bound_(file_.size()) {
  refill();
  if (unread_.size() >= 2 && unread_[0] == std::byte{0x1F} && unread_[1] == std::byte{0x8B}) {
    constexpr std::int64_t best_deflate_ratio = 1032;
    gzip_ = std::make_unique<Gzip>();
    size_bound_ *= best_deflate_ratio;
  }
}

Unpacker::~Unpacker() = default;

bool Unpacker::refill() {
  if (unread_.empty()) unread_ = std::span(chunk_).first(file_.read(chunk_));
  return !unread_.empty();
}

std::size_t Unpacker::inflate_some(std::span<std::byte> buffer) {
  z_stream& stream = gzip_->stream;
  const auto room = static_cast<uInt>(std::min<std::size_t>(buffer.size(), 1U << 30U));
  stream.next_in = reinterpret_cast<Bytef*>(unread_.data());
  stream.avail_in = static_cast<uInt>(unread_.size());
  stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
  stream.avail_out = room;
  const int status = inflate(&stream, Z_NO_FLUSH);
  if (status != Z_OK && status != Z_STREAM_END) {
    bad_file(path_, "its gzip data is damaged ({})",
             stream.msg != nullptr ? stream.msg : zError(status));
  }
  gzip_->inside_member = status == Z_OK;
  if (status == Z_STREAM_END) inflateReset(&stream);
  unread_ = unread_.last(stream.avail_in);
  return room - stream.avail_out;
}

std::size_t Unpacker::read(std::span<std::byte> buffer) {
  std::size_t done = 0;
  while (done < buffer.size() && refill()) {
    if (gzip_) {
      done += inflate_some(buffer.subspan(done));
      continue;
    }
    const std::size_t count = std::min(unread_.size(), buffer.size() - done);
    kernels::copy_bytes(unread_.first(count), buffer.subspan(done).data());
    unread_ = unread_.subspan(count);
    done += count;
  }
  if (done < buffer.size() && gzip_ && gzip_->inside_member)
    bad_file(path_, "its gzip data is cut short");
  return done;
}

}  // namespace troupe::detail
