#include "actors/jobs/serving/predictor_actor.hpp"

#include "engine/memory/ledger.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

// A model with optional inputs that is no larger than this is kept. A larger one would hold its
// weights a second time, for runs that may never come.
constexpr std::int64_t largest_kept_source = 4 << 20;

std::int64_t weight_bytes(const onnx::Model& model) {
  std::int64_t bytes = 0;
  for (const onnx::ModelValue& value : model.values)
    bytes += value.constant ? value.constant.type().bytes() : 0;
  return bytes;
}

OnnxModel read_unchanged(const Path& path, std::uint32_t checksum,
                         const std::shared_ptr<Ledger>& ledger) {
  const auto check = [checksum](const onnx::Model& model) {
    if (model.optional_inputs.empty() || model.checksum != checksum) {
      fail(Errc::io,
           "it has changed since it was loaded, and a run with optional inputs needs it. Load it "
           "again");
    }
  };
  return onnx::read_model(path, check, {}, ledger.get());
}

PreparedModel imported_to_run(const onnx::Model& model, const std::stop_token& stop) {
  PreparedModel prepared{model.inputs, model.outputs, model.optional_inputs};
  if (!model.has_ranks()) return prepared;
  onnx::ImportBudget budget({}, stop);
  prepared.imported = std::make_shared<onnx::ImportedModel>(onnx::import_to_run(model, {}, budget));
  prepared.imported->graph.impl()->give_up_constants();
  return prepared;
}

/// Charges the constants that an import has made, such as the tables of a tree ensemble.
void charge_constants(const Graph& graph, Ledger& ledger) {
  for (const Node* node : graph.impl()->nodes()) {
    if (node->constant && charged_ledger(node->constant) == nullptr)
      try_charge(node->constant, &ledger, {"weights"});
  }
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
  if (!prepared.imported || !prepared.optional_inputs.empty()) prepared.source = model;
  return prepared;
}

PreparedModel PreparedModel::read(const ModelFile& file, const std::stop_token& stop,
                                  const std::shared_ptr<Ledger>& ledger) {
  PreparedModel prepared;
  const auto import = [&](const onnx::Model& model) { prepared = imported_to_run(model, stop); };
  const Path* path = std::get_if<Path>(&file);
  OnnxModel model = path != nullptr
                        ? onnx::read_model(*path, import, stop, ledger.get())
                        : onnx::read_model(std::get<Tensor>(file).bytes(), import, ledger.get());
  prepared.ledger = ledger;
  if (prepared.imported) charge_constants(prepared.imported->graph, *ledger);
  if (prepared.imported && prepared.optional_inputs.empty()) return prepared;
  const onnx::Model& parts = onnx::Model::of(model);
  if (path != nullptr && prepared.imported && weight_bytes(parts) > largest_kept_source) {
    prepared.read_source = std::bind_front(read_unchanged, absolute(*path), parts.checksum, ledger);
  } else {
    prepared.source = std::move(model);
  }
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
      optional_inputs(model.optional_inputs),
      outputs(model.outputs),
      signature(signature_of(model)),
      session_(shared(*session)),
      imported_(std::move(model.imported)),
      read_source_(std::move(model.read_source)),
      ledger_(std::move(model.ledger)),
      source_(std::move(model.source)),
      most_imports_(most_imports),
      session_handle_(std::move(session)) {}

void PredictorActor::add_details(ActorSnapshot& snapshot) const {
  snapshot.bytes = ledger_ ? ledger_->live_bytes() : 0;
}

void PredictorActor::predict(Predict request) {
  if (needs_source(request)) return send(*this, std::move(request));
  deliver(*this, request);
}

void PredictorActor::on(Predict& message) {
  if (!needs_source(message)) return start_run(*imported_, nullptr, message, false);
  if (is_stopping_) return;
  if (!source_) return wait_for_source(message);
  const Imported model = import_for(message.inputs);
  start_run(*model, model, message, false);
}

void PredictorActor::wait_for_source(Predict& request) {
  if (!is_reading_source_) {
    using Source = std::optional<OnnxModel>;
    auto read = make_reply<Source>([self = shared(*this)](std::exception_ptr error, Source model) {
      send(*self, SourceRead{std::move(error), std::move(model)});
    });
    scheduler().run_blocking(answering(read, [source = read_source_] { return Source(source()); }));
    is_reading_source_ = true;
  }
  const std::lock_guard lock(mutex_);
  if (!is_stopping_) waiting_for_source_.push_back(std::move(request));
}

void PredictorActor::on(SourceRead& message) {
  is_reading_source_ = false;
  if (!source_) source_ = std::move(message.model);
  std::unique_lock lock(mutex_);
  std::list<Predict> waiting = std::exchange(waiting_for_source_, {});
  lock.unlock();
  for (Predict& request : waiting) {
    if (message.error) {
      request.reply.fail(message.error);
    } else {
      deliver(*this, request);
    }
  }
}

void PredictorActor::compile(Reply<std::vector<Tensor>> reply) {
  if (!imported_) return reply.succeed();
  Predict request{std::vector<Tensor>(inputs.size()), std::move(reply)};
  start_run(*imported_, nullptr, request, true);
}

std::shared_ptr<const Decoder> PredictorActor::decoder(const DecoderNames& names) {
  if (signature.inputs.size() != inputs.size())
    fail(Errc::unsupported, "a language model must declare the rank of each input and output");
  const std::lock_guard lock(decoders_mutex_);
  for (const auto& [its_names, decoder] : decoders_) {
    if (its_names == names) return decoder;
  }
  return decoders_.emplace_back(names, make_decoder(signature, names)).second;
}

PredictorActor::Imported PredictorActor::import_for(const std::vector<Tensor>& tensors) {
  std::vector<int> ranks;
  ranks.reserve(tensors.size());
  for (const Tensor& tensor : tensors) ranks.push_back(tensor ? tensor.shape().rank() : -1);
  const auto found = std::ranges::find_if(imports_, [&](const Imported& model) {
    return std::ranges::equal(model->inputs, ranks, {},
                              [](const Value& input) { return input ? input.rank() : -1; });
  });
  if (found != imports_.end()) {
    imports_.splice(imports_.begin(), imports_, found);
  } else if (source_) {
    onnx::ImportBudget budget(onnx::ImportBudget::Limits{});
    imports_.push_front(std::make_shared<onnx::ImportedModel>(
        onnx::import_to_run(onnx::Model::of(*source_), ranks, budget)));
    if (imports_.size() > most_imports_) imports_.pop_back();
  }
  return imports_.front();
}

void PredictorActor::start_run(const onnx::ImportedModel& model, Imported kept, Predict& request,
                               bool only_compiles) {
  Feeds feeds;
  feeds.reserve(request.inputs.size());
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    if (model.inputs[i]) feeds.push_back({model.inputs[i], std::move(request.inputs[i])});
  }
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
  std::list<Predict> withdrawn;  // Dropping a request cancels it, which is done outside the lock.
  std::unique_lock lock(mutex_);
  const auto waiting = std::ranges::find(waiting_for_source_, message.id,
                                         [](const Predict& request) { return request.reply.id(); });
  if (waiting != waiting_for_source_.end())
    return withdrawn.splice(withdrawn.end(), waiting_for_source_, waiting);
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
  std::list<Predict> waiting = std::exchange(waiting_for_source_, {});
  lock.unlock();
  waiting.clear();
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
