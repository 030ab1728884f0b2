#include <troupe/predictor.hpp>

#include "actors/core/supervision/supervisor_actor.hpp"
#include "actors/jobs/serving/predictor_actor.hpp"
#include "engine/graph/ports.hpp"

namespace troupe {

using namespace detail;

Predictor::Predictor(const Parent& parent, const OnnxModel& model, const SessionOptions& options)
    : actor_(launch<PredictorActor>(parent, "predictor",
                                    SessionActor::of(Session(parent, Graph(), options)), model,
                                    options.max_plans)) {}

Predictor::Predictor(const Parent& parent, const Session& session, const Signature& signature)
    : actor_(launch<PredictorActor>(parent, "predictor", SessionActor::of(session), signature)) {}

std::shared_ptr<Endpoint> Predictor::endpoint_of(const Parent& parent) {
  return SupervisorActor::of(parent);
}

void Predictor::start_load(const Parent& parent, const std::filesystem::path& path,
                           const SessionOptions& options, Reply<Predictor>& reply) {
  SupervisorActor::of(parent)->scheduler().run_blocking(answering(
      reply, [parent, path, options] { return Predictor(parent, read_onnx(path), options); }));
}

Predictor Predictor::load(const Parent& parent, const std::filesystem::path& path,
                          const SessionOptions& options) {
  return block<Predictor>(*endpoint_of(parent), "load",
                          [&](auto& reply) { start_load(parent, path, options, reply); });
}

const std::shared_ptr<Endpoint>& Predictor::endpoint() const {
  if (!actor_) fail(Errc::invalid_argument, "the predictor is null");
  return actor_;
}

const std::vector<Port>& Predictor::inputs() const { return PredictorActor::of(*this).inputs; }
const std::vector<Port>& Predictor::outputs() const { return PredictorActor::of(*this).outputs; }

std::vector<PlanInfo> Predictor::plans() const { return PredictorActor::of(*this).plans(); }

void Predictor::start_run(const NamedTensors& inputs, Reply<NamedTensors>& reply) const {
  PredictorActor& actor = PredictorActor::of(*this);
  std::vector<Tensor> ordered = in_port_order(actor.inputs, inputs);
  for (std::size_t i = 0; i < ordered.size(); ++i) require_fit(actor.inputs[i], ordered[i].type());
  auto named = converting<std::vector<Tensor>>(reply, [&actor](std::vector<Tensor> results) {
    return by_name(actor.outputs, std::move(results));
  });
  send(actor, PredictorActor::Predict{std::move(ordered), std::move(named)});
}

NamedTensors Predictor::run(const NamedTensors& inputs) const {
  return block<NamedTensors>(*endpoint(), "run", [&](auto& reply) { start_run(inputs, reply); });
}

}  // namespace troupe
