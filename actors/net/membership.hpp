#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>

namespace troupe::detail {

class ClusterActor;
class TensorReceiver;

/// The component of `Host` that says whether the runtime has joined a cluster, and finds the
/// cluster's actors. It may be used from any thread.
class Membership {
 public:
  /// Records how many ranks were launched. If there are several, `require_joined` throws until
  /// `join` is called.
  void expect(int ranks) { unjoined_ranks_ = ranks; }
  /// Throws if this process is one of several ranks and has not joined them. Whatever computes or
  /// writes files calls it, so that the ranks do not run as copies and overwrite each other's
  /// output.
  void require_joined() const;

  void join(std::weak_ptr<ClusterActor> cluster, std::weak_ptr<TensorReceiver> receiver);
  // These two are null until the runtime has joined, and again once its tree is gone.
  std::shared_ptr<ClusterActor> cluster() const;
  std::shared_ptr<TensorReceiver> receiver() const;

  /// Stops every rank, this one included. It does nothing if there are no other ranks.
  void stop_job(std::exception_ptr error) const;
  /// Returns the error that is stopping the job, if there is one, and otherwise `error`.
  std::exception_ptr explain(std::exception_ptr error) const;

 private:
  std::atomic<int> unjoined_ranks_ = 1;
  mutable std::mutex mutex_;
  std::weak_ptr<ClusterActor> cluster_;
  std::weak_ptr<TensorReceiver> receiver_;
};

}  // namespace troupe::detail
