#pragma once

#include <list>
#include <optional>

#include <troupe/predictor.hpp>

#include "actors/services/session/session_actor.hpp"
#include "engine/decoding/decoder.hpp"
#include "io/onnx/import.hpp"

namespace troupe::detail {

/// A model as a predictor needs it.
struct PreparedModel {
  /// Imports `model` if it declares its ranks, and keeps it if some runs need another import.
  static PreparedModel of(const OnnxModel& model);
  /// The same for a file. It charges the weights to `ledger`, and blocks.
  static PreparedModel read(const ModelFile& file, const std::stop_token& stop,
                            const std::shared_ptr<Ledger>& ledger);

  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  std::vector<Port> optional_inputs{};
  /// It is null if the model leaves the rank of an input open, and serves no run that gives an
  /// optional input.
  std::shared_ptr<const onnx::ImportedModel> imported{};
  // For the runs that `imported` does not serve, one of these two is set.
  std::optional<OnnxModel> source{};
  std::function<OnnxModel()> read_source{};  ///< It blocks.
  /// Counts the weights that are held as the file has them. It is null if they are the caller's.
  std::shared_ptr<Ledger> ledger{};
};

/// Turns each request into one run of a session, whose credits bound the runs. Stopping cancels
/// them, and waits until they have ended.
///
/// As in a session, a request starts on its caller's thread and is answered by its run, with no
/// message. The exceptions are a model that leaves the rank of an input open, and a request that
/// gives optional inputs. Those requests pass through the mailbox, where the model is imported for
/// each new combination of ranks and optional inputs.
class PredictorActor final : public Service {
 public:
  static PredictorActor& of(const Predictor& handle) {
    return static_cast<PredictorActor&>(*handle.endpoint());
  }
  /// Makes a predictor, and a session for it.
  static Predictor start(const Parent& parent, PreparedModel model, const SessionOptions& options);

  /// `session` must be the pointer that a `Session` holds, which keeps the session running. At most
  /// `most_imports` combinations of ranks are kept.
  PredictorActor(Place place, std::shared_ptr<SessionActor> session, PreparedModel model,
                 int most_imports = 1);

  /// Inputs are as `in_port_order` gives them, and results are in the order of the ports. The
  /// sender has checked the inputs' types.
  struct Predict {
    std::vector<Tensor> inputs;
    Reply<std::vector<Tensor>> reply;
  };

  struct SourceRead {
    std::exception_ptr error;
    std::optional<OnnxModel> model;
  };
  void on(Predict& message);
  void on(SourceRead& message);
  void on(Withdraw& message);

  // The rest may be used from any thread.

  /// Does what sending `request` does. The answer can arrive before this returns.
  void predict(Predict request);
  /// Answers, with no tensors, once the plan is compiled. That is at once if ranks are open.
  void compile(Reply<std::vector<Tensor>> reply);
  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override;
  /// The model as a decoder. It is made once for each set of names, since graphs only grow.
  std::shared_ptr<const Decoder> decoder(const DecoderNames& names);
  SessionActor& session() const { return *session_; }
  std::vector<PlanInfo> plans() const { return session_->plans().infos(); }

  const std::vector<Port> inputs;
  const std::vector<Port> optional_inputs;
  const std::vector<Port> outputs;
  /// The graph's value for each port. It is empty if a run decides the rank of an input or an
  /// output. The large constants of an imported model's graph may be gone, and must not be read.
  const Signature signature;

 private:
  using Imported = std::shared_ptr<const onnx::ImportedModel>;

  /// A request, and the id of its run in the session.
  struct InFlight {
    RequestId request;
    RequestId run;
  };

  void add_details(ActorSnapshot& snapshot) const override;
  bool needs_source(const Predict& request) const {
    return !imported_ || request.inputs.size() > inputs.size();
  }
  void wait_for_source(Predict& request);
  Imported import_for(const std::vector<Tensor>& tensors);
  /// `kept` is null for `imported_`, and otherwise keeps `model` alive until the run has ended.
  void start_run(const onnx::ImportedModel& model, Imported kept, Predict& request,
                 bool only_compiles);
  void end_run(RequestId run) noexcept;
  void finish_stopping(std::unique_lock<BriefMutex>& lock) noexcept;

  const std::shared_ptr<SessionActor> session_;
  const Imported imported_;
  const std::function<OnnxModel()> read_source_;
  const std::shared_ptr<Ledger> ledger_;

  // Only messages touch these four.
  std::optional<OnnxModel> source_;
  bool is_reading_source_ = false;
  std::list<Imported> imports_;  // The most recently used is first.
  std::size_t most_imports_;

  std::mutex decoders_mutex_;
  std::vector<std::pair<DecoderNames, std::shared_ptr<const Decoder>>> decoders_;

  BriefMutex mutex_;
  std::shared_ptr<SessionActor> session_handle_;  // Null once this actor has stopped.
  std::vector<InFlight> in_flight_;
  std::list<Predict> waiting_for_source_;
  std::atomic<bool> is_stopping_ = false;
  emergency::Vector<Reply<void>> stop_replies_;
};

/// `tensors` under the names of `ports`.
NamedTensors by_name(const std::vector<Port>& ports, std::vector<Tensor> tensors);

}  // namespace troupe::detail
