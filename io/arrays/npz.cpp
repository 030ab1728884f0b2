#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <cerrno>
#include <system_error>

#include <troupe/npy.hpp>

#include "io/arrays/npy.hpp"
#include "io/files/file.hpp"

// The format: a zip archive with a member `<name>.npy` for each array.
namespace troupe {
namespace {

using namespace detail;

constexpr std::string_view member_suffix = ".npy";
constexpr std::string_view empty_archive = "PK\5\6";
constexpr std::size_t longest_transfer = 1U << 30U;  // minizip counts bytes in an int.
constexpr std::size_t longest_member_name = 65'535;
constexpr std::uint64_t best_deflation = 1032;

Tensor read_member(unzFile archive, std::int64_t size_bound) {
  if (unzOpenCurrentFile(archive) != UNZ_OK)
    fail(Errc::bad_format, "it is damaged, or is packed in another way than by deflate");
  const auto read = [&](std::span<std::byte> buffer) {
    std::size_t done = 0;
    for (int got = 1; got > 0 && done < buffer.size(); done += got) {
      got = unzReadCurrentFile(archive, &buffer[done],
                               std::min(buffer.size() - done, longest_transfer));
      if (got < 0) fail(Errc::bad_format, "it cannot be unpacked");
    }
    return done;
  };
  Tensor tensor = parse_npy(read, size_bound);
  if (unzCloseCurrentFile(archive) != UNZ_OK)
    fail(Errc::bad_format, "it does not match its checksum");
  return tensor;
}

bool add_member(zipFile archive, const std::string& name, const Tensor& tensor) {
  constexpr int is_utf8_flag = 1 << 11;
  const std::string header = npy_header(tensor.type());
  zip_fileinfo info{};
  info.tmz_date = {.tm_mday = 1, .tm_year = 1980};  // Equal arrays give equal files.
  if (zipOpenNewFileInZip4_64(archive, name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr, 0, 0,
                              0, -MAX_WBITS, DEF_MEM_LEVEL, Z_DEFAULT_STRATEGY, nullptr, 0, 0,
                              is_utf8_flag, 1) != ZIP_OK) {
    return false;
  }
  for (Bytes rest : {bytes_of(header), tensor.bytes()}) {
    while (!rest.empty()) {
      const std::size_t count = std::min(rest.size(), longest_transfer);
      if (zipWriteInFileInZip(archive, rest.data(), count) != ZIP_OK) return false;
      rest = rest.subspan(count);
    }
  }
  return zipCloseFileInZip(archive) == ZIP_OK;
}

}  // namespace

NamedTensors read_npz(const std::filesystem::path& path) {
  File file = File::open_to_read(real_files(), path);
  auto packed_left = static_cast<std::uint64_t>(file.size());
  std::string start(empty_archive.size(), '\0');
  file.read(std::as_writable_bytes(std::span(start)));
  if (start == empty_archive) return {};  // minizip cannot open one.
  std::uint64_t unpacked_left = largest_array_bytes;
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen64(path.c_str()), unzClose);
  unz_global_info64 whole{};
  if (!archive || unzGetGlobalInfo64(archive.get(), &whole) != UNZ_OK)
    bad_file(path, "it is cut short, or is not a .npz file: it has no zip directory");

  NamedTensors tensors;
  std::string buffer(longest_member_name + 1, '\0');
  for (std::uint64_t i = 0; i < whole.number_entry; ++i) {
    unz_file_info64 info{};
    if ((i > 0 && unzGoToNextFile(archive.get()) != UNZ_OK) ||
        unzGetCurrentFileInfo64(archive.get(), &info, buffer.data(), buffer.size(), nullptr, 0,
                                nullptr, 0) != UNZ_OK ||
        info.compressed_size > packed_left) {  // Members that overlap would multiply the file.
      bad_file(path, "its zip directory is damaged");
    }
    packed_left -= info.compressed_size;
    std::string name = buffer.substr(0, info.size_filename);
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;  // Left by zip programs.
    const std::uint64_t size =
        std::min<std::uint64_t>(info.uncompressed_size, info.compressed_size * best_deflation);
    if (size > unpacked_left) bad_file(path, "it unpacks to more than the limit of 16 GiB");
    unpacked_left -= size;
    Tensor tensor = naming_file(path / name.substr(name.starts_with('/') ? 1 : 0), [&] {
      return read_member(archive.get(), static_cast<std::int64_t>(size));
    });
    if (name.ends_with(member_suffix)) name.resize(name.size() - member_suffix.size());
    if (!tensors.emplace(name, std::move(tensor)).second)
      bad_file(path, "\"{}\" is there twice", name);
  }
  return tensors;
}

void write_npz(const std::filesystem::path& path, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (!tensor || name.size() + member_suffix.size() > longest_member_name ||
        name.find('\0') != std::string::npos) {
      fail(Errc::invalid_argument, "\"{:.80}\" is null, or its name does not fit in a zip", name);
    }
  }
  replace_file(real_files(), path, [&](const File& file) {
    zipFile archive = zipOpen64(file.path().c_str(), APPEND_STATUS_CREATE);
    bool is_whole = archive != nullptr;
    for (const auto& [name, tensor] : tensors)
      is_whole = is_whole && add_member(archive, name + std::string(member_suffix), tensor);
    if (archive != nullptr && zipClose(archive, nullptr) != ZIP_OK) is_whole = false;
    if (!is_whole)
      fail(Errc::io, "cannot write {}: {}", path.string(), std::generic_category().message(errno));
  });
}

}  // namespace troupe
