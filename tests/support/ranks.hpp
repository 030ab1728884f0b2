#pragma once

#include <deque>

#include "tests/support/actors.hpp"
#include "tests/support/network.hpp"

// Jobs of several ranks within one process.
namespace troupe::test {

struct Rank {
  Rank(testkit::Stage& stage, std::unique_ptr<detail::Transport> transport,
       const ClusterOptions& options);

  EventLog events;
  Runtime runtime;
  Cluster cluster;
};

/// A job whose ranks each have a runtime, and all run on `stage`. The stage's schedule also decides
/// which transfers are delayed.
class StagedJob {
 public:
  StagedJob(testkit::Stage& stage, int size, const ClusterOptions& options = {});
  StagedJob(const StagedJob&) = delete;
  StagedJob& operator=(const StagedJob&) = delete;
  ~StagedJob();

  Rank& operator[](int rank) { return ranks_.at(rank); }
  /// The results of `call(rank)` for each rank, in order.
  template <class Call>
  auto on_each(Call call) {
    return several(static_cast<int>(ranks_.size()), [&](int rank) { return call(ranks_[rank]); });
  }
  /// Starts to stop the runtime of `rank`, as its destructor would, and does not wait.
  void end(int rank);
  bool has_ended(int rank) const { return network.has_left(rank); }

  Network network;

 private:
  std::deque<Rank> ranks_;
};

/// Calls `program` on a thread for each rank, with a runtime of real threads.
void on_threads(int size, const std::function<void(Runtime&, const Cluster&)>& program);

/// Runs the stage until `outcome` is there, and gives its error.
template <class T>
std::exception_ptr error_of(const Outcome<T>& outcome) {
  return thrown_by([&] { outcome.get(); });
}

}  // namespace troupe::test
