#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <ostream>
#include <string>

#include <troupe/logged_run.hpp>
#include <troupe/testkit/disk.hpp>

namespace troupe {

// NOLINTNEXTLINE(readability-identifier-naming): GoogleTest's name.
void PrintTo(const LoggedRun& summaries, std::ostream* out);

namespace testkit {

using Summaries = LoggedRun;
template <class T>
using Series = LoggedRun::Series<T>;

/// A directory that does not exist holds nothing.
Summaries read_summaries(const Disk& disk, const std::filesystem::path& directory);
/// From the machine's own disk.
Summaries read_summaries(const std::filesystem::path& directory);

/// Matches summaries with a scalar of that tag whose series matches.
testing::Matcher<const Summaries&> has_scalars(
    const std::string& tag, const testing::Matcher<const Series<float>&>& series);

}  // namespace testkit
}  // namespace troupe
