#pragma once

#include <functional>
#include <memory>
#include <utility>

#include <troupe/op.hpp>

namespace troupe::test {

/// Applies an op named "probe", whose result has the type of `x`, and whose kernel is `kernel`.
inline Value probe(const Arg& x, Kernel kernel) {
  struct Probe final : Op {
    explicit Probe(Kernel given) : kernel(std::move(given)) {}
    std::string_view name() const override { return "probe"; }
    TensorType infer(const Operands& in) const override { return in[0]; }
    Kernel prepare(const KernelSetup& /*setup*/) const override { return kernel; }
    Kernel kernel;
  };
  return apply_op(std::make_shared<Probe>(std::move(kernel)), {x});
}

/// Passes the f32 `x` on unchanged, and calls `effect` in each run.
inline Value tap(const Arg& x, std::function<void()> effect) {
  return probe(x, {.compute = [effect = std::move(effect)](const KernelCall& call) {
                 effect();
                 std::ranges::copy(call.input<float>(0), call.output<float>().begin());
               }});
}

}  // namespace troupe::test
