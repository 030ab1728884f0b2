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

/// Like `troupe::read_logged_run`, but reads a stage's disk. A directory that does not exist gives
/// an empty run.
LoggedRun read_logged_run(const Disk& disk, const std::filesystem::path& directory);

/// Matches a run that has scalars under `tag`, if their series matches `series`.
testing::Matcher<const LoggedRun&> has_scalars(
    const std::string& tag, const testing::Matcher<const LoggedRun::Series<float>&>& series);

}  // namespace testkit
}  // namespace troupe
