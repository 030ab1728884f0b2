#include "io/files/zip.hpp"

#include <minizip/unzip.h>

#include <algorithm>

#include "io/files/formats.hpp"

namespace troupe::detail {
namespace {

constexpr std::string_view empty_zip = "PK\5\6";
constexpr std::uint64_t most_zip_members = 100'000;

/// An archive, open for reading. Where `unpacked` is not null, it stands for the file.
class ZipHandle {
 public:
  ZipHandle(const Path& path, std::shared_ptr<const Spool> unpacked)
      : unpacked_(std::move(unpacked)) {
    zlib_filefunc64_def calls = spool_calls();
    handle_ = unzOpen2_64(path.c_str(), unpacked_ ? &calls : nullptr);
    if (handle_ == nullptr)
      bad_file(path, "it is cut short, or is not a .npz file: it has no zip directory");
  }
  ZipHandle(const ZipHandle&) = delete;
  ZipHandle& operator=(const ZipHandle&) = delete;
  ~ZipHandle() { unzClose(handle_); }

  unzFile get() const { return handle_; }

 private:
  zlib_filefunc64_def spool_calls() {
    const auto nothing = [](void*, void*) { return 0; };
    return {.zopen64_file = [](void* self, const void*, int) { return self; },
            .zread_file = [](void* self, void*, void* buffer, uLong size) -> uLong {
              return static_cast<ZipHandle*>(self)->read({static_cast<std::byte*>(buffer), size});
            },
            .ztell64_file = [](void* self, void*) -> ZPOS64_T {
              return static_cast<ZipHandle*>(self)->position_;
            },
            .zseek64_file = [](void* self, void*, ZPOS64_T offset, int origin) -> long {
              return static_cast<ZipHandle*>(self)->seek(offset, origin) ? 0 : -1;
            },
            .zclose_file = nothing,
            .zerror_file = nothing,
            .opaque = this};
  }

  std::size_t read(std::span<std::byte> buffer) noexcept {
    buffer = buffer.first(std::min(std::ssize(buffer), unpacked_->size() - position_));
    try {
      unpacked_->read(position_, buffer);
    } catch (...) {  // It cannot pass through C.
      return 0;
    }
    position_ += std::ssize(buffer);
    return buffer.size();
  }

  bool seek(std::uint64_t offset, int origin) {
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += position_;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += unpacked_->size();
    if (std::cmp_greater(offset, unpacked_->size())) return false;
    position_ = static_cast<std::int64_t>(offset);
    return true;
  }

  std::shared_ptr<const Spool> unpacked_;
  std::int64_t position_ = 0;
  unzFile handle_ = nullptr;
};

struct MemberPlace {
  Path archive;
  std::shared_ptr<const Spool> unpacked;
  std::string name;
  unz64_file_pos position;
  unz_file_info64 info;
};

/// By the numbers in section 4.4.5 of PKWARE's APPNOTE.TXT.
std::string packing_name(uLong method) {
  switch (method) {
    case 9: return "Deflate64";
    case 12: return "bzip2";
    case 14: return "LZMA";
    case 93: return "zstd";
    case 95: return "xz";
    case 98: return "PPMd";
    default: return fmt::format("zip's method {}", method);
  }
}

class MemberStream final : public Stream {
 public:
  explicit MemberStream(const MemberPlace& place)
      : Stream(place.archive.string() + '/' + place.name,
               static_cast<std::int64_t>(place.info.compressed_size),
               place.info.compression_method != 0),
        archive_(place.archive, place.unpacked),
        left_(place.info.uncompressed_size) {
    constexpr uLong is_encrypted = 1;
    if ((place.info.flag & is_encrypted) != 0) {
      fail(Errc::unsupported, "{}: it is encrypted, which is unsupported. Unpack it first",
           path().string());
    }
    if (is_packed() && place.info.compression_method != Z_DEFLATED) {
      fail(Errc::unsupported, "{}: it is packed by {}, which is unsupported. Unpack it first",
           path().string(), packing_name(place.info.compression_method));
    }
    if (unzGoToFilePos64(archive_.get(), &place.position) != UNZ_OK ||
        unzOpenCurrentFile(archive_.get()) != UNZ_OK) {
      bad_file(path(), "its zip header is damaged");
    }
  }

 private:
  std::size_t produce(std::span<std::byte> buffer) override {
    if (is_finished_) return 0;
    constexpr std::size_t longest = 1U << 30U;  // minizip counts bytes in an int.
    const int got =
        unzReadCurrentFile(archive_.get(), buffer.data(), std::min(buffer.size(), longest));
    // minizip looks at the checksum only if the member was as long as its entry says.
    if (got < 0 || (got == 0 && left_ > 0)) bad_file(path(), "it cannot be unpacked");
    left_ -= got;
    is_finished_ = left_ == 0;
    if (is_finished_ && unzCloseCurrentFile(archive_.get()) != UNZ_OK)
      bad_file(path(), "it does not match its checksum");
    return got;
  }

  ZipHandle archive_;
  std::uint64_t left_;
  bool is_finished_ = false;
};

std::shared_ptr<const Spool> spool_of(Stream& input, const SpoolOptions& options) {
  auto spool = std::make_shared<Spool>(options);
  for (std::string_view part; !(part = input.peek(1)).empty(); input.skip(part.size()))
    spool->append(bytes_of(part));
  return spool;
}

}  // namespace

bool is_zip(std::string_view start) {
  return start.starts_with("PK\3\4") || start.starts_with(empty_zip);
}

std::vector<ZipMember> list_zip(const Path& path, const SpoolOptions& spool) {
  const std::unique_ptr<Stream> input = open_stream(path);
  if (!is_zip(input->peek(empty_zip.size()))) {
    refuse_other_kind(path, input->peek(signature_bytes), file_kind::zip);
    bad_file(path, "it is not a .npz file");
  }
  if (input->peek(empty_zip.size()).starts_with(empty_zip)) return {};  // minizip cannot open one.
  const std::int64_t file_size = File::open_to_read(real_files(), path).size();
  MemberPlace place{path, input->is_packed() ? spool_of(*input, spool) : nullptr};
  const ZipHandle archive(path, place.unpacked);
  unz_global_info64 whole{};
  unzGetGlobalInfo64(archive.get(), &whole);
  if (whole.number_entry > most_zip_members)
    bad_file(path, "it has more than the limit of 100,000 members");

  std::vector<ZipMember> members;
  std::vector<std::string> names;
  std::uint64_t packed_left = place.unpacked ? place.unpacked->size() : file_size;
  std::int64_t unpacked = 0;
  std::string name(1U << 16U, '\0');
  for (std::uint64_t i = 0; i < whole.number_entry; ++i) {
    if ((i > 0 && unzGoToNextFile(archive.get()) != UNZ_OK) ||
        unzGetCurrentFileInfo64(archive.get(), &place.info, name.data(), name.size(), nullptr, 0,
                                nullptr, 0) != UNZ_OK ||
        unzGetFilePos64(archive.get(), &place.position) != UNZ_OK ||
        place.info.compressed_size >
            packed_left) {  // Members that overlap would multiply the file.
      bad_file(path, "its zip directory is damaged");
    }
    packed_left -= place.info.compressed_size;
    const auto size = static_cast<std::int64_t>(
        std::min<std::uint64_t>(place.info.uncompressed_size, 1ULL << 62U));
    check_expansion(path, file_size, unpacked += size);
    place.name = name.substr(0, place.info.size_filename);
    if (place.name.ends_with('/') || place.name.starts_with("__MACOSX/")) continue;
    names.push_back(place.name);
    members.push_back(
        {place.name, size, [place] { return std::make_unique<MemberStream>(place); }});
  }
  refuse_zipped_document(path, names);
  return members;
}

}  // namespace troupe::detail
