#pragma once

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {

using Words = std::vector<std::string>;

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Exit run_troupe(const Words& arguments) {
  return Child(Words{TROUPE_PROGRAM} + arguments).finish();
}

/// The result of a command that must succeed.
inline nlohmann::json troupe_json(const Words& arguments) {
  const Exit exit = run_troupe(arguments + Words{"--json"});
  EXPECT_EQ(exit.status, 0) << exit.err;
  return nlohmann::json::parse(exit.out);
}

inline void expect_refusal(const Words& arguments, const std::string& cause) {
  const Exit exit = run_troupe(arguments);
  EXPECT_EQ(exit.status, 2) << exit.err;
  EXPECT_THAT(exit.err, testing::HasSubstr(cause));
  EXPECT_EQ(exit.out, "");
}

/// A fixture with 203 training and 50 test images of 8 by 8, whose class is their bright band.
class WithSmallData : public testing::Test {
 protected:
  WithSmallData() {
    write_split("train", 203);
    write_split("t10k", 50);
  }

  Words train(const std::string& logdir = "logs") const {
    return {"train", "--data", scratch / "data", "--logdir", scratch / logdir};
  }

  Scratch scratch;

 private:
  void write_split(const std::string& name, std::uint32_t rows) const {
    std::mt19937 random(rows);
    std::string images;
    std::string labels;
    for (std::uint32_t row = 0; row < rows; ++row) {
      labels += static_cast<char>(row % 4);
      for (std::uint32_t i = 0; i < 64; ++i)
        images += static_cast<char>((random() % 100) + (i / 16 == row % 4 ? 150 : 0));
    }
    scratch.write("data/" + name + "-images-idx3-ubyte", idx_file(0x08, {rows, 8, 8}, images));
    scratch.write("data/" + name + "-labels-idx1-ubyte", idx_file(0x08, {rows}, labels));
  }
};

}  // namespace troupe::test
