#pragma once

#include <troupe/checkpoint.hpp>

#include "actors/jobs/training/job_lock.hpp"

namespace troupe::detail {

/// The file `best.safetensors` of an agent's log directory.
class BestCheckpoint {
 public:
  /// `lock` must outlive this object.
  BestCheckpoint(const std::filesystem::path& logdir, const JobLock& lock)
      : path_(logdir / "best.safetensors"), lock_(lock) {}

  const std::filesystem::path& path() const { return path_; }
  /// The mean return that the file records, or nothing if there is no file. Throws if the file is
  /// not an agent's best checkpoint, so that a user's own file is never replaced.
  Task<std::optional<double>> read(Worker self) const;
  Task<> write(Worker self, Checkpoint checkpoint, double mean_return) const;

 private:
  std::filesystem::path path_;
  const JobLock& lock_;
};

}  // namespace troupe::detail
