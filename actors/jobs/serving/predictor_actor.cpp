#include "actors/jobs/serving/predictor_actor.hpp"

#include "actors/jobs/serving/ask.hpp"
#include "engine/graph/ports.hpp"

namespace troupe::detail {

PredictorActor::PredictorActor(Place place, std::shared_ptr<Endpoint> session,
                               const OnnxModel& model, int max_fragments)
    : Service(std::move(place), "predictor", Role::server),
      inputs(model.inputs()),
      outputs(model.outputs()),
      session_(std::move(session)),
      fragments_(std::in_place, model, max_fragments) {}

PredictorActor::PredictorActor(Place place, std::shared_ptr<Endpoint> session,
                               const Signature& signature)
    : Service(std::move(place), "predictor", Role::server),
      inputs(ports_of(signature.inputs)),
      outputs(ports_of(signature.outputs)),
      session_(std::move(session)) {
  for (const NamedValue& input : signature.inputs) feeds_.push_back({input.value, {}});
  for (const NamedValue& output : signature.outputs) fetches_.push_back(output.value);
  this->session().require_own(feeds_, fetches_);
}

std::vector<PlanInfo> PredictorActor::plans() const {
  const std::shared_ptr<Endpoint> alive = watched_session_.lock();
  if (!alive) return {};
  return static_cast<SessionActor&>(*alive).plans().infos();
}

void PredictorActor::on(Predict& message) {
  if (stopped_) return;
  Prediction& prediction = predictions_[message.reply.id()];
  prediction.reply = std::move(message.reply);
  if (fragments_) {
    prediction.execution.emplace(*fragments_, std::move(message.inputs));
    advance(prediction);
    return;
  }
  Feeds feeds = feeds_;
  for (std::size_t i = 0; i < feeds.size(); ++i) feeds[i].tensor = std::move(message.inputs[i]);
  start_run(prediction, feeds, fetches_);
}

// Every way out is a FragmentEnded, so even a loop that needs no run lets other messages in.
void PredictorActor::advance(Prediction& prediction) {
  FragmentEnded ended{prediction.reply.id()};
  try {
    Feeds feeds;
    const std::vector<Value>& fetches = prediction.execution->begin_fragment(feeds);
    if (!fetches.empty()) {
      start_run(prediction, feeds, fetches);
      return;
    }
  } catch (...) {
    ended.error = std::current_exception();
  }
  send(*this, std::move(ended));
}

void PredictorActor::start_run(Prediction& prediction, const Feeds& feeds,
                               const std::vector<Value>& fetches) {
  prediction.run = ask<std::vector<Tensor>>(
      *this, session(), prediction.reply.caller_waits(),
      [&](auto& reply) { session().start(feeds, fetches, {.all = std::move(reply)}); },
      [id = prediction.reply.id()](std::exception_ptr error, std::vector<Tensor> results) {
        return FragmentEnded{id, std::move(error), std::move(results)};
      });
}

void PredictorActor::on(FragmentEnded& message) {
  Prediction& prediction = predictions_.at(message.id);
  try {
    if (!message.error && prediction.execution) {
      prediction.execution->end_fragment(std::move(message.results));
      if (!prediction.execution->is_done()) {
        if (prediction.is_withdrawn) std::rethrow_exception(cancelled_error());
        advance(prediction);
        return;
      }
      message.results = prediction.execution->outputs();
    }
  } catch (...) {
    message.error = std::current_exception();
  }
  // The inputs are let go first: they may be the caller's own memory.
  Reply<std::vector<Tensor>> reply = std::move(prediction.reply);
  predictions_.erase(message.id);
  reply.answer(message.error, std::move(message.results));
  finish_stopping();
}

void PredictorActor::cancel(Prediction& prediction) {
  prediction.is_withdrawn = true;
  session().withdraw(prediction.run);
}

void PredictorActor::on(Withdraw& message) {
  if (const auto found = predictions_.find(message.id); found != predictions_.end())
    cancel(found->second);
}

void PredictorActor::on(Stop& message) {
  stopped_ = true;
  for (auto& [id, prediction] : predictions_) cancel(prediction);
  stop_replies_.push_back(std::move(message.reply));
  finish_stopping();
}

void PredictorActor::finish_stopping() {
  if (!stopped_ || !predictions_.empty()) return;
  session_.reset();
  fragments_.reset();
  for (Reply<void>& reply : std::exchange(stop_replies_, {})) reply.succeed();
}

NamedTensors by_name(const std::vector<Port>& ports, std::vector<Tensor> tensors) {
  NamedTensors named;
  for (std::size_t i = 0; i < ports.size(); ++i)
    named.emplace(ports[i].name, std::move(tensors[i]));
  return named;
}

}  // namespace troupe::detail
