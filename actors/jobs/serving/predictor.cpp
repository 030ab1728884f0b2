#include <troupe/predictor.hpp>

#include "actors/jobs/serving/model_loader.hpp"
#include "engine/graph/ports.hpp"

namespace troupe {

using namespace detail;

Predictor::Predictor(const Parent& parent, const OnnxModel& model, const SessionOptions& options)
    : Predictor(PredictorActor::start(parent, PreparedModel::of(model), options)) {}

Predictor::Predictor(const Parent& parent, const Session& session, const Signature& signature) {
  const std::shared_ptr<SessionActor> actor = SessionActor::of(session);
  PreparedModel model{ports_of(signature.inputs), ports_of(signature.outputs)};
  onnx::ImportedModel part{actor->graph()};
  for (const NamedValue& input : signature.inputs) part.inputs.push_back(input.value);
  for (const NamedValue& output : signature.outputs) part.fetches.push_back(output.value);
  actor->require_own({}, part.inputs);
  actor->require_own({}, part.fetches);
  model.imported = std::make_shared<onnx::ImportedModel>(std::move(part));
  actor_ = launch<PredictorActor>(parent, "predictor", actor, std::move(model));
}

std::shared_ptr<Endpoint> Predictor::new_loader(const Parent& parent) {
  return launch<ModelLoader>(parent, "loader");
}

void Predictor::start_load(Endpoint& loader, const Parent& parent, const ModelFile& file,
                           const SessionOptions& options, Reply<Predictor>& reply) {
  send(static_cast<ModelLoader&>(loader),
       ModelLoader::Load{parent, file, options, std::move(reply)});
}

Predictor Predictor::load(const Parent& parent, const std::filesystem::path& path,
                          const SessionOptions& options) {
  return load_file(parent, path, options);
}

Predictor Predictor::parse(const Parent& parent, const Tensor& contents,
                           const SessionOptions& options) {
  return load_file(parent, contents, options);
}

Predictor Predictor::load_file(const Parent& parent, const ModelFile& file,
                               const SessionOptions& options) {
  const std::shared_ptr<Endpoint> loader = new_loader(parent);
  return block<Predictor>(*loader, "load",
                          [&](auto& reply) { start_load(*loader, parent, file, options, reply); });
}

const std::shared_ptr<Endpoint>& Predictor::endpoint() const {
  if (!actor_) fail(Errc::invalid_argument, "the predictor is null");
  return actor_;
}

const std::vector<Port>& Predictor::inputs() const { return PredictorActor::of(*this).inputs; }
const std::vector<Port>& Predictor::optional_inputs() const {
  return PredictorActor::of(*this).optional_inputs;
}
const std::vector<Port>& Predictor::outputs() const { return PredictorActor::of(*this).outputs; }

std::vector<PlanInfo> Predictor::plans() const { return PredictorActor::of(*this).plans(); }

void Predictor::start_run(const NamedTensors& inputs, Reply<NamedTensors>& reply) const {
  PredictorActor& actor = PredictorActor::of(*this);
  std::vector<Tensor> ordered = in_port_order(actor.inputs, inputs, actor.optional_inputs);
  for (std::size_t i = 0; i < actor.inputs.size(); ++i)
    require_fit(actor.inputs[i], ordered[i].type());
  auto named = converting<std::vector<Tensor>>(reply, [&actor](std::vector<Tensor> results) {
    return by_name(actor.outputs, std::move(results));
  });
  actor.predict({std::move(ordered), std::move(named)});
}

NamedTensors Predictor::run(const NamedTensors& inputs) const {
  return block<NamedTensors>(*endpoint(), "run", [&](auto& reply) { start_run(inputs, reply); });
}

void Predictor::start_stop(Reply<void>& reply) const {
  PredictorActor::of(*this).dismiss(std::move(reply));
}

void Predictor::stop() const {
  block<void>(*endpoint(), "stop", [&](auto& reply) { start_stop(reply); });
}

}  // namespace troupe
