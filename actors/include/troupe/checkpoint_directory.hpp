#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include <troupe/checkpoint.hpp>
#include <troupe/parent.hpp>

namespace troupe {

struct CheckpointDirectoryOptions {
  int keep = 3;  ///< How many of the newest checkpoints are kept. At least 1.
  std::string name = "checkpoints";
};

struct LatestCheckpoint {
  std::optional<Checkpoint> checkpoint{};  ///< Empty if the directory has no checkpoint.
  std::vector<Error> skipped{};            ///< Why each newer file could not be used.
};

/// A directory of `step-N.safetensors` files, which are read and written one at a time on the
/// runtime's file thread. Copies refer to the same directory and may be used from any thread.
///
/// In a `Cluster`, the directory is on the disk of rank 0. Ranks that save to the same path are
/// taken to have the same state, and only the lowest of those ranks has its checkpoints kept. If
/// the ranks have different state, give each rank its own path.
class CheckpointDirectory {
 public:
  CheckpointDirectory(const Parent& parent, std::filesystem::path directory,
                      const CheckpointDirectoryOptions& options = {});

  /// Completes when the checkpoint is on the disk. Older checkpoints are removed only after that,
  /// and only if troupe wrote them.
  ///
  /// Fails with `Errc::already_exists` if the directory has a checkpoint of a later step, because
  /// `load_latest` would return that one instead. It also fails with that code if a file that
  /// another program wrote has the checkpoint's name.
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

  /// Loads the newest checkpoint that is not damaged. Fails if the directory has checkpoints and
  /// all of them are damaged.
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
