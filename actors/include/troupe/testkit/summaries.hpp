#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include <troupe/testkit/disk.hpp>

namespace troupe::testkit {

/// Steps and their values, in the order that they were logged.
template <class T>
using Series = std::vector<std::pair<std::int64_t, T>>;

/// Of the finite values.
struct Histogram {
  double min = 0;
  double max = 0;
  double count = 0;
  double sum = 0;
  double sum_of_squares = 0;
};

/// What one run's event files hold, by tag. What a later `mark_start` makes TensorBoard forget is
/// left out. A step that was logged twice is there twice.
struct Summaries {
  std::map<std::string, Series<float>> scalars;
  std::map<std::string, Series<Histogram>> histograms;
  std::map<std::string, Series<std::string>> texts;
  std::map<std::string, Series<std::string>> images;  ///< As PNG.
  /// Where each file that ends in a torn or damaged record does so.
  std::vector<std::string> damage;
};

/// A directory that does not exist holds nothing.
Summaries read_summaries(const Disk& disk, const std::filesystem::path& directory);
/// From the machine's own disk.
Summaries read_summaries(const std::filesystem::path& directory);

/// Matches summaries with a scalar of that tag whose series matches.
testing::Matcher<const Summaries&> has_scalars(
    const std::string& tag, const testing::Matcher<const Series<float>&>& series);

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest's name.
void PrintTo(const Summaries& summaries, std::ostream* out);

}  // namespace troupe::testkit
