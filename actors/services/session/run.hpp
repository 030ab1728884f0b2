#pragma once

#include <span>
#include <vector>

#include "actors/services/session/plan_cache.hpp"

namespace troupe::detail {

class SessionActor;

/// The reply to a run. Exactly one of the two is set, depending on whether the caller asked for one
/// tensor or for a vector of them.
struct RunReply {
  Reply<Tensor> one;
  Reply<std::vector<Tensor>> all;
  /// Ends the run as soon as its plan is compiled, with no tensors.
  bool only_compiles = false;

  struct Results {
    Tensor one;
    std::vector<Tensor> all;
  };

  RequestId id() const { return one ? one.id() : all.id(); }
  bool caller_waits() const { return one.caller_waits() || all.caller_waits(); }
  void fail(const std::exception_ptr& error) {
    one.fail(error);
    all.fail(error);
  }
  /// Takes the results from the execution of a run with `count` fetches.
  Results fetch(Execution& execution, std::size_t count) const {
    Results results;
    if (one) results.one = execution.fetch(0);
    if (all) results.all.resize(count);
    for (std::size_t i = 0; i < results.all.size(); ++i) results.all[i] = execution.fetch(i);
    return results;
  }
  void answer(const std::exception_ptr& error, Results results) {
    one.answer(error, std::move(results.one));
    all.answer(error, std::move(results.all));
  }
};

/// One request to a session, as a state machine that the scheduler runs. It finds its plan, has the
/// store give it the variables, runs the steps, commits the updates, and answers. The session
/// reuses the object for later requests.
class Run final : public Runnable, private Completion<void> {
 public:
  explicit Run(SessionActor& session) : session_(session) {}

  /// Throws for a null value or, unless the run `only_compiles`, a null tensor.
  void load(const Feeds& feeds, std::span<const Value> fetches, bool only_compiles);
  void unload() noexcept;
  void run() noexcept override;
  Label label() const noexcept override;

  RunReply reply;
  RequestId id = 0;
  std::int64_t fed_bytes = 0;
  int asking_thread = -1;
  RunControl control;

 private:
  /// The phase in progress. When `run` is called, this is the phase that has just ended.
  enum class Phase : std::uint8_t {
    admission,      ///< The run waits until the session has room for it, and then for its plan.
    variables,      ///< The store gives the run its variables.
    steps,          ///< The run's `Frame` computes the ops.
    commit_start,   ///< The store reserves its variables for this run's updates.
    commit_launch,  ///< The GPU is given the updates to write.
    commit_writes,  ///< The CPU writes the updates.
    commit_finish   ///< The store publishes the updates, and lets other runs at its variables.
  };

  /// Receives the answer of the store or the device, and schedules the next phase.
  void complete(std::exception_ptr error, std::monostate /*nothing*/) noexcept override;
  template <class Message>
  void ask_store(Phase phase, Message message);
  void proceed();
  void finish(std::exception_ptr error) noexcept;

  SessionActor& session_;
  std::vector<const Node*> feeds_;
  std::vector<Tensor> feed_values_;
  std::vector<const Node*> fetches_;
  PlanCache::Lease lease_;
  Phase phase_ = Phase::admission;
  std::exception_ptr store_error_;
  // A failure of `commit_launch`. It is reported only after the store has been released.
  std::exception_ptr launch_error_;
};

}  // namespace troupe::detail
