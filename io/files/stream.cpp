#include "io/files/stream.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>

#include "io/files/checks.hpp"
#include "io/files/formats.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t stream_chunk = 1U << 16U;

class FileStream final : public Stream {
 public:
  explicit FileStream(File file)
      : Stream(file.path(), file.size(), false), file_(std::move(file)) {}

 private:
  std::size_t produce(std::span<std::byte> buffer) override { return file_.read(buffer); }

  File file_;
};

/// Unpacks gzip or zlib, which are two wrappers around deflate.
class InflatingStream final : public Stream {
 public:
  InflatingStream(std::unique_ptr<Stream> packed, std::int64_t packed_size, bool is_gzip)
      : Stream(packed->path(), packed_size, true),
        packed_(std::move(packed)),
        wrapper_(is_gzip ? "gzip" : "zlib") {
    constexpr int gzip_wrapper = 16;
    if (inflateInit2(&zlib_, MAX_WBITS + (is_gzip ? gzip_wrapper : 0)) != Z_OK)
      throw std::bad_alloc();
  }
  ~InflatingStream() override { inflateEnd(&zlib_); }

 private:
  std::size_t produce(std::span<std::byte> buffer) override {
    check_expansion(path(), packed_->position(), position());
    const auto room = static_cast<uInt>(std::min<std::size_t>(buffer.size(), 1U << 30U));
    zlib_.next_out = reinterpret_cast<Bytef*>(buffer.data());
    zlib_.avail_out = room;
    while (zlib_.avail_out == room) {
      const std::string_view input = packed_->peek(1);
      if (input.empty() && !is_inside_member_) break;
      zlib_.next_in = reinterpret_cast<const Bytef*>(input.data());
      zlib_.avail_in = static_cast<uInt>(input.size());
      const int status = inflate(&zlib_, Z_NO_FLUSH);
      packed_->skip(input.size() - zlib_.avail_in);
      is_inside_member_ = status != Z_STREAM_END;
      if (status == Z_STREAM_END) inflateReset(&zlib_);
      // The bytes before an error are returned first. zlib reports the error again at the next
      // call.
      if (status == Z_OK || status == Z_STREAM_END || zlib_.avail_out < room) continue;
      if (status == Z_BUF_ERROR) bad_file(path(), "its {} data is cut short", wrapper_);
      bad_file(path(), "its {} data is damaged ({})", wrapper_,
               zlib_.msg != nullptr ? zlib_.msg : zError(status));
    }
    return room - zlib_.avail_out;
  }

  std::unique_ptr<Stream> packed_;
  std::string_view wrapper_;
  z_stream zlib_{};
  bool is_inside_member_ = false;  // A gzip file is any number of members, end to end.
};

/// zlib has no signature, only two bytes with a checksum, which text such as "HKD" can pass. So a
/// file is zlib only if its first bytes unpack, and either the file is binary or the unpacked bytes
/// are the header of a TFRecord record.
bool is_zlib(std::string_view start) {
  std::array<char, record_header_size> unpacked{};
  z_stream zlib{.next_in = reinterpret_cast<const Bytef*>(start.data()),
                .avail_in = static_cast<uInt>(start.size()),
                .next_out = reinterpret_cast<Bytef*>(unpacked.data()),
                .avail_out = record_header_size};
  if (inflateInit(&zlib) != Z_OK) throw std::bad_alloc();
  const int status = inflate(&zlib, Z_NO_FLUSH);
  inflateEnd(&zlib);
  return status == Z_STREAM_END ||
         (zlib.avail_out == 0 &&
          (is_binary(start) || record_length({unpacked.data(), unpacked.size()})));
}

}  // namespace

void check_expansion(const Path& path, std::int64_t packed, std::int64_t unpacked) {
  if (unpacked <= std::int64_t{256} << 20 || unpacked / 1000 <= packed) return;
  bad_file(path,
           "it unpacks to over 1,000 times its size, which is the limit past 256 MiB. If it "
           "is sound, unpack it first");
}

void Stream::require_room(std::int64_t bytes, std::string_view contents) const {
  constexpr std::int64_t best_deflation = 1032;
  if (bytes > (stored_size_ * (is_packed_ ? best_deflation : 1)) - position()) {
    if (is_packed_) bad_file(path_, "it is cut short: it is too small for {}", contents);
    bad_file(path_, "it is cut short by {} bytes: it is too small for {}",
             bytes - (stored_size_ - position()), contents);
  }
  check_expansion(path_, stored_size_, bytes);
}

std::size_t Stream::produce_counted(std::span<std::byte> buffer) {
  const std::size_t count = produce(buffer);
  produced_ += static_cast<std::int64_t>(count);
  return count;
}

std::string_view Stream::peek(std::size_t count) {
  while (end_ - begin_ < count) {
    if (buffer_.size() - end_ < least_peek_room) {
      // Half of the buffer stays free, so that no byte is moved more than once on average.
      const std::size_t held = end_ - begin_;
      std::char_traits<char>::move(buffer_.data(), buffer_.data() + begin_, held);
      buffer_.resize(std::max({buffer_.size(), 2 * held, stream_chunk}));
      begin_ = 0;
      end_ = held;
    }
    const std::size_t got =
        produce_counted(std::as_writable_bytes(std::span(buffer_)).subspan(end_));
    if (got == 0) break;
    end_ += got;
  }
  return std::string_view(buffer_).substr(begin_, end_ - begin_);
}

std::size_t Stream::read(std::span<std::byte> buffer) {
  std::size_t done = std::min(buffer.size(), end_ - begin_);
  kernels::copy_bytes(bytes_of(buffer_).subspan(begin_, done), buffer.data());
  skip(done);
  for (std::size_t got = 1; got > 0 && done < buffer.size(); done += got)
    got = produce_counted(buffer.subspan(done));
  return done;
}

std::unique_ptr<Stream> open_stream(const Path& path) {
  File file = File::open_to_read(real_files(), path);
  const std::int64_t size = file.size();
  auto plain = std::make_unique<FileStream>(std::move(file));
  // A TFRecord file starts with a length, which can look like anything.
  const std::string_view start = plain->peek(signature_bytes);
  const bool is_gzip = start.starts_with("\x1F\x8B");
  if (record_length(start) || (!is_gzip && !is_zlib(start))) return plain;
  return std::make_unique<InflatingStream>(std::move(plain), size, is_gzip);
}

}  // namespace troupe::detail
