#include "actors/frontends/server/compression.hpp"

#include <gmock/gmock.h>

#include <random>

#include "actors/frontends/server/refusal.hpp"
#include "tests/actors/frontends/server/complete.hpp"

namespace troupe::test {
namespace {

using server::Coding;

std::string decompressed(std::string_view bytes, std::size_t* turns = nullptr) {
  return complete(server::decompress(bytes, [](std::size_t) {}), turns);
}

TEST(HttpCompression, GivesBackBodiesOfEverySize) {
  std::mt19937 random(1);
  for (const std::size_t size : {0, 1, 511, 512, 513, 32'768, 32'769, 65'536, 300'000}) {
    for (const unsigned symbols : {1, 256}) {
      std::string text(size, 0);
      for (char& c : text) c = static_cast<char>(random() % symbols);
      const std::string gzip = complete(server::compress(text, Coding::gzip));
      const std::string deflate = complete(server::compress(text, Coding::deflate));
      EXPECT_EQ(gzip.substr(0, 2), "\x1f\x8b");
      EXPECT_EQ(deflate[0] & 15, 8);  // HTTP's "deflate" has zlib's header.
      EXPECT_TRUE(decompressed(gzip + gzip) == text + text) << size;
      EXPECT_TRUE(decompressed(deflate) == text) << size;
    }
  }
}

TEST(HttpCompression, WorksInTurnsAndStopsAtTheLimit) {
  std::size_t turns = 0;
  const std::string packed =
      complete(server::compress(std::string(8 << 20, '0'), Coding::gzip), &turns);
  EXPECT_GT(turns, 100);
  decompressed(packed, &turns);
  EXPECT_GT(turns, 100);
  std::size_t largest = 0;
  const auto check_size = [&](std::size_t size) {
    largest = size;
    if (size > 1000) throw std::length_error("too large");
  };
  EXPECT_THROW(complete(server::decompress(packed, check_size)), std::length_error);
  EXPECT_LE(largest, 1 << 16);
}

TEST(HttpCompression, RefusesEveryTruncationAndAWrongChecksum) {
  std::string packed = complete(server::compress("some text", Coding::gzip));
  for (std::size_t size = 0; size < packed.size(); ++size)
    EXPECT_THROW(decompressed(packed.substr(0, size)), server::Refusal) << size;
  EXPECT_THROW(decompressed(packed + "more"), server::Refusal);
  ++packed[packed.size() - 5];
  EXPECT_THROW(decompressed(packed), server::Refusal);
}

TEST(HttpCompression, ChoosesTheCodingThatTheClientWeighsHighest) {
  for (const auto& [field, coding] :
       std::vector<std::pair<std::string, Coding>>{{"", Coding::identity},
                                                   {"br, zstd", Coding::identity},
                                                   {"deflate, GZIP, br", Coding::gzip},
                                                   {"gzip;q=0.5, deflate", Coding::deflate},
                                                   {"gzip; q=0", Coding::identity},
                                                   {"gzip;q=0.5, identity", Coding::identity},
                                                   {"*", Coding::gzip},
                                                   {"gzip;q=0, *;q=0.1", Coding::deflate}})
    EXPECT_EQ(server::accepted_coding(field), coding) << field;
}

}  // namespace
}  // namespace troupe::test
