#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>

namespace troupe::detail {

class ClusterActor;
class TensorReceiver;

/// A runtime's place in a job of several ranks, for any thread. The actors last as long as the
/// tree.
class Membership {
 public:
  /// The process is one of that many, so `require_joined` throws until it has joined.
  void expect(int ranks) { unjoined_ranks_ = ranks; }
  /// For whatever computes or writes: keeps the ranks of a launch from running as copies.
  void require_joined() const;

  void join(std::weak_ptr<ClusterActor> cluster, std::weak_ptr<TensorReceiver> receiver);
  // These two are null until the runtime has joined.
  std::shared_ptr<ClusterActor> cluster() const;
  std::shared_ptr<TensorReceiver> receiver() const;

  /// Stops the other ranks, if there are any, and then this one too.
  void stop_job(std::exception_ptr error) const;
  /// Why the job is stopping, if it is, and else `error`.
  std::exception_ptr explain(std::exception_ptr error) const;

 private:
  std::atomic<int> unjoined_ranks_ = 1;
  mutable std::mutex mutex_;
  std::weak_ptr<ClusterActor> cluster_;
  std::weak_ptr<TensorReceiver> receiver_;
};

}  // namespace troupe::detail
