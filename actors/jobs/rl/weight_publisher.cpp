#include <troupe/rl/weight_publisher.hpp>

#include <set>

#include "actors/net/proxy.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"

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

// The calls of a `RemotePublisher`, as positions in the payloads' numbers. A request for the latest
// weights has no version if any will do, and its one text names the reader. An answer has no
// tensors if that reader already has this version.
enum PublisherRequest : std::uint8_t { publish_request, latest_request };
enum PublisherRequestField : std::uint8_t { request_kind, request_version };
enum PublisherAnswerField : std::uint8_t { answer_version, answer_has_tensors };

class PublisherActor final : public Service {
 public:
  explicit PublisherActor(Place place) : Service(std::move(place), "publisher", Role::server) {}

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

  void on(Publish& message) {
    if (stopped_) return;
    weights_ = std::move(message.weights);
    up_to_date_.clear();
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

  /// Serves a `RemotePublisher`.
  CallHandler handler() {
    const auto serve = [this](int /*caller*/, Payload& request, Reply<Payload>& reply) {
      const std::optional<std::int64_t> version =
          request.numbers.size() > request_version ? std::optional(request.numbers[request_version])
                                                   : std::nullopt;
      if (request.numbers[request_kind] == publish_request) {
        send(*this, Publish{{*version, request.named()}, giving_receipt(reply)});
        return;
      }
      // Only a successful answer calls this. This actor gives those, so it may use `up_to_date_`.
      const auto packed = [this, reader = request.texts.at(0)](const Weights& weights) {
        const bool is_new = up_to_date_.insert(reader).second;
        Payload answer{.numbers = {weights.version, is_new ? 1 : 0}};
        if (is_new) answer.add(weights.tensors);
        return answer;
      };
      send(*this, Latest{version, converting<Weights>(reply, packed)});
    };
    return {serve, shared(*this)};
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
  std::set<std::string> up_to_date_;  // The readers of other ranks that have `weights_`.
  std::atomic<std::int64_t> bytes_ = 0;
  bool stopped_ = false;
};

class RemotePublisher final : public Proxy<> {
 public:
  RemotePublisher(Place place, const Location& location)
      : Proxy(std::move(place), "publisher", location),
        reader_(location.cluster->next_name(
            fmt::format("reader of rank {}", location.cluster->rank()))) {}

  void publish(const Weights& weights, Reply<void>& reply) {
    Payload request{.numbers = {publish_request, weights.version}};
    request.add(weights.tensors);
    call(std::move(request), awaiting_receipt(reply));
  }

  void latest(std::optional<std::int64_t> except, Reply<Weights>& reply) {
    Payload request{.numbers = {latest_request}, .texts = {reader_}};
    if (except) request.numbers.push_back(*except);
    call(std::move(request),
         converting<Payload>(reply, [self = shared(*this)](const Payload& answer) {
           if (answer.numbers.at(answer_has_tensors) != 0) self->known_ = answer.named();
           return Weights{answer.numbers[answer_version], self->known_};
         }));
  }

 private:
  std::string reader_;
  // The tensors last received. Only the cluster actor touches them, as it delivers answers in
  // order.
  NamedTensors known_;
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

WeightPublisher::WeightPublisher(const Parent& parent, const WeightPublisherOptions& options) {
  const Location location = Location::of(parent, options.rank, "publisher", options.name);
  if (location.is_remote()) {
    actor_ = launch<RemotePublisher>(parent, options.name, location);
    return;
  }
  const auto own = launch<PublisherActor>(parent, options.name);
  if (location.cluster) location.offer(own, own->handler());
  actor_ = own;
}

void WeightPublisher::start_publish(Weights weights, Reply<void>& reply) const {
  if (auto* own = dynamic_cast<PublisherActor*>(actor_.get())) {
    send(*own, Publish{std::move(weights), std::move(reply)});
  } else {
    static_cast<RemotePublisher&>(*actor_).publish(weights, reply);
  }
}

void WeightPublisher::start_latest(std::optional<std::int64_t> except,
                                   Reply<Weights>& reply) const {
  if (auto* own = dynamic_cast<PublisherActor*>(actor_.get())) {
    send(*own, Latest{except, std::move(reply)});
  } else {
    static_cast<RemotePublisher&>(*actor_).latest(except, reply);
  }
}

void WeightPublisher::publish(Weights weights) const {
  block<void>(*actor_, "publish", [&](auto& reply) { start_publish(std::move(weights), reply); });
}

Weights WeightPublisher::latest(std::optional<std::int64_t> except) const {
  return block<Weights>(*actor_, "latest", [&](auto& reply) { start_latest(except, reply); });
}

}  // namespace troupe::rl
