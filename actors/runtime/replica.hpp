#pragma once

#include <atomic>
#include <map>

#include "actors/runtime/gradient_reducer.hpp"
#include "actors/services/session/session_actor.hpp"

namespace troupe::detail {

/// Whether `node` is an update that an optimizer has made.
bool is_descent(const Node& node);

/// Implements `Cluster::share`, by keeping a session's variables equal to those of the matching
/// sessions on the other ranks. When a run fetches an optimizer's update, the replica runs a copy
/// of that update whose gradients are the mean over all ranks' rows. It may be used from any
/// thread.
class Replica final : public RunInterceptor {
 public:
  explicit Replica(Channel ranks) : ranks_(std::move(ranks)) {}

  void start(SessionActor& session, Feeds feeds, std::span<const Value> fetches,
             RunReply reply) noexcept override;

 private:
  /// What is added to the graph for one set of updates that are fetched together.
  struct Rewrite {
    GradientReducer reducer;
    std::map<const Node*, Value> updates{};  // The copy of each update.
  };

  Rewrite rewrite(const std::vector<const Node*>& updates) const;
  /// Takes over `reply`, and returns a reply that lets the next update start, stops the job if the
  /// run has failed, and passes on only the first `results` values.
  RunReply wrap_reply(SessionActor& session, RunReply& reply, std::size_t results);

  Channel ranks_;
  std::atomic<bool> is_running_ = false;
  // Only the run that has set `is_running_` uses it.
  std::map<std::vector<const Node*>, Rewrite> rewrites_;
};

}  // namespace troupe::detail
