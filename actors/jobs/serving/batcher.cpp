#include <troupe/batcher.hpp>

#include "actors/jobs/serving/batcher_actor.hpp"

namespace troupe {
namespace {

using namespace detail;

BatcherActor& batcher(const std::shared_ptr<Endpoint>& actor) {
  actor->process().require_own();
  return static_cast<BatcherActor&>(*actor);
}

}  // namespace

Batcher::Batcher(const Parent& parent, const Predictor& predictor, const BatcherOptions& options)
    : actor_(launch<BatcherActor>(parent, options.name, predictor, options)) {}

Batcher Batcher::within(std::chrono::nanoseconds timeout) const {
  Batcher with_timeout = *this;
  with_timeout.timeout_ = timeout;
  return with_timeout;
}

void Batcher::start_run(NamedTensors inputs, Reply<NamedTensors>& reply) const {
  const Clock& clock = batcher(actor_).clock();
  send(batcher(actor_), BatcherActor::Submit{std::move(inputs), clock.now(), clock.after(timeout_),
                                             std::move(reply)});
}

void Batcher::start_swap(const Predictor& next, SwapOptions options, Reply<void>& reply) const {
  auto version = std::make_shared<ModelVersion>(next, batcher(actor_).options());
  send(batcher(actor_), BatcherActor::Swap{std::move(version), options.force, std::move(reply)});
}

void Batcher::copy_estimates_from(const Batcher& other) const {
  send(batcher(other.actor_), BatcherActor::AskEstimates{shared(batcher(actor_))});
}

void Batcher::start_stop(Reply<void>& reply) const {
  send(batcher(actor_), BatcherActor::Drain{std::move(reply)});
}

NamedTensors Batcher::run(NamedTensors inputs) const {
  return block<NamedTensors>(*actor_, "run",
                             [&](auto& reply) { start_run(std::move(inputs), reply); });
}

void Batcher::swap(const Predictor& next, SwapOptions options) const {
  block<void>(*actor_, "swap", [&](auto& reply) { start_swap(next, options, reply); });
}

void Batcher::stop() const {
  block<void>(*actor_, "stop", [&](auto& reply) { start_stop(reply); });
}

BatcherStats Batcher::stats() const { return batcher(actor_).stats(); }
BatchAxes Batcher::batch_axes() const { return batcher(actor_).batch_axes(); }
Predictor Batcher::predictor() const { return batcher(actor_).predictor(); }

}  // namespace troupe
