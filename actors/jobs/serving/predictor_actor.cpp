#include "actors/jobs/serving/predictor_actor.hpp"

namespace troupe::detail {
namespace {

PreparedModel imported_to_run(const onnx::Model& model, const std::stop_token& stop) {
  PreparedModel prepared{model.inputs, model.outputs};
  if (!model.has_ranks()) return prepared;
  onnx::ImportBudget budget({}, stop);
  prepared.imported = std::make_shared<onnx::ImportedModel>(onnx::import_to_run(model, {}, budget));
  prepared.imported->graph.impl()->give_up_constants();
  return prepared;
}

Signature signature_of(const PreparedModel& model) {
  Signature signature;
  if (!model.imported || !model.imported->flattened.empty()) return signature;
  for (std::size_t i = 0; i < model.inputs.size(); ++i)
    signature.inputs.push_back({model.inputs[i].name, model.imported->inputs[i]});
  for (std::size_t i = 0; i < model.outputs.size(); ++i)
    signature.outputs.push_back({model.outputs[i].name, model.imported->fetches[i]});
  return signature;
}

}  // namespace

PreparedModel PreparedModel::of(const OnnxModel& model) {
  PreparedModel prepared = imported_to_run(onnx::Model::of(model), {});
  if (!prepared.imported) prepared.without_ranks = model;
  return prepared;
}

PreparedModel PreparedModel::read(const Path& path, const std::stop_token& stop) {
  PreparedModel prepared;
  const auto import = [&](const onnx::Model& model) { prepared = imported_to_run(model, stop); };
  OnnxModel model = onnx::read_model(path, import, stop);
  if (!prepared.imported) prepared.without_ranks = std::move(model);
  return prepared;
}

Predictor PredictorActor::start(const Parent& parent, PreparedModel model,
                                const SessionOptions& options) {
  const Session session(parent, model.imported ? model.imported->graph : Graph(), options);
  Predictor predictor;
  predictor.actor_ = launch<PredictorActor>(parent, "predictor", SessionActor::of(session),
                                            std::move(model), options.max_plans);
  return predictor;
}

PredictorActor::PredictorActor(Place place, std::shared_ptr<SessionActor> session,
                               PreparedModel model, int most_imports)
    : Service(std::move(place), "predictor", Role::server),
      inputs(model.inputs),
      outputs(model.outputs),
      signature(signature_of(model)),
      session_(shared(*session)),
      imported_(std::move(model.imported)),
      without_ranks_(std::move(model.without_ranks)),
      most_imports_(most_imports),
      session_handle_(std::move(session)) {}

void PredictorActor::predict(Predict request) {
  if (!imported_) return send(*this, std::move(request));
  deliver(*this, request);
}

void PredictorActor::on(Predict& message) {
  if (imported_) return start_run(*imported_, nullptr, message, false);
  if (is_stopping_) return;
  const Imported model = import_for(message.inputs);
  start_run(*model, model, message, false);
}

void PredictorActor::compile(Reply<std::vector<Tensor>> reply) {
  if (!imported_) return reply.succeed();
  Predict request{std::vector<Tensor>(inputs.size()), std::move(reply)};
  start_run(*imported_, nullptr, request, true);
}

PredictorActor::Imported PredictorActor::import_for(const std::vector<Tensor>& tensors) {
  std::vector<int> ranks;
  ranks.reserve(tensors.size());
  for (const Tensor& tensor : tensors) ranks.push_back(tensor.shape().rank());
  const auto found = std::ranges::find_if(imports_, [&](const Imported& model) {
    return std::ranges::equal(model->inputs, ranks, {}, &Value::rank);
  });
  if (found != imports_.end()) {
    imports_.splice(imports_.begin(), imports_, found);
  } else if (without_ranks_) {
    onnx::ImportBudget budget(onnx::ImportBudget::Limits{});
    imports_.push_front(std::make_shared<onnx::ImportedModel>(
        onnx::import_to_run(onnx::Model::of(*without_ranks_), ranks, budget)));
    if (imports_.size() > most_imports_) imports_.pop_back();
  }
  return imports_.front();
}

void PredictorActor::start_run(const onnx::ImportedModel& model, Imported kept, Predict& request,
                               bool only_compiles) {
  Feeds feeds;
  feeds.reserve(request.inputs.size());
  for (std::size_t i = 0; i < request.inputs.size(); ++i)
    feeds.push_back({model.inputs[i], std::move(request.inputs[i])});
  RequestId run = 0;
  {
    const std::lock_guard lock(mutex_);
    if (is_stopping_) std::rethrow_exception(cancelled_error());
    in_flight_.push_back({request.reply.id(), 0});
    run = in_flight_.back().run = session_->open_request();
  }
  const bool caller_waits = request.reply.caller_waits();
  const std::shared_ptr<PredictorActor> self = shared(*this);
  auto answer = [self, &model, keeper = std::move(kept), run, reply = std::move(request.reply)](
                    std::exception_ptr error, std::vector<Tensor> results) mutable {
    try {
      if (!results.empty()) results = model.outputs_from(std::move(results));
    } catch (...) {
      error = std::current_exception();
    }
    self->session_->close_request();
    reply.answer(std::move(error), std::move(results));
    self->end_run(run);
  };
  const auto start = [&](Reply<std::vector<Tensor>>& reply) {
    session_->start(feeds, model.fetches,
                    {.all = std::move(reply), .only_compiles = only_compiles});
  };
  start_request(*session_, "run", nullptr,
                make_reply<std::vector<Tensor>>(std::move(answer), run, caller_waits), start);
  // A stop that came while the run was starting could not find it in the session.
  if (is_stopping_) session_->withdraw(run);
}

void PredictorActor::end_run(RequestId run) noexcept {
  std::unique_lock lock(mutex_);
  in_flight_.erase(std::ranges::find(in_flight_, run, &InFlight::run));
  finish_stopping(lock);
}

void PredictorActor::on(Withdraw& message) {
  std::unique_lock lock(mutex_);
  const auto found = std::ranges::find(in_flight_, message.id, &InFlight::request);
  if (found == in_flight_.end()) return;
  const RequestId run = found->run;
  lock.unlock();
  session_->withdraw(run);
}

void PredictorActor::stop(Reply<void> reply) {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  const emergency::Vector<InFlight> running(in_flight_.begin(), in_flight_.end());
  lock.unlock();
  for (const InFlight& one : running) session_->withdraw(one.run);
  lock.lock();
  stop_replies_.push_back(std::move(reply));
  finish_stopping(lock);
}

void PredictorActor::finish_stopping(std::unique_lock<BriefMutex>& lock) noexcept {
  if (stop_replies_.empty() || !in_flight_.empty()) return;
  emergency::Vector<Reply<void>> replies = std::exchange(stop_replies_, {});
  std::shared_ptr<SessionActor> handle = std::move(session_handle_);
  lock.unlock();
  handle.reset();
  for (Reply<void>& reply : replies) reply.succeed();
}

NamedTensors by_name(const std::vector<Port>& ports, std::vector<Tensor> tensors) {
  NamedTensors named;
  for (std::size_t i = 0; i < ports.size(); ++i)
    named.emplace(ports[i].name, std::move(tensors[i]));
  return named;
}

}  // namespace troupe::detail
