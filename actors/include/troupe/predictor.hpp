#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include <troupe/onnx.hpp>
#include <troupe/runtime.hpp>
#include <troupe/session.hpp>

namespace troupe {
namespace detail {
class PredictorActor;
}

/// Runs a model on named tensors. Several runs may be in progress at once. The first run with each
/// set of input shapes takes longer, since it also compiles a plan. Copies refer to the same
/// predictor and may be used from any thread.
class Predictor {
 public:
  /// Runs `model` in a session of its own, which is made with `options`.
  Predictor(const Parent& parent, const OnnxModel& model, const SessionOptions& options = {});
  /// Runs a part of `session`'s graph. Each run reads the variables' current values.
  Predictor(const Parent& parent, const Session& session, const Signature& signature);

  /// Reads an ONNX file on the runtime's file thread, and makes a predictor for that model.
  template <CompletionFor<Predictor> Token = DefaultToken>
  static auto async_load(const Parent& parent, std::filesystem::path path,
                         const SessionOptions& options = {}, Token&& token = {}) {
    return detail::initiate<Predictor>(
        endpoint_of(parent), "load",
        [parent, path = std::move(path), options](auto& reply) {
          start_load(parent, path, options, reply);
        },
        std::forward<Token>(token));
  }
  static Predictor load(const Parent& parent, const std::filesystem::path& path,
                        const SessionOptions& options = {});

  /// A null predictor, as a failed `async_load` gives beside its error. Using it throws.
  Predictor() = default;
  explicit operator bool() const noexcept { return actor_ != nullptr; }

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// The plans that its session has compiled.
  std::vector<PlanInfo> plans() const;

  /// Takes a tensor for each input, and gives one for each output.
  template <CompletionFor<NamedTensors> Token = DefaultToken>
  auto async_run(NamedTensors inputs, Token&& token = {}) const {
    return detail::initiate<NamedTensors>(
        endpoint(), "run",
        [self = *this, inputs = std::move(inputs)](auto& reply) { self.start_run(inputs, reply); },
        std::forward<Token>(token));
  }
  NamedTensors run(const NamedTensors& inputs) const;

 private:
  friend detail::PredictorActor;
  static std::shared_ptr<detail::Endpoint> endpoint_of(const Parent& parent);
  static void start_load(const Parent& parent, const std::filesystem::path& path,
                         const SessionOptions& options, detail::Reply<Predictor>& reply);
  const std::shared_ptr<detail::Endpoint>& endpoint() const;
  void start_run(const NamedTensors& inputs, detail::Reply<NamedTensors>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe
