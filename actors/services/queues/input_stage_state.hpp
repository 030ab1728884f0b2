#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <troupe/pipeline.hpp>
#include <troupe/supervisor.hpp>

namespace troupe::detail {

/// What the copies of an `InputStage` share. It may be used from any thread.
class InputStageState {
 public:
  InputStageState(const Parent& parent, std::string name, const Pipeline& pipeline);

  static InputStageState& of(const InputStage& stage) { return *stage.state_; }

  /// With no `pass`, a paused stage goes on, and any other starts the next pass.
  void start(std::optional<std::int64_t> pass);
  void pause();
  void stop(Reply<void>& reply);
  /// Ends the pass in progress, as if its input had ended. It does not wait.
  void end_pass() const { output().close(); }

  /// From its next start, the stage gives that rank's rows of each batch, which may be none. The
  /// ranks' rows, end to end, are the batch.
  void share(int rank, int ranks);
  /// The pipeline's steps and their settings.
  std::string describe() const;

  Queue output() const;
  std::shared_ptr<Endpoint> endpoint() const;

 private:
  struct Run {
    std::vector<Queue> queues;
    Supervisor steps;  // Is destroyed first, so that the steps stop before their queues.
    bool paused = false;
  };

  void set_paused(bool paused);
  Run launch_steps() const;

  Parent parent_;
  std::string name_;
  Pipeline pipeline_;
  Queue idle_;  // Refuses the pops that come while there is no run.
  mutable std::mutex mutex_;
  std::optional<Run> run_;
  std::int64_t pass_ = -1;
  int rank_ = 0;
  int ranks_ = 1;
};

}  // namespace troupe::detail
