#pragma once

#include <deque>
#include <map>

#include "actors/net/cluster_actor.hpp"

namespace troupe::detail {

/// Holds the tensors of `Cluster::send` until `Cluster::receive` takes them. Each pair of a channel
/// and a sender has its own backlog, which is served in order of arrival. Stopping drops the
/// tensors, and cancels the waiting calls.
class TensorReceiver final : public Service {
 public:
  static constexpr const char* handler_name = "receiver";
  static constexpr std::size_t capacity = 16;

  explicit TensorReceiver(Place place) : Service(std::move(place), "receiver", Role::server) {}
  /// Registers this actor with `cluster`, as the handler of sends.
  void open(ClusterActor& cluster);

  /// A channel, and the sender's rank.
  using Address = std::pair<std::string, int>;
  struct Put {  // Answered once the tensor is among the first `capacity` of its backlog.
    Address address;
    Tensor tensor;
    Reply<Payload> reply;
  };
  struct Take {
    Address address;
    Reply<Tensor> reply;
  };
  struct SenderGone {  // Once that rank's tensors have been taken, a `Take` fails with `why`.
    int rank;
    std::exception_ptr why;
  };

  void on(Put& message);
  void on(Take& message);
  void on(SenderGone& message);
  void on(Withdraw& message);
  void on(Stop& message);

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

 private:
  struct Backlog {
    std::deque<Put> puts;
    std::deque<Take> takes;
  };

  void serve(Address address);
  std::exception_ptr refusal() const;

  std::map<Address, Backlog> backlogs_;
  std::map<int, std::exception_ptr> gone_;
  bool stopped_ = false;
};

}  // namespace troupe::detail
