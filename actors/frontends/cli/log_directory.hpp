#pragma once

#include <filesystem>
#include <optional>

#include <troupe/checkpoint_directory.hpp>
#include <troupe/cluster.hpp>
#include <troupe/log_directory_lock.hpp>
#include <troupe/session.hpp>
#include <troupe/signature.hpp>

namespace troupe::cli {

/// The `--logdir` of a command that trains, locked against other jobs. It is on the disk of rank 0,
/// and the other ranks' `--logdir` is ignored.
class LogDirectory {
 public:
  /// A collective: whether `chosen` has a folder of checkpoints. It creates nothing.
  static bool has_been_used(const Cluster& cluster, const std::filesystem::path& chosen);

  /// A collective that creates `chosen` if need be, locks it, and reads its newest checkpoint. With
  /// no `chosen`, it makes a new folder under runs/ that is named after `command`. Throws
  /// `UsageError` if the directory cannot be written, is in use, has only damaged checkpoints, or
  /// has a `model.onnx` that the job may not replace.
  LogDirectory(const Runtime& runtime, const Cluster& cluster, const std::filesystem::path& chosen,
               const char* command);

  const std::filesystem::path& path() const { return path_; }
  /// The metadata of the newest checkpoint, if there is one. Every rank has it.
  const std::optional<Metadata>& saved_metadata() const { return saved_metadata_; }
  /// That checkpoint on rank 0, and otherwise null.
  const Checkpoint* checkpoint() const {
    return latest_.checkpoint ? &*latest_.checkpoint : nullptr;
  }
  /// For the job's `resume_from`. Only rank 0 has the checkpoint, which the job sends to the
  /// others.
  LatestCheckpoint take_checkpoint() { return std::move(latest_); }

  /// On rank 0, writes `model.onnx` with the weights that `session` has now.
  void export_model(const Graph& graph, const Session& session, const Signature& signature,
                    const Metadata& metadata = {}) const;

 private:
  bool is_first_rank_;
  std::filesystem::path path_;
  LogDirectoryLock lock_;
  LatestCheckpoint latest_;
  std::optional<Metadata> saved_metadata_;
};

}  // namespace troupe::cli
