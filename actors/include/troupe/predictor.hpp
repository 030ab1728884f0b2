#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include <troupe/onnx.hpp>
#include <troupe/runtime.hpp>
#include <troupe/session.hpp>

namespace troupe {
namespace detail {
class PredictorActor;
/// The path of a model's file, or its contents.
using ModelFile = std::variant<std::filesystem::path, Tensor>;
}  // namespace detail

/// Runs a model on named tensors. Several runs may be in progress at once, and one plan serves
/// inputs of every shape. Copies refer to the same predictor and may be used from any thread.
class Predictor {
 public:
  /// Runs `model` in a session of its own, which is made with `options`. It imports the model on
  /// the calling thread, and throws if that fails. The first run takes longer, since it also
  /// compiles the plan. The predictor keeps no reference to `model`, unless the model leaves the
  /// rank of an input open, or has optional inputs.
  Predictor(const Parent& parent, const OnnxModel& model, const SessionOptions& options = {});
  /// Runs a part of `session`'s graph. Each run reads the variables' current values.
  Predictor(const Parent& parent, const Session& session, const Signature& signature);

  /// Makes a predictor for an ONNX file, and compiles its plan, so that the first run is as quick
  /// as any other. The file is read on the runtime's file thread, and the weights are held only
  /// once. They count toward `options.memory` as they are read. It fails as `read_onnx` does, or
  /// with `Errc::out_of_memory`, and can be cancelled.
  template <CompletionFor<Predictor> Token = DefaultToken>
  static auto async_load(const Parent& parent, std::filesystem::path path,
                         const SessionOptions& options = {}, Token&& token = {}) {
    return initiate_load(parent, std::move(path), options, std::forward<Token>(token));
  }
  static Predictor load(const Parent& parent, const std::filesystem::path& path,
                        const SessionOptions& options = {});
  /// The same for the bytes of `contents`, which are those of a file with no external data.
  template <CompletionFor<Predictor> Token = DefaultToken>
  static auto async_parse(const Parent& parent, Tensor contents, const SessionOptions& options = {},
                          Token&& token = {}) {
    return initiate_load(parent, std::move(contents), options, std::forward<Token>(token));
  }
  static Predictor parse(const Parent& parent, const Tensor& contents,
                         const SessionOptions& options = {});

  /// A null predictor, as a failed `async_load` gives beside its error. Using it throws.
  Predictor() = default;
  explicit operator bool() const noexcept { return actor_ != nullptr; }

  const std::vector<Port>& inputs() const;
  /// The inputs of an ONNX model that have an initializer, and that a run may leave out. The first
  /// run that gives some combination of them imports and compiles the model again. For that, a
  /// predictor that was loaded from a file of over 4 MiB reads it again, and fails if it has
  /// changed.
  const std::vector<Port>& optional_inputs() const;
  /// For an ONNX model, the shapes are those that its file declares. Runs are not held to them.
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

  /// Cancels the runs in progress and all later ones, and completes when they have ended. The
  /// weights are freed with the last copy of the predictor. Safe to repeat.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_stop(Token&& token = {}) const {
    return detail::initiate<void>(
        endpoint(), "stop", [self = *this](auto& reply) { self.start_stop(reply); },
        std::forward<Token>(token));
  }
  void stop() const;

 private:
  friend detail::PredictorActor;
  template <class Token>
  static auto initiate_load(const Parent& parent, detail::ModelFile file,
                            const SessionOptions& options, Token&& token) {
    const std::shared_ptr<detail::Endpoint> loader = new_loader(parent);
    return detail::initiate<Predictor>(
        loader, "load",
        [target = loader.get(), parent, file = std::move(file), options](auto& reply) {
          start_load(*target, parent, file, options, reply);
        },
        std::forward<Token>(token));
  }
  static Predictor load_file(const Parent& parent, const detail::ModelFile& file,
                             const SessionOptions& options);
  static std::shared_ptr<detail::Endpoint> new_loader(const Parent& parent);
  static void start_load(detail::Endpoint& loader, const Parent& parent,
                         const detail::ModelFile& file, const SessionOptions& options,
                         detail::Reply<Predictor>& reply);
  const std::shared_ptr<detail::Endpoint>& endpoint() const;
  void start_run(const NamedTensors& inputs, detail::Reply<NamedTensors>& reply) const;
  void start_stop(detail::Reply<void>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe
