#include "actors/jobs/rl/best_checkpoint.hpp"

#include "actors/core/supervision/worker.hpp"
#include "actors/jobs/rl/agent_format.hpp"
#include "engine/tensor/fail.hpp"
#include "io/safetensors/checkpoint_series.hpp"

namespace troupe::detail {

Task<std::optional<double>> BestCheckpoint::read(Worker self) const {
  const auto read_file = [host = WorkerActor::of(self).host(),
                          path = path_]() -> std::optional<double> {
    std::string reason = "it records no evaluation";
    try {
      const NamedTensors tensors = read_checkpoint(host->scheduler->files(), path).tensors;
      if (const auto found = tensors.find(eval_return_name); found != tensors.end())
        return found->second.item<double>();
    } catch (const Error& error) {
      if (error.code() == Errc::not_found) return std::nullopt;
      if (error.code() != Errc::bad_format) throw;
      reason = error.message();
    }
    fail(Errc::already_exists, "{} would be replaced, and is not an agent's best checkpoint: {}",
         path.string(), reason);
  };
  co_return co_await self.async_run_blocking(read_file);
}

Task<> BestCheckpoint::write(Worker self, Checkpoint checkpoint, double mean_return) const {
  checkpoint.tensors[eval_return_name] = scalar(mean_return);
  // The write holds the file lock itself, since it may outlast a run that is cancelled.
  auto write_file = [host = WorkerActor::of(self).host(), path = path_,
                     checkpoint = std::move(checkpoint), held = lock_.share_file_lock()]() mutable {
    const std::shared_ptr<void> until_written = std::move(held);
    write_checkpoint(host->scheduler->files(), path, checkpoint);
  };
  co_await self.async_run_blocking(std::move(write_file));
}

}  // namespace troupe::detail
