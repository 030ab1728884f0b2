#include "engine/ops/random.hpp"

#include <atomic>

#include "engine/ops/builtin.hpp"
#include "engine/ops/half.hpp"
#include "engine/ops/internal.hpp"
#include "kernels/cpu/random.hpp"

namespace troupe {
namespace detail {
namespace {

using kernels::Distribution;

/// Its first operand is `RandomKey::draw`. An optional second operand supplies the result's type
/// and shape.
class Random final : public Builtin {
 public:
  Random(Distribution distribution, std::uint64_t seed, const TensorType& type = {})
      : Builtin(distribution == Distribution::uniform ? "random_uniform" : "random_normal",
                {{"seed", seed}, {"dtype", type.dtype}, {"shape", type.shape.dims()}}, {.data = 1}),
        distribution_(distribution),
        seed_(seed),
        type_(type) {}

  TensorType infer(const Operands& in) const override {
    if (in[0] != TensorType{i64, {}}) fail(Errc::type_mismatch, "the draw is {}, not i64[]", in[0]);
    if (!type_.shape.is_known()) fail(Errc::invalid_argument, "{} has an open dimension", type_);
    const TensorType& type = in.size() == 2 ? in[1] : type_;
    require_floating(type);
    return type;
  }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    if (in.size() == 2) out[0].shape = in[1].shape;
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const Index size = setup.out.shape.size();
    const auto fill = [distribution = distribution_, seed = seed_, dtype = setup.out.dtype](
                          const KernelCall& call, Range range) {
      const auto draw = static_cast<std::uint64_t>(call.input<Index>(0)[0]);
      kernels::fill_random(distribution, {seed, draw}, dtype, call.output_data(), range);
    };
    return split(setup, size, 8.0 * static_cast<double>(size), fill, element_grain);
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    const Index size = setup.out.shape.size();
    lowering.add(
        {setup.out.dtype, kernels::ceil_div(size, 2), device::Random{distribution_, seed_, size}},
        {Lowering::operand(0)});
  }

 private:
  Distribution distribution_;
  std::uint64_t seed_;
  TensorType type_;
};

/// Uniform numbers of f32, cut to the digits of `dtype`. Rounding them would sometimes give 1.
Value rounded_down(const Value& uniform, DType dtype) {
  const int steps = 1 << (dtype == f16 ? std::numeric_limits<Float16>::digits
                                       : std::numeric_limits<BFloat16>::digits);
  return rounded(apply_unary(kernels::Unary::floor, uniform * steps) / steps, dtype);
}

/// Its operand only says which graph it joins.
class NextDraw final : public Op {
 public:
  std::string_view name() const override { return "next_draw"; }
  TensorType infer(const Operands& /*in*/) const override { return {i64, {}}; }

  Kernel prepare(const KernelSetup& /*setup*/) const override {
    const auto count = [this](const KernelCall& call) {
      call.output<Index>()[0] = draws_.fetch_add(1, std::memory_order_relaxed);
    };
    return {.compute = count, .cost = 10};
  }

 private:
  mutable std::atomic<Index> draws_ = 0;
};

}  // namespace

Value next_draw(const Graph& graph) { return make<NextDraw>({graph.constant(scalar(false))}); }
bool is_next_draw(const Op& op) { return dynamic_cast<const NextDraw*>(&op) != nullptr; }

}  // namespace detail

using namespace detail;

Value random_uniform(const TensorType& type, const RandomKey& key) {
  if (is_half(type.dtype)) return rounded_down(random_uniform({f32, type.shape}, key), type.dtype);
  return make<Random>({key.draw}, Distribution::uniform, key.seed, type);
}

Value random_normal(const TensorType& type, const RandomKey& key) {
  if (is_half(type.dtype)) return rounded(random_normal({f32, type.shape}, key), type.dtype);
  return make<Random>({key.draw}, Distribution::normal, key.seed, type);
}

Value random_uniform_like(const Arg& like, const RandomKey& key) {
  const Value wide = make<Random>({key.draw, widened(like)}, Distribution::uniform, key.seed);
  return is_half(like.dtype()) ? rounded_down(wide, like.dtype()) : wide;
}

Value random_normal_like(const Arg& like, const RandomKey& key) {
  return rounded(make<Random>({key.draw, widened(like)}, Distribution::normal, key.seed),
                 like.dtype());
}

Value dropout(const Arg& x, double rate, const RandomKey& key) {
  if (is_half(x.dtype())) return rounded(dropout(widened(x), rate, key), x.dtype());
  const bool valid = rate >= 0 && rate < 1;
  if (!valid)
    reject("dropout", x, make_error(Errc::invalid_argument, "the rate {} is not in [0, 1)", rate));
  return where(less(random_uniform_like(x, key), rate), 0, x * (1 / (1 - rate)));
}

}  // namespace troupe
