#pragma once

#include <atomic>
#include <map>

#include <troupe/cluster.hpp>

#include "actors/services/session/run.hpp"

namespace troupe::detail {

/// Whether `node` is an update that an optimizer has made.
bool is_descent(const Node& node);

/// Makes a session one of several, which stay the same: in place of an optimizer's update, it runs
/// one whose gradients are the mean over all ranks' rows. That is for any thread.
class Replica {
 public:
  explicit Replica(Cluster ranks) : ranks_(std::move(ranks)) {}

  /// As `SessionActor::start`.
  void start(SessionActor& session, Feeds feeds, std::span<const Value> fetches,
             RunReply reply) noexcept;

 private:
  struct Rewrite {
    Value rows;  // To be fed.
    std::map<const Node*, Value> updates;
    std::vector<Value> sent;  // To be fetched: an asynchronous op then gets them without a copy.
  };

  Rewrite rewrite(const std::vector<const Node*>& updates);
  /// Takes `reply` away, and returns one that gives it the first `results`, and ends the run's
  /// turn.
  RunReply ending_turn(SessionActor& session, RunReply& reply, std::size_t results);

  Cluster ranks_;
  std::atomic<bool> is_running_ = false;
  // For the run whose turn it is.
  std::map<std::vector<const Node*>, Rewrite> rewrites_;
  std::vector<std::shared_ptr<const Cluster>> channels_;  // For the Nth sum of any run.
};

}  // namespace troupe::detail
