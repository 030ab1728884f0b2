#include "io/files/zip.hpp"

#include <minizip/unzip.h>

#include <algorithm>

#include "io/files/formats.hpp"

namespace troupe::detail {
namespace {

constexpr std::uint64_t most_zip_members = 100'000;

using ZipHandle = std::unique_ptr<void, int (*)(unzFile)>;

ZipHandle open_zip(const Path& path) {
  ZipHandle archive(unzOpen64(path.c_str()), unzClose);
  if (!archive) bad_file(path, "it is cut short, or is not a .npz file: it has no zip directory");
  return archive;
}

struct MemberPlace {
  Path archive;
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
        archive_(open_zip(place.archive)),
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

}  // namespace

std::vector<ZipMember> list_zip(const Path& path) {
  const std::unique_ptr<Stream> input = open_stream(path);
  const std::string_view start = input->peek(signature_bytes);
  refuse_other_format(path, start, FileFormat::npz);
  if (detect_format(start) != FileFormat::npz) bad_file(path, "it is not a .npz file");
  // minizip must seek, which a gzip stream cannot.
  if (input->is_packed()) {
    fail(Errc::unsupported,
         "{}: it is a .npz or zip file that was packed again with gzip or zlib, which is "
         "unsupported. Undo that first, as with gunzip",
         path.string());
  }
  if (start.starts_with("PK\5\6")) return {};  // minizip cannot open an empty archive.
  const std::int64_t file_size = File::open_to_read(real_files(), path).size();
  MemberPlace place{path};
  const ZipHandle archive = open_zip(path);
  unz_global_info64 whole{};
  unzGetGlobalInfo64(archive.get(), &whole);
  if (whole.number_entry > most_zip_members)
    bad_file(path, "it has more than the limit of 100,000 members");

  std::vector<ZipMember> members;
  std::vector<std::string> names;
  std::uint64_t packed_left = file_size;  // Members that overlap would unpack the same bytes again.
  std::int64_t unpacked = 0;
  std::string name(1U << 16U, '\0');
  for (std::uint64_t i = 0; i < whole.number_entry; ++i) {
    if ((i > 0 && unzGoToNextFile(archive.get()) != UNZ_OK) ||
        unzGetCurrentFileInfo64(archive.get(), &place.info, name.data(), name.size(), nullptr, 0,
                                nullptr, 0) != UNZ_OK ||
        unzGetFilePos64(archive.get(), &place.position) != UNZ_OK ||
        place.info.compressed_size > packed_left) {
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
