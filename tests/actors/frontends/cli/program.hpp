#pragma once

#include <gmock/gmock.h>

#include <chrono>
#include <nlohmann/json.hpp>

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

/// Times a command from outside, which bounds the times and rates that the command reports.
class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// A fixture with 203 training and 50 test images of 8 by 8, whose class is their bright band.
class WithSmallData : public testing::Test {
 protected:
  WithSmallData() { write_banded_images(scratch); }

  Words train(const std::string& logdir = "logs") const {
    return {"train", "--data", scratch / "data", "--logdir", scratch / logdir};
  }

  Scratch scratch;
};

}  // namespace troupe::test
