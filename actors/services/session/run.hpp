#pragma once

#include <span>
#include <vector>

#include "actors/services/session/plan_cache.hpp"

namespace troupe::detail {

class SessionActor;

/// Answers a run with its one tensor, or with all of them.
struct RunReply {
  Reply<Tensor> one;
  Reply<std::vector<Tensor>> all;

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
  /// What it asks for, of a run with `count` fetches.
  Results fetch(Workspace& workspace, std::size_t count) const {
    Results results;
    if (one) results.one = workspace.fetch(0);
    if (all) results.all.resize(count);
    for (std::size_t i = 0; i < results.all.size(); ++i) results.all[i] = workspace.fetch(i);
    return results;
  }
  void answer(const std::exception_ptr& error, Results results) {
    one.answer(error, std::move(results.one));
    all.answer(error, std::move(results.all));
  }
};

/// One request to a session, as a light actor. It finds its plan, binds the variables, runs the
/// steps, commits, and answers. The session uses it again for later requests.
class Run final : public Job, private Completion<void> {
 public:
  explicit Run(SessionActor& session) : session_(session) {}

  /// Throws for a null value or tensor.
  void load(const Feeds& feeds, std::span<const Value> fetches);
  void unload() noexcept;
  void run() noexcept override;
  Label label() const noexcept override;

  RunReply reply;
  RequestId id = 0;
  std::int64_t fed_bytes = 0;
  int asking_thread = -1;
  RunControl control;

 private:
  /// What has just ended.
  enum class Phase : std::uint8_t {
    admission,
    binding,
    steps,
    commit_start,
    commit_launch,
    commit_writes,
    commit
  };

  /// The store's answer, or the device's.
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
  std::exception_ptr launch_error_;  // Kept until the store has been let go.
};

}  // namespace troupe::detail
