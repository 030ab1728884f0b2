#include "actors/net/tensor_receiver.hpp"

#include "actors/net/membership.hpp"

namespace troupe::detail {

void TensorReceiver::open(ClusterActor& cluster) {
  const std::shared_ptr<TensorReceiver> self = shared(*this);
  const auto put = [this](int sender, Payload& payload, Reply<Payload>& reply) {
    send(*this, Put{{payload.texts.at(0), sender}, payload.tensors.at(0), std::move(reply)});
  };
  send(cluster, ClusterActor::Offer{handler_name, {put, self}});
  send(cluster, ClusterActor::Watch{[self](int rank, std::exception_ptr why) {
         send(*self, SenderGone{rank, std::move(why)});
       }});
}

std::exception_ptr TensorReceiver::refusal() const {
  return host()->component<Membership>().explain(cancelled_error());
}

void TensorReceiver::on(Put& message) {
  if (stopped_) return;
  const Address address = message.address;
  backlogs_[address].puts.push_back(std::move(message));
  serve(address);
}

void TensorReceiver::on(Take& message) {
  if (stopped_) std::rethrow_exception(refusal());
  const Address address = message.address;
  backlogs_[address].takes.push_back(std::move(message));
  serve(address);
}

void TensorReceiver::on(SenderGone& message) {
  gone_[message.rank] = message.why;
  for (auto next = backlogs_.begin(); next != backlogs_.end();) serve((next++)->first);
}

void TensorReceiver::serve(Address address) {
  auto& [puts, takes] = backlogs_[address];
  for (; !puts.empty() && !takes.empty(); puts.pop_front(), takes.pop_front()) {
    puts.front().reply.succeed();
    takes.front().reply.succeed(std::move(puts.front().tensor));
  }
  for (Put& put : puts | std::views::take(capacity)) put.reply.succeed();
  if (const auto gone = gone_.find(address.second); gone != gone_.end()) {
    for (Take& take : std::exchange(takes, {})) take.reply.fail(gone->second);
  }
  if (puts.empty() && takes.empty()) backlogs_.erase(address);
}

void TensorReceiver::on(Withdraw& message) {
  for (auto& [address, backlog] : backlogs_) {
    std::erase_if(backlog.puts,
                  [&](Put& put) { return put.reply && put.reply.id() == message.id; });
    withdraw_from(backlog.takes, message.id);
  }
  std::erase_if(backlogs_, [](const auto& entry) {
    return entry.second.puts.empty() && entry.second.takes.empty();
  });
}

void TensorReceiver::on(Stop& message) {
  stopped_ = true;
  for (auto& [address, backlog] : std::exchange(backlogs_, {})) {
    for (Take& take : backlog.takes) take.reply.fail(refusal());
  }
  message.reply.succeed();
}

}  // namespace troupe::detail
