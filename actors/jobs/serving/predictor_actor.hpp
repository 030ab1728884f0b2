#pragma once

#include <map>
#include <optional>

#include <troupe/predictor.hpp>

#include "actors/services/session/session_actor.hpp"
#include "io/onnx/execution.hpp"

namespace troupe::detail {

/// Takes each request through the fragments of its model, each of which is a run of a session. The
/// session's credits bound them. Stopping cancels them, and waits until their runs have ended.
class PredictorActor final : public Service {
 public:
  static PredictorActor& of(const Predictor& handle) {
    return static_cast<PredictorActor&>(*handle.endpoint());
  }

  /// `session` must be the pointer that a `Session` holds, which keeps the session running.
  PredictorActor(Place place, std::shared_ptr<Endpoint> session, const OnnxModel& model,
                 int max_fragments);
  PredictorActor(Place place, std::shared_ptr<Endpoint> session, const Signature& signature);

  /// Inputs and results are in the order of the ports. The sender has checked the inputs' types.
  struct Predict {
    std::vector<Tensor> inputs;
    Reply<std::vector<Tensor>> reply;
  };
  struct FragmentEnded {
    RequestId id;
    std::exception_ptr error;
    std::vector<Tensor> results;
  };

  void on(Predict& message);
  void on(FragmentEnded& message);
  void on(Withdraw& message);
  void on(Stop& message);

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

  /// From any thread.
  std::vector<PlanInfo> plans() const;

  const std::vector<Port> inputs;
  const std::vector<Port> outputs;

 private:
  struct Prediction {
    Reply<std::vector<Tensor>> reply;
    std::optional<onnx::Execution> execution;
    RequestId run = 0;  // In the session.
    bool is_withdrawn = false;
  };

  SessionActor& session() const { return static_cast<SessionActor&>(*session_); }
  void advance(Prediction& prediction);
  void start_run(Prediction& prediction, const Feeds& feeds, const std::vector<Value>& fetches);
  void cancel(Prediction& prediction);
  void finish_stopping();

  std::shared_ptr<Endpoint> session_;
  const std::weak_ptr<Endpoint> watched_session_ = session_;
  std::optional<onnx::FragmentCache> fragments_;
  Feeds feeds_;  // Of a signature, with no tensors.
  std::vector<Value> fetches_;
  std::map<RequestId, Prediction> predictions_;
  bool stopped_ = false;
  emergency::Vector<Reply<void>> stop_replies_;
};

/// `tensors` under the names of `ports`.
NamedTensors by_name(const std::vector<Port>& ports, std::vector<Tensor> tensors);

}  // namespace troupe::detail
