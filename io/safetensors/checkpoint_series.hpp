#pragma once

#include <optional>
#include <vector>

#include <troupe/checkpoint.hpp>

#include "io/files/file.hpp"

// A directory of checkpoints, named `step-N.safetensors`.
namespace troupe::detail {

void write_checkpoint(FileSystem& files, const Path& path, const Checkpoint& checkpoint);
Checkpoint read_checkpoint(FileSystem& files, const Path& path);

/// Writes `checkpoint`. Of troupe's own checkpoints up to that step, it then keeps the newest
/// `keep`. Throws `Errc::already_exists` if a later step has a sound checkpoint, or another
/// program's file has the name. Damaged files of later steps are left alone, and do not count as
/// kept.
void save_to_series(FileSystem& files, const Path& directory, const Checkpoint& checkpoint,
                    int keep);

/// The newest checkpoint that is not damaged, with the errors of newer ones added to `skipped`.
/// Throws if there are checkpoints and all are damaged.
std::optional<Checkpoint> load_from_series(FileSystem& files, const Path& directory,
                                           std::vector<Error>& skipped);

}  // namespace troupe::detail
