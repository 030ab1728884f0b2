#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include <troupe/checkpoint.hpp>
#include <troupe/parent.hpp>

namespace troupe {

struct CheckpointDirectoryOptions {
  int keep = 3;  ///< How many of the newest checkpoints stay. At least 1.
  std::string name = "checkpoints";
};

struct LatestCheckpoint {
  std::optional<Checkpoint> checkpoint;  ///< Nothing, if the directory has none.
  std::vector<Error> skipped;            ///< Why each newer file could not be used.
};

/// A directory of `step-N.safetensors` files, read and written on the runtime's file thread, one
/// at a time. Copies refer to the same directory and may be used from any thread.
///
/// In a `Cluster` it is on the disk of rank 0. Ranks that save to one path share one copy, which is
/// that of the lowest of them. So give each rank a path of its own for state of its own.
class CheckpointDirectory {
 public:
  CheckpointDirectory(const Parent& parent, std::filesystem::path directory,
                      const CheckpointDirectoryOptions& options = {});

  /// Completes when the checkpoint is on the disk. Only then are older ones removed, and only
  /// those that troupe wrote. Fails with `Errc::already_exists` if a later step is there, which
  /// `load_latest` would give in its place, or if another program's file has its name.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_save(Checkpoint checkpoint, Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "save",
        [self = *this, checkpoint = std::move(checkpoint)](auto& reply) mutable {
          self.start_save(std::move(checkpoint), reply);
        },
        std::forward<Token>(token));
  }
  void save(Checkpoint checkpoint) const;

  /// The newest checkpoint that is not damaged. Fails if there are some and all are.
  template <CompletionFor<LatestCheckpoint> Token = DefaultToken>
  auto async_load_latest(Token&& token = {}) const {
    return detail::initiate<LatestCheckpoint>(
        actor_, "load_latest", [self = *this](auto& reply) { self.start_load(reply); },
        std::forward<Token>(token));
  }
  LatestCheckpoint load_latest() const;

 private:
  void start_save(Checkpoint checkpoint, detail::Reply<void>& reply) const;
  void start_load(detail::Reply<LatestCheckpoint>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe
