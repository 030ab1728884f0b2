#pragma once

#include <troupe/logged_run.hpp>

#include "io/files/file.hpp"

namespace troupe::detail {

/// Reads the event files of one directory in order. As in TensorBoard, a file ends at its first bad
/// record, and each start mark but the first drops the values from its step on.
LoggedRun read_logged_run(FileSystem& files, const Path& directory);

}  // namespace troupe::detail
