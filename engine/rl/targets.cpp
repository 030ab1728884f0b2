#include <troupe/rl/targets.hpp>

#include <troupe/autodiff.hpp>

#include "engine/ops/builtin.hpp"
#include "engine/ops/view.hpp"
#include "engine/rl/checks.hpp"

namespace troupe::rl {
namespace {

using namespace detail;

/// `y[t] = x[t] + decay[t] * y[t + 1]` along the first axis, with 0 past its end.
struct DiscountedSum final : Builtin {
  DiscountedSum() : Builtin("discounted_sum") {}

  TensorType infer(const Operands& in) const override {
    require_floating(in[0]);
    if (!in[0].shape.is_compatible(in[1].shape))
      fail(Errc::shape_mismatch, "{} and {} differ in shape", in[0], in[1]);
    return {in.common_dtype(), in[0].shape};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const Index size = setup.out.shape.size();
    const Index row = size / setup.out.shape[0];
    const auto accumulate = [=]<class T>(const KernelCall& call, T zero) {
      const std::span<const T> x = call.input<T>(0);
      const std::span<const T> decay = call.input<T>(1);
      const std::span<T> y = call.output<T>();
      for (Index i = size; i-- > 0;) y[i] = x[i] + (i + row < size ? decay[i] * y[i + row] : zero);
    };
    const auto compute = [=, is_single = setup.out.dtype == f32](const KernelCall& call) {
      is_single ? accumulate(call, 0.F) : accumulate(call, 0.0);
    };
    return {.compute = keep(setup, compute), .cost = static_cast<double>(size)};
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    const kernels::Around shape = around(setup.out.shape, 0, 1);
    lowering.add({setup.out.dtype, shape.inner, device::RunningSum{shape, true, true}},
                 {Lowering::operand(0), Lowering::operand(1)});
  }
};

/// The parts that GAE and V-trace share.
struct Differences {
  Differences(std::string_view name, const Outcomes& outcomes, double gamma, double lambda) {
    require_fraction("gamma", gamma);
    require_fraction("lambda", lambda);
    if (outcomes.reward.rank() == 0) fail(Errc::shape_mismatch, "{} needs an axis of time", name);
    // Shapes must be equal, since broadcasting `[n]` with `[n, 1]` would silently give a wrong
    // result.
    const auto checked = [&](const Value& part) {
      return require_same_shape(name, part, outcomes.reward);
    };
    value = stop_gradient(checked(outcomes.value));
    const Value terminated = checked(outcomes.terminated);
    next_value = where(terminated, 0, stop_gradient(checked(outcomes.next_value)));
    error = stop_gradient(outcomes.reward) - value + gamma * next_value;
    discount = where(maximum(terminated, checked(outcomes.truncated)), 0, full_like(value, gamma));
  }

  Value value;
  Value next_value;  // 0 past the end of an episode, whatever was given.
  Value error;       // The temporal difference.
  Value discount;    // The weight of the next step: gamma, or 0 where a new episode starts.
};

}  // namespace

Targets gae(const Outcomes& outcomes, const GaeOptions& options) {
  const Differences steps("gae", outcomes, options.gamma, options.lambda);
  const Value advantage = make<DiscountedSum>({steps.error, steps.discount * options.lambda});
  return {advantage, advantage + steps.value};
}

Targets vtrace(const Outcomes& outcomes, const Arg& log_ratio, const VtraceOptions& options) {
  const Differences steps("vtrace", outcomes, options.gamma, options.lambda);
  for (const double cap : {options.rho_bar, options.c_bar, options.pg_rho_bar})
    require_positive("a cap on the importance ratio", cap);
  const Value ratio = exp(stop_gradient(require_same_shape("vtrace", log_ratio, outcomes.reward)));
  const Value correction =
      make<DiscountedSum>({minimum(ratio, options.rho_bar) * steps.error,
                           steps.discount * options.lambda * minimum(ratio, options.c_bar)});

  // Within an episode, the next step's target takes the place of `next_value`.
  const Value target = steps.value + correction;
  const Value next_target =
      concat({slice(target, {{.begin = 1}}), slice(steps.next_value, {{.begin = -1}})}, 0);
  const Value advantage = steps.error + steps.discount * (next_target - steps.next_value);
  return {minimum(ratio, options.pg_rho_bar) * advantage, target};
}

}  // namespace troupe::rl
