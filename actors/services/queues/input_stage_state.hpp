#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <troupe/pipeline.hpp>
#include <troupe/supervisor.hpp>

namespace troupe::detail {

/// The state that the copies of an `InputStage` share. It may be used from any thread.
///
/// Each start from the beginning creates a new `Run`: a supervisor with one worker and one output
/// queue for each step of the pipeline. Stopping the stage destroys the run.
class InputStageState {
 public:
  InputStageState(const Parent& parent, std::string name, const Pipeline& pipeline);

  static InputStageState& of(const InputStage& stage) { return *stage.state_; }

  /// Starts from the beginning with `pass`. If there is no `pass`, a paused stage resumes, and any
  /// other stage starts the next pass.
  void start(std::optional<std::int64_t> pass);
  void pause();
  void stop(Reply<void>& reply);
  /// Closes the stage's output, so that the consumer sees the end of its input. It does not wait.
  void end_pass() const { output().close(); }

  /// From the next start on, the stage gives only the rows of each batch that belong to `rank`,
  /// which may be no rows. Concatenating the rows of all `ranks` gives the whole batch.
  void share(int rank, int ranks);
  /// The pipeline's steps and their settings, such as `source(f32[100, 4]).batch(10)`.
  std::string describe() const;

  Queue output() const;
  std::shared_ptr<Endpoint> endpoint() const;

 private:
  struct Run {
    std::vector<Queue> queues;
    // Declared after the queues, so that the steps stop before their queues are destroyed.
    Supervisor steps;
    bool paused = false;
  };

  void set_paused(bool paused);
  Run launch_steps() const;

  Parent parent_;
  std::string name_;
  Pipeline pipeline_;
  Queue idle_;  // A closed queue, which fails the pops that come while there is no run.
  mutable std::mutex mutex_;
  std::optional<Run> run_;
  std::int64_t pass_ = -1;
  int rank_ = 0;
  int ranks_ = 1;
};

}  // namespace troupe::detail
