#include "actors/services/session/run.hpp"

#include "actors/services/session/session_actor.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {

void Run::load(const Feeds& feeds, std::span<const Value> fetches, bool only_compiles) {
  for (const auto& [value, tensor] : feeds) {
    feeds_.push_back(&node_of(value));
    if (only_compiles) continue;
    if (!tensor) fail(Errc::invalid_argument, "\"{}\" was fed a null tensor", value.name());
    feed_values_.push_back(tensor);
  }
  for (const Value& fetch : fetches) fetches_.push_back(&node_of(fetch));
}

void Run::unload() noexcept {
  feeds_.clear();
  feed_values_.clear();
  fetches_.clear();
  phase_ = Phase::admission;
  control.reset();
}

Runnable::Label Run::label() const noexcept {
  return {&session_, phase_ == Phase::admission ? "start of a run" : "rest of a run"};
}

void Run::complete(std::exception_ptr error, std::monostate /*nothing*/) noexcept {
  (phase_ == Phase::commit_launch ? launch_error_ : store_error_) = std::move(error);
  session_.scheduler().submit(*this, Scheduler::Priority::next);
}

void Run::run() noexcept {
  std::exception_ptr error = std::exchange(store_error_, nullptr);
  // The store is reserved during a commit, so a commit that has begun ignores cancellation.
  if (!error && phase_ < Phase::commit_start) error = control.error();
  try {
    if (!error) {
      proceed();
      return;
    }
  } catch (...) {
    error = std::current_exception();
  }
  finish(std::move(error));
}

template <class Message>
void Run::ask_store(Phase phase, Message message) {
  phase_ = phase;
  // Once the store has answered, the run can end and the session can drop the store. This copy
  // keeps the store alive until `hand_over` returns.
  const std::shared_ptr<StoreActor> store = session_.store();
  hand_over(*store, std::move(message));
}

// Starts the phase after `phase_`. Each case ends by passing the run to the store, the device or
// the frame. Another thread can then continue it, so this thread must not touch it again.
void Run::proceed() {
  if (phase_ == Phase::admission) {
    if (!session_.plans().acquire({feeds_, fetches_}, feed_values_, *this, lease_)) return;
    if (reply.only_compiles) return finish(nullptr);
    lease_.frame->execution().start(feed_values_, *lease_.memory);
  }
  const Plan& plan = lease_.frame->execution().plan();
  VariableAccess* variables = &lease_.frame->execution().variables();

  switch (phase_) {
    case Phase::admission:
      if (!plan.variables.empty()) {
        ask_store(Phase::variables, StoreActor::BeginRun{variables, Reply<void>(this)});
        return;
      }
      [[fallthrough]];
    case Phase::variables:
      phase_ = Phase::steps;
      lease_.frame->run_steps(control, *this);
      return;
    case Phase::steps:
      if (plan.updates.empty()) break;
      ask_store(Phase::commit_start,
                StoreActor::BeginCommit{variables, !plan.variables.empty(), Reply<void>(this)});
      return;
    case Phase::commit_start:
      if (variables->device() != nullptr) {
        phase_ = Phase::commit_launch;
        hand_over(*shared(*session_.device()),
                  DeviceActor::Submit{.issue = [variables] { variables->launch_commit(); },
                                      .demand = variables->device()->note_commit(),
                                      .kind = DeviceActor::Submit::Kind::commit,
                                      .reply = Reply<void>(this)});
        return;
      }
      [[fallthrough]];
    case Phase::commit_launch:
      if (!launch_error_ && plan.commit_pieces > 0) {
        phase_ = Phase::commit_writes;
        lease_.frame->write_commit(*this);
        return;
      }
      [[fallthrough]];
    case Phase::commit_writes:
      ask_store(Phase::commit_finish,
                StoreActor::FinishCommit{variables, launch_error_ != nullptr, Reply<void>(this)});
      return;
    case Phase::commit_finish: break;
  }
  finish(std::exchange(launch_error_, nullptr));
}

void Run::finish(std::exception_ptr error) noexcept {
  RunReply answer = std::move(reply);
  RunReply::Results results;
  if (lease_.frame) {
    Execution& execution = lease_.frame->execution();
    try {
      if (!error && !answer.only_compiles) results = answer.fetch(execution, fetches_.size());
      execution.release();
      session_.return_frame(asking_thread, std::move(lease_));
    } catch (...) {
      error = std::current_exception();
    }
  }
  lease_.frame.reset();  // Before the plan that it refers to.
  lease_ = {};
  // The credit is returned before the answer, so that the caller's next run finds it free.
  SessionActor& session = session_;
  session.recycle(*this);
  answer.answer(error, std::move(results));
  session.note_answered();
}

}  // namespace troupe::detail
