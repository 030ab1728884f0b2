#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <troupe/graph.hpp>
#include <troupe/runtime.hpp>

namespace troupe::rl {

/// One version of a model, such as a `VariableStore::snapshot`.
struct Weights {
  /// Feeds that make a run use these weights in place of `variables`, whatever its store holds.
  Feeds feeds(const std::vector<Variable>& variables) const;

  std::int64_t version = 0;
  NamedTensors tensors{};
};

struct WeightPublisherOptions {
  std::string name = "weights";
  /// The rank that hosts the publisher, as for a `Queue`. It sends each version to each other rank
  /// only once.
  std::optional<int> rank{};
};

/// Holds the weights that were published last, for any number of readers. It copies no tensor, and
/// a slow reader costs nothing: it skips the versions that it missed. Copies refer to the same
/// publisher and may be used from any thread.
class WeightPublisher {
 public:
  explicit WeightPublisher(const Parent& parent, const WeightPublisherOptions& options = {});

  /// Replaces the weights. The version may be lower than the last one, as it is after a restore.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_publish(Weights weights, Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "publish",
        [self = *this, weights = std::move(weights)](auto& reply) mutable {
          self.start_publish(std::move(weights), reply);
        },
        std::forward<Token>(token));
  }
  void publish(Weights weights) const;

  /// Gives the newest weights. It waits while there are none, or while their version is `except`.
  template <CompletionFor<Weights> Token = DefaultToken>
  auto async_latest(std::optional<std::int64_t> except = {}, Token&& token = {}) const {
    return detail::initiate<Weights>(
        actor_, "latest", [self = *this, except](auto& reply) { self.start_latest(except, reply); },
        std::forward<Token>(token));
  }
  Weights latest(std::optional<std::int64_t> except = {}) const;

 private:
  void start_publish(Weights weights, detail::Reply<void>& reply) const;
  void start_latest(std::optional<std::int64_t> except, detail::Reply<Weights>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe::rl
