#pragma once

#include <deque>
#include <map>

#include "actors/net/cluster_actor.hpp"

namespace troupe::detail {

/// Holds what other ranks have sent, until it is received. There is a box for each channel and
/// sender, served in order of arrival. Stopping drops the tensors, and cancels all that waits.
class TensorReceiver final : public Service {
 public:
  static constexpr const char* handler_name = "receiver";
  static constexpr std::size_t box_capacity = 16;

  explicit TensorReceiver(Place place) : Service(std::move(place), "receiver", Role::server) {}
  /// Lets `cluster` deliver here.
  void open(ClusterActor& cluster);

  using Address = std::pair<std::string, int>;
  struct Put {  // Answered when the tensor is among the first `box_capacity` of its box.
    Address address;
    Tensor tensor;
    Reply<Payload> reply;
  };
  struct Take {
    Address address;
    Reply<Tensor> reply;
  };
  struct SenderGone {  // Once its boxes are empty, taking from them fails with `why`.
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
  struct Box {
    std::deque<Put> puts;
    std::deque<Take> takes;
  };

  void serve(Address address);
  std::exception_ptr refusal() const;

  std::map<Address, Box> boxes_;
  std::map<int, std::exception_ptr> gone_;
  bool stopped_ = false;
};

}  // namespace troupe::detail
