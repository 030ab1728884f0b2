#include <minizip/zip.h>

#include <cerrno>
#include <system_error>

#include <troupe/npy.hpp>

#include "io/arrays/array_file.hpp"
#include "io/files/zip.hpp"

// The format: a zip archive with a member `<name>.npy` for each array.
namespace troupe {
namespace {

using namespace detail;

constexpr std::string_view member_suffix = ".npy";
constexpr std::size_t longest_transfer = 1U << 30U;  // minizip counts bytes in an int.
constexpr std::size_t longest_member_name = 65'535;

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
  NamedTensors tensors;
  const std::vector<ZipMember> members = list_zip(path);
  std::int64_t unpacked = 0;
  for (const ZipMember& member : members) unpacked += member.size;
  if (unpacked > largest_array_bytes) bad_file(path, "it unpacks to more than the limit of 16 GiB");
  for (const ZipMember& member : members) {
    std::string name = member.name;
    if (name.ends_with(member_suffix)) name.resize(name.size() - member_suffix.size());
    if (!tensors.emplace(name, read_array(*member.open(), read_npy_header)).second)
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
    // `add_member` throws for a type that NumPy lacks.
    const auto close = [](zipFile open) { return zipClose(open, nullptr); };
    std::unique_ptr<std::remove_pointer_t<zipFile>, decltype(close)> archive(
        zipOpen64(file.path().c_str(), APPEND_STATUS_CREATE));
    bool is_whole = archive != nullptr;
    for (const auto& [name, tensor] : tensors)
      is_whole = is_whole && add_member(archive.get(), name + std::string(member_suffix), tensor);
    if (archive != nullptr && close(archive.release()) != ZIP_OK) is_whole = false;
    if (!is_whole)
      fail(Errc::io, "cannot write {}: {}", path.string(), std::generic_category().message(errno));
  });
}

}  // namespace troupe
