#include <troupe/rl/weight_publisher.hpp>

#include "actors/supervision/service.hpp"
#include "engine/tensor/access.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::rl {

using namespace detail;

namespace {

// Messages take effect in order of arrival. Stopping drops the weights, and cancels every waiter
// and every later request.
struct Publish {
  Weights weights;
  Reply<void> reply;
};
struct Latest {
  std::optional<std::int64_t> except;
  Reply<Weights> reply;
};

class PublisherActor final : public Service {
 public:
  explicit PublisherActor(Place place) : Service(std::move(place), "publisher", Role::server) {}

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

  void on(Publish& message) {
    if (stopped_) return;
    weights_ = std::move(message.weights);
    std::int64_t bytes = 0;
    for (const auto& [name, tensor] : weights_->tensors) bytes += total_bytes({&tensor, 1});
    bytes_ = bytes;
    for (Latest& reader : std::exchange(waiting_, {})) on(reader);
    message.reply.succeed();
  }

  void on(Latest& message) {
    if (weights_ && weights_->version != message.except) {
      message.reply.succeed(*weights_);
    } else if (!stopped_) {
      waiting_.push_back(std::move(message));
    }
  }

  void on(Withdraw& message) { withdraw_from(waiting_, message.id); }

  void on(Stop& message) {
    stopped_ = true;
    weights_.reset();
    bytes_ = 0;
    waiting_.clear();
    message.reply.succeed();
  }

 private:
  void add_details(ActorSnapshot& snapshot) const override { snapshot.bytes = bytes_; }

  std::optional<Weights> weights_;
  std::vector<Latest> waiting_;
  std::atomic<std::int64_t> bytes_ = 0;
  bool stopped_ = false;
};

}  // namespace

Feeds Weights::feeds(const std::vector<Variable>& variables) const {
  Feeds all;
  for (const Variable& variable : variables) {
    const auto found = tensors.find(variable.name());
    if (found == tensors.end())
      fail(Errc::not_found, "version {} of the weights has no \"{}\"", version, variable.name());
    all.push_back({variable, found->second});
  }
  return all;
}

WeightPublisher::WeightPublisher(const Parent& parent, const WeightPublisherOptions& options)
    : actor_(launch<PublisherActor>(parent, options.name)) {}

void WeightPublisher::start_publish(Weights weights, Reply<void>& reply) const {
  send(static_cast<PublisherActor&>(*actor_), Publish{std::move(weights), std::move(reply)});
}

void WeightPublisher::start_latest(std::optional<std::int64_t> except,
                                   Reply<Weights>& reply) const {
  send(static_cast<PublisherActor&>(*actor_), Latest{except, std::move(reply)});
}

void WeightPublisher::publish(Weights weights) const {
  block<void>(*actor_, "publish", [&](auto& reply) { start_publish(std::move(weights), reply); });
}

Weights WeightPublisher::latest(std::optional<std::int64_t> except) const {
  return block<Weights>(*actor_, "latest", [&](auto& reply) { start_latest(except, reply); });
}

}  // namespace troupe::rl
