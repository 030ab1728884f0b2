#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::test {

/// A new temporary directory. The destructor removes it with its contents.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  /// Writes a file and the directories above it, and returns its path.
  std::filesystem::path write(std::string_view name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

/// A file of tests/data, or of the folder that `TROUPE_TEST_DATA` names.
std::filesystem::path data_file(std::string_view name);
std::string read_file(const std::filesystem::path& path);
/// The names of the entries of `directory`, sorted as text.
std::vector<std::string> names_in(const std::filesystem::path& directory);

std::string gzipped(std::string_view bytes);
std::string zlib_packed(std::string_view bytes);
/// The bytes of a TFRecord file that holds `records`.
std::string tfrecord_file(const std::vector<std::string>& records);
/// The TFRecord `file` with each checksum corrected. A record whose length runs past the end of the
/// file ends there.
std::string with_mended_records(std::string_view file);
std::string idx_file(std::uint8_t type_code, const std::vector<std::uint32_t>& dims,
                     std::string_view elements);
/// Writes IDX files to the folder "data", with 203 training images and 50 test images of 8 by 8.
/// Each image has one of four bands lit, and that band is its class.
void write_banded_images(const Scratch& scratch);

}  // namespace troupe::test
