#include "engine/ops/row_norm.hpp"

#include <numeric>

#include "engine/ops/tuple_op.hpp"
#include "engine/ops/view.hpp"

namespace troupe::detail {
namespace {

class RowNorm final : public Builtin {
 public:
  RowNorm(const RowNormSpec& spec, bool has_scale, bool has_bias)
      : Builtin(spec.centres ? "layer_norm" : "rms_norm", {{"axis", spec.axis},
                                                           {"epsilon", spec.epsilon},
                                                           {"has_scale", has_scale},
                                                           {"has_bias", has_bias}}),
        spec_(spec),
        has_scale_(has_scale),
        has_bias_(has_bias) {}

  const RowNormSpec& spec() const { return spec_; }
  Shape row_shape(const Shape& x) const { return sub_shape(x, spec_.axis, x.rank()); }

  TensorType infer(const Operands& in) const override {
    require_floating(in[0]);
    return {in.common_dtype(), in[0].shape};
  }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return from.operand == 0 && from.axis < spec_.axis ? from.axis : -1;
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[0].shape;
  }
  RowSplit row_split(const KernelSetup& /*setup*/) const override {
    return {spec_.axis, {spec_.axis}};
  }

  /// A function that describes the norm of a call's operands to a kernel function.
  auto describer(const Shape& x) const {
    return [length = row_shape(x).size(), spec = spec_, has_scale = has_scale_,
            has_bias = has_bias_](const KernelCall& call) -> kernels::Normalization {
      return {.length = length,
              .epsilon = spec.epsilon,
              .centres = spec.centres,
              .x = call.input_data(0),
              .scale = has_scale ? call.input_data(1) : nullptr,
              .bias = has_bias ? call.input_data(has_scale ? 2 : 1) : nullptr};
    };
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const Index rows = sub_shape(setup.out.shape, 0, spec_.axis).size();
    return split(setup, rows, memory_cost(setup.out.bytes() + (300 * rows)),
                 [norm_of = describer(setup.out.shape), normalize = arithmetic(setup).normalize](
                     const KernelCall& call, Range range) {
                   normalize(norm_of(call), range, call.output_data());
                 });
  }

  DeviceSupport device_support() const override { return DeviceSupport::expansion; }

  /// The expansion, before the scale and the bias.
  Value normalized(const Value& x) const {
    std::vector<int> axes(x.rank() - spec_.axis);
    std::iota(axes.begin(), axes.end(), spec_.axis);
    const Value centred = spec_.centres ? x - mean(x, axes, {.keep_dims = true}) : x;
    return centred * rsqrt(mean(square(centred), axes, {.keep_dims = true}) + spec_.epsilon);
  }

  std::vector<Value> expand(const std::vector<Value>& in) const override {
    const Value scaled = has_scale_ ? normalized(in[0]) * in[1] : normalized(in[0]);
    return {has_bias_ ? scaled + in.back() : scaled};
  }

  std::function<Value(std::size_t)> gradient_rule(const Backward& backward) const override;

 private:
  RowNormSpec spec_;
  bool has_scale_;
  bool has_bias_;
};

/// Its operands are those of the norm, and then the gradient of the norm's result. Its first result
/// is the gradient of `x`. The others are `[parts, length]`, and sum along their first axis to the
/// gradients of the scale and the bias. Each part covers a fixed share of the rows, so the sums do
/// not depend on the number of threads.
class RowNormGradient final : public TupleOp {
  static constexpr Index parts = 16;

 public:
  explicit RowNormGradient(const RowNorm& norm)
      : TupleOp(norm.spec().centres ? "layer_norm_gradient" : "rms_norm_gradient", 3,
                norm.attributes()),
        norm_(norm) {}

  void infer_results(const Operands& in, std::span<TensorType> out) const override {
    out[0] = in[0];
    out[1] = out[2] = {in[0].dtype, {parts, norm_.row_shape(in[0].shape).size()}};
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[0].shape;
    out[1].shape[1] = out[2].shape[1] = in[0].size(norm_.spec().axis, in[0].rank());
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const Shape& shape = setup.out.shape;
    const Index rows = sub_shape(shape, 0, norm_.spec().axis).size();
    const Index row_bytes = norm_.row_shape(shape).size() * size_of(setup.out.dtype);
    const auto differentiate = [=, norm_of = norm_.describer(shape), dy = setup.in.size() - 1,
                                kernel = arithmetic(setup).normalize_gradient](
                                   const KernelCall& call, Range range) {
      for (Index part = range.begin; part < range.end; ++part) {
        const auto row_of = [&](std::size_t result) {
          void* const sums = call.output_data(result);
          return sums != nullptr ? advance(sums, part * row_bytes) : nullptr;
        };
        kernel(norm_of(call), share(rows, parts, part),
               {call.input_data(dy), call.output_data(0), row_of(1), row_of(2)});
      }
    };
    return split(setup, parts, 3 * memory_cost(setup.out.bytes() + (200 * rows)), differentiate);
  }

  DeviceSupport device_support() const override { return DeviceSupport::expansion; }

  std::vector<Value> expand(const std::vector<Value>& in) const override {
    const Value& dy = in.back();
    const auto as_parts = [&](const Value& terms) {
      const Value total = sum(flatten(terms, norm_.spec().axis), 0, {.keep_dims = true});
      return pad(total, {0, 0}, {parts - 1, 0});
    };
    return {gradients_of_expansion(norm_, {in.begin(), in.end() - 1}, {&dy, 1})[0],
            as_parts(dy * norm_.normalized(in[0])), as_parts(dy)};
  }

 private:
  RowNorm norm_;
};

std::function<Value(std::size_t)> RowNorm::gradient_rule(const Backward& backward) const {
  std::vector<Arg> operands(backward.in.begin(), backward.in.end());
  operands.emplace_back(backward.gradient);
  return
      [this, &backward, all = make_tuple<RowNormGradient>(operands, *this)](std::size_t operand) {
        if (operand == 0) return all[0];
        return reshape_like(sum(all[operand == 1 && has_scale_ ? 1 : 2], 0), backward.in[operand]);
      };
}

}  // namespace

Value row_norm(const Arg& x, const Value& scale, const Value& bias, const RowNormSpec& spec) {
  const bool has_scale = scale && is_row_of(scale, x, spec.axis);
  const bool has_bias = bias && is_row_of(bias, x, spec.axis) && (has_scale || !scale);
  std::vector operands{x};
  if (has_scale) operands.emplace_back(scale);
  if (has_bias) operands.emplace_back(bias);
  Value result = make<RowNorm>(operands, spec, has_scale, has_bias);
  if (scale && !has_scale) result = result * scale;
  return bias && !has_bias ? result + bias : result;
}

bool is_row_of(const Value& parameter, const Value& x, int axis) {
  const Shape row = sub_shape(x.shape(), axis, x.rank());
  const Shape& shape = parameter.shape();
  return row.is_known() && shape.size() == row.size() && shape.rank() >= row.rank() &&
         shape.rank() <= x.rank() &&
         sub_shape(shape, shape.rank() - row.rank(), shape.rank()) == row;
}

const RowNormSpec* as_row_norm(const Op& op) {
  const auto* norm = dynamic_cast<const RowNorm*>(&op);
  return norm != nullptr ? &norm->spec() : nullptr;
}

}  // namespace troupe::detail
