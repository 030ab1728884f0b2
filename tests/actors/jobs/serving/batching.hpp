#pragma once

#include "tests/support/models.hpp"

namespace troupe::test {

/// Passes its operand on after some virtual time, and notes what it was given.
class SlowKernel final : public Op {
 public:
  SlowKernel(const Runtime& runtime, const std::chrono::nanoseconds& time,
             std::vector<Tensor>& seen)
      : runtime_(runtime), time_(time), seen_(seen) {}

  std::string_view name() const override { return "slow"; }
  TensorType infer(const Operands& in) const override { return in[0]; }
  Kernel prepare(const KernelSetup& /*setup*/) const override {
    return {.start = [this](const std::vector<Tensor>& in, const AsyncResult& result) {
      seen_.push_back(tensor(in[0].values<float>(), in[0].shape()));
      runtime_.async_sleep(
          time_, [result, x = seen_.back()](const std::exception_ptr&) { result.set_value(x); });
    }};
  }

 private:
  const Runtime& runtime_;
  const std::chrono::nanoseconds& time_;
  std::vector<Tensor>& seen_;
};

struct Batching : OnStage {
  /// `y = factor * x`, for rows of `width`. It fails on a row that starts with a large number.
  Predictor model(float factor, std::int64_t width = 4) {
    const Graph graph;
    const Value x = graph.input("x", f32, {any_dim, width});
    const Value slow = apply_op(std::make_shared<SlowKernel>(runtime, time, seen), {x});
    const Value factors = graph.constant(Tensor::full({f32, {factor < 0 ? 0 : 100}}, factor));
    return {runtime,
            Session(runtime, graph),
            {{{"x", x}}, {{"y", slow * gather(factors, cast(slice(slow, {{1, 0, 1}}), i64))}}}};
  }

  static Tensor filled(double value, const Shape& shape = {4}) {
    return Tensor::full({f32, shape}, value);
  }

  Outcome<NamedTensors> ask(const Batcher& batcher, double value, const Shape& shape = {4}) const {
    return batcher.async_run({{"x", filled(value, shape)}}, stage.capture());
  }

  /// The rows of each batch so far.
  std::vector<std::int64_t> batch_sizes() const {
    std::vector<std::int64_t> sizes(seen.size());
    std::ranges::transform(seen, sizes.begin(),
                           [](const Tensor& batch) { return batch.shape()[0]; });
    return sizes;
  }

  /// Starts a request and leaves it running, so that later requests have to wait.
  Outcome<NamedTensors> occupy(const Batcher& batcher) const {
    auto running = ask(batcher, 0);
    stage.run_until_idle();
    return running;
  }

  std::chrono::nanoseconds time = 1s;
  std::vector<Tensor> seen;
};

}  // namespace troupe::test
