// Two ops defined outside the library: one with a gradient, and one that waits without a thread.
#include <algorithm>
#include <cmath>
#include <iostream>

#include <troupe/troupe.hpp>

using namespace troupe;
using namespace std::chrono_literals;

struct Softsign final : Op {
  std::string_view name() const override { return "softsign"; }
  TensorType infer(const Operands& in) const override { return in[0]; }

  Kernel prepare(const KernelSetup& /*setup*/) const override {
    return {.compute = [](const KernelCall& call) {
      std::ranges::transform(call.input<float>(0), call.output<float>().begin(),
                             [](float x) { return x / (1 + std::abs(x)); });
    }};
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return backward.gradient / square(1 + abs(backward.in[0]));
  }
};

/// Returns its operand after a millisecond, as a call to a remote service might.
struct Delay final : Op {
  explicit Delay(const Runtime& clock) : runtime(clock) {}
  std::string_view name() const override { return "delay"; }
  TensorType infer(const Operands& in) const override { return in[0]; }

  Kernel prepare(const KernelSetup& /*setup*/) const override {
    return {.start = [this](std::vector<Tensor> in, AsyncResult result) {
      runtime.async_sleep(1ms, [=](std::exception_ptr error) {
        if (error) {
          result.set_error(error);
        } else {
          result.set_value(in[0]);
        }
      });
    }};
  }

  const Runtime& runtime;
};

int main() {
  Runtime runtime;
  const Graph graph;
  const Value x = graph.input("x", f32, {});
  const Value y = apply_op(std::make_shared<Softsign>(), {x});
  const Value late_slope = apply_op(std::make_shared<Delay>(runtime), {gradients(y, {x})[0]});

  const std::vector<Tensor> results =
      Session(runtime, graph).run({{x, scalar(3.F)}}, {y, late_slope});
  std::cout << "softsign(3) = " << results[0].item<float>() << ", slope "
            << results[1].item<float>() << '\n';
}
