#include <gtest/gtest.h>
#include <sys/stat.h>

#include <troupe/idx.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

using namespace std::string_view_literals;

class Idx : public testing::Test {
 protected:
  Tensor read(std::string_view bytes) const { return read_idx(scratch.write("data", bytes)); }

  Scratch scratch;
  std::string file = idx_file(0x08, {2, 3}, "\1\2\3\4\5\xFF");
  Tensor contents = tensor<std::uint8_t>({1, 2, 3, 4, 5, 255}, {2, 3});
};

TEST_F(Idx, IsKnownAsGzipByItsContent) {
  EXPECT_TRUE(is_same(read(file), contents));
  EXPECT_TRUE(is_same(read(gzipped(file)), contents));
  EXPECT_TRUE(is_same(read_idx(scratch.write("unpacked.gz", file)), contents));
  EXPECT_TRUE(is_same(read(gzipped(file.substr(0, 5)) + gzipped(file.substr(5))), contents));
}

TEST_F(Idx, ReadsEveryElementTypeAsBigEndian) {
  EXPECT_TRUE(is_same(read(idx_file(0x09, {1}, "\xFE")), tensor<std::int8_t>({-2})));
  EXPECT_TRUE(is_same(read(idx_file(0x0B, {1}, "\xFE\xFF")), tensor<std::int16_t>({-257})));
  EXPECT_TRUE(is_same(read(idx_file(0x0C, {1}, "\0\1\0\2"sv)), tensor({65538})));
  EXPECT_TRUE(is_same(read(idx_file(0x0D, {1}, "\x3F\xC0\0\0"sv)), tensor({1.5F})));
  EXPECT_TRUE(is_same(read(idx_file(0x0E, {}, "\xC0\x04\0\0\0\0\0\0"sv)), scalar(-2.5)));
  EXPECT_EQ(read(idx_file(0x08, {0, 28}, "")).shape(), Shape({0, 28}));
}

TEST_F(Idx, AFileCutAnywhereIsRefusedByName) {
  for (const std::string& whole : {file, gzipped(file)}) {
    for (std::size_t size = 0; size < whole.size(); ++size) {
      EXPECT_FAILS(Errc::bad_format, (scratch / "data").string(), read(whole.substr(0, size)))
          << size;
    }
  }
}

TEST_F(Idx, DamageIsNamed) {
  std::string wrong_checksum = gzipped(file);
  wrong_checksum[wrong_checksum.size() - 6] ^= 1;
  EXPECT_FAILS(Errc::bad_format, "gzip data is damaged", read(wrong_checksum));
  EXPECT_FAILS(Errc::bad_format, "more data", read(file + "x"));
  EXPECT_FAILS(Errc::bad_format, "not an IDX file", read("<!DOCTYPE html>"));
  EXPECT_FAILS(Errc::bad_format, "no element type", read(idx_file(0x0A, {1}, "x")));
  EXPECT_FAILS(Errc::unsupported, "9 dimensions", read(idx_file(0x08, std::vector(9, 1U), "x")));
}

TEST_F(Idx, AHeaderIsNotTrustedForAnAllocation) {
  EXPECT_FAILS(Errc::bad_format, "16 GiB", read(idx_file(0x08, {~0U, 1000}, "x")));
  EXPECT_FAILS(Errc::bad_format, "data: ", read(idx_file(0x08, {~0U, ~0U, ~0U}, "x")));
  EXPECT_FAILS(Errc::bad_format, "too small", read(idx_file(0x08, {~0U}, "x")));
  EXPECT_FAILS(Errc::bad_format, "too small", read(gzipped(idx_file(0x08, {~0U}, "x"))));
}

TEST_F(Idx, OnlyARegularFileIsRead) {
  ASSERT_EQ(::mkfifo((scratch / "pipe").c_str(), 0600), 0);
  EXPECT_FAILS(Errc::io, "not a regular file", read_idx(scratch / "pipe"));
  EXPECT_FAILS(Errc::io, "not a regular file", read_idx(scratch.path()));
  EXPECT_FAILS(Errc::not_found, "absent", read_idx(scratch / "absent"));
}

}  // namespace
}  // namespace troupe::test
