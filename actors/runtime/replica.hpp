#pragma once

#include <atomic>
#include <map>

#include "actors/runtime/gradient_reducer.hpp"
#include "actors/services/session/session_actor.hpp"

namespace troupe::detail {

/// Whether `node` is an update that an optimizer has made.
bool is_descent(const Node& node);

/// Keeps a session in step with its twins on the other ranks. Where a run fetches an optimizer's
/// update, it runs a copy of that update whose gradients are the mean over all ranks' rows. It may
/// be used from any thread.
class Replica final : public RunInterceptor {
 public:
  explicit Replica(Channel ranks) : ranks_(std::move(ranks)) {}

  void start(SessionActor& session, Feeds feeds, std::span<const Value> fetches,
             RunReply reply) noexcept override;

 private:
  struct Rewrite {
    GradientReducer reducer;
    std::map<const Node*, Value> updates{};  // The copy of each update.
  };

  Rewrite rewrite(const std::vector<const Node*>& updates) const;
  /// Takes `reply` away, and returns one that gives it the first `results`, and then lets the next
  /// update start.
  RunReply ending_turn(SessionActor& session, RunReply& reply, std::size_t results);

  Channel ranks_;
  std::atomic<bool> is_running_ = false;
  std::map<std::vector<const Node*>, Rewrite> rewrites_;  // For the one update that is running.
};

}  // namespace troupe::detail
