#include <troupe/optim.hpp>

#include <algorithm>

#include "engine/ops/builtin.hpp"

namespace troupe::optim {
namespace {

using namespace detail;

/// A vector that has the sum of the squares of each operand.
struct SumsOfSquares final : Builtin {
  SumsOfSquares() : Builtin("sums_of_squares") {}

  TensorType infer(const Operands& in) const override {
    require_floating(in[0]);
    return {in.common_dtype(), {static_cast<Index>(in.size())}};
  }

  // Each block is squared in scratch memory, where it stays in the cache until it is summed. The
  // blocks' sums follow it there.
  Kernel prepare(const KernelSetup& setup) const override {
    constexpr Index block = 2048;
    const std::span sizes = setup.context->memory->array<Index>(setup.in.size());
    double cost = 0;
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      sizes[i] = setup.in[i].shape.size();
      cost += memory_cost(setup.in[i].bytes());
    }
    const Index bytes = size_of(setup.out.dtype);
    const auto add_up = [=, square = arithmetic(setup).unary(kernels::Unary::square),
                         sum = arithmetic(setup).reduce(kernels::Reducer::sum)](
                            const KernelCall& call, Range operands) {
      void* const sums = advance(call.scratch(), block * bytes);
      for (Index i = operands.begin; i < operands.end; ++i) {
        void* const total = advance(call.output_data(), i * bytes);
        const Index blocks = kernels::ceil_div(sizes[i], block);
        for (Index j = 0; j < blocks; ++j) {
          const Index count = std::min(block, sizes[i] - (j * block));
          square(advance(call.input_data(i), j * block * bytes), call.scratch(), count);
          sum(call.scratch(), blocks == 1 ? total : advance(sums, j * bytes), {.length = count}, 1);
        }
        if (blocks != 1) sum(sums, total, {.length = blocks}, 1);
      }
    };
    Kernel kernel = split(setup, std::ssize(sizes), cost, add_up);
    kernel.scratch_bytes = (block + kernels::ceil_div(std::ranges::max(sizes), block)) * bytes;
    return kernel;
  }

  DeviceSupport device_support() const override { return DeviceSupport::expansion; }

  std::vector<Value> expand(const std::vector<Value>& in) const override {
    std::vector<Value> sums;
    sums.reserve(in.size());
    for (const Value& x : in) sums.push_back(unsqueeze(sum(square(x)), 0));
    return {concat(sums, 0)};
  }

  Value gradient(const Backward& backward, std::size_t operand) const override {
    const auto i = static_cast<Index>(operand);
    return backward.in[operand] * (2 * squeeze(slice(backward.gradient, {{0, i, i + 1}}), 0));
  }
};

}  // namespace

Value global_norm(const std::vector<Value>& values) {
  if (values.empty()) fail(Errc::invalid_argument, "global_norm needs at least one value");
  std::vector<Arg> operands;
  operands.reserve(values.size());
  for (const Value& value : values) operands.emplace_back(cast(value, values[0].dtype()));
  return sqrt(sum(make<SumsOfSquares>(operands)));
}

std::vector<Value> clip_by_global_norm(const std::vector<Value>& gradients, double max_norm) {
  if (!(max_norm > 0)) fail(Errc::invalid_argument, "max_norm is {}, not positive", max_norm);
  const Value scale = minimum(max_norm / (global_norm(gradients) + 1e-6), 1);
  std::vector<Value> clipped = gradients;
  for (Value& gradient : clipped) gradient = gradient * cast(scale, gradient.dtype());
  return clipped;
}

}  // namespace troupe::optim
