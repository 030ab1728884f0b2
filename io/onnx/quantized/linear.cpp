#include <cmath>

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/half.hpp"
#include "engine/ops/view.hpp"
#include "io/onnx/format.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/quantized/quantized.hpp"

// QuantizeLinear and DequantizeLinear, and what is fused into them.
namespace troupe::detail::onnx {
namespace {

std::optional<double> known_number(const Call& call, const Value& value) {
  const Tensor known = value.rank() == 0 ? call.known(value) : Tensor();
  return known ? std::optional(as_number(known)) : std::nullopt;
}

/// Whether `scale` is known to keep levels apart and in order.
bool is_ordinary_scale(const Call& call, const Value& scale) {
  const double number = known_number(call, scale).value_or(0);
  return number > 1e-30 && number < 1e30;
}

/// Each element of `bias` in units of `scale`, where a quantizer has stored it as a whole number of
/// those that leaves room in i32 for a sum, and 0 elsewhere. It is null unless both are known.
Value whole_bias(const Call& call, const Value& bias, const Value& scale) {
  const Tensor reals = call.known(bias);
  const Tensor units = reals ? call.known(scale) : Tensor();
  if (!units || (units.size() != 1 && units.size() != reals.size())) return {};
  return call.table(reals.shape(), [&](Index i) {
    const double steps =
        double{reals.values<float>()[i]} / units.values<float>()[units.size() == 1 ? 0 : i];
    const bool is_whole = std::abs(steps - std::round(steps)) <= 3e-7 * std::abs(steps);
    return is_whole && std::abs(steps) < 0x1p24 ? static_cast<std::int32_t>(std::round(steps)) : 0;
  });
}

/// A quantization with one scale and one zero point, which looks for ops to join.
struct Target {
  const Call& call;
  Value scale;
  Value zero;
  LevelRange range;
  Value bias{};  ///< To be added first.

  /// The levels of `x` without a step of their own, or null. It looks through `depth` ops.
  Value fused(const Value& x, int depth) const {
    if (const auto source = as_dequantized(x)) return undoes(*source) ? source->levels : Value();
    if (const auto product = as_integer_product(x)) return with_levels(*product);
    const Node& node = node_of(x);
    if (depth == 0 || dynamic_cast<const Builtin*>(node.op.get()) == nullptr) return {};
    const std::string_view name = node.op->name();
    const auto operand = [&](std::size_t i) { return handle_of(*node.inputs[i]); };
    // The bias must stay on the last axis, which a squeezed convolution does.
    if (is_reshape(*node.op) &&
        (!bias || (operand(0).rank() > 0 && operand(0).shape()[-1] == x.shape()[-1]))) {
      std::vector<Arg> operands{fused(operand(0), depth - 1)};
      if (!operands[0]) return {};
      for (std::size_t i = 1; i < node.inputs.size(); ++i)
        operands.emplace_back(operand(i), node.where);
      return copy_node(node, operands);
    }
    if (bias) return {};
    Target inner = *this;
    if (name == "add") {
      const std::array terms{as_dequantized(operand(0)), as_dequantized(operand(1))};
      if (Value sum =
              terms[0] && terms[1] ? add_levels(*terms[0], *terms[1], scale, zero, range) : Value())
        return sum;
      const std::size_t side = operand(0).rank() == 1 ? 0 : 1;
      inner.bias = operand(side);
      const Value other = operand(1 - side);
      const bool is_bias = other.rank() > 1 && other.shape()[-1] != any_dim &&
                           inner.bias.shape() == Shape{other.shape()[-1]};
      return is_bias ? inner.fused(other, depth - 1) : Value();
    }
    if (name != "relu" && name != "maximum" && name != "minimum") return {};
    const std::optional<Index> bound =
        level_of(name == "relu" ? 0 : known_number(call, operand(1)));
    if (!bound) return {};
    (name == "minimum" ? inner.range.high : inner.range.low) = *bound;
    return inner.fused(operand(0), depth - 1);
  }

 private:
  std::optional<Index> level_of(std::optional<double> real) const {
    const std::optional<double> centre = known_number(call, zero);
    if (!real || std::isnan(*real) || !centre || !is_ordinary_scale(call, scale))
      return std::nullopt;
    const float steps = static_cast<float>(*real) / static_cast<float>(*known_number(call, scale));
    return static_cast<Index>(std::clamp<double>(std::nearbyint(steps) + *centre,
                                                 static_cast<double>(range.low),
                                                 static_cast<double>(range.high)));
  }

  bool undoes(const Quantized& source) const {
    const LevelRange all = LevelRange::of(zero.dtype());
    return !bias && source.is_per_tensor() && source.zero.dtype() == zero.dtype() &&
           range.low == all.low && range.high == all.high && is_ordinary_scale(call, scale) &&
           known_number(call, source.scale) == known_number(call, scale) &&
           known_number(call, zero) && known_number(call, source.zero) == known_number(call, zero);
  }

  Value with_levels(IntegerProduct product) const {
    if (!product.scale || product.zero) return {};
    if (bias) product.offset = bias / scale;
    // Adding the bias to the sums gives the very bits of a QLinearConv.
    if (const Value whole =
            bias && !product.bias ? whole_bias(call, bias, product.scale) : Value()) {
      product.bias = whole;
      product.offset = where(equal(whole, 0), product.offset, 0);
    }
    product.scale = product.scale / scale;
    product.zero = zero;
    product.range = range;
    return apply(product);
  }
};

/// The axis and the block of the node's parameters, for `x`. With one scale, they mean nothing.
Quantized with_granularity(const Call& call, Quantized x) {
  const bool has_axis = x.levels.rank() > 1 || call.find("axis") != nullptr;
  for (Value* parameter : {&x.scale, &x.zero}) {
    if (!has_axis && !parameter->shape().is_known()) *parameter = reshape(*parameter, {});
  }
  if (x.is_per_tensor()) return x;
  x.axis = call.axis(1, x.levels.rank());
  x.block = call.integer("block_size", 0);
  require(x.block >= 0 && x.block <= Index{1} << 40, "its block_size is out of range");
  return x;
}

Results quantize_linear(const Call& call) {
  Index type = call.integer("output_dtype", 0);
  if (type == 0) type = type_number(u8);
  const std::optional<Packing> packing = packing_numbered(type);
  const Value zero = call.has(2)
                         ? as_parameter(call[2])
                         : call.full({packing ? packing->dtype : checked_dtype(type), {}}, 0);
  if (!is_integer(zero.dtype()) || size_of(zero.dtype()) > 2)
    fail(Errc::type_mismatch, "its result cannot be {}", zero.dtype());
  int bits = packing ? packing->bits : 0;
  if (call.has(2)) bits = is_byte(zero.dtype()) ? stored_bits(call[2]) : 0;
  const LevelRange range = LevelRange::of(zero.dtype(), bits);

  const Index precision = call.integer("precision", 0);
  DType dtype = precision != 0 ? checked_dtype(precision) : call[1].dtype();
  if (dtype != f64) dtype = f32;
  const Value x = cast(widened(call[0]), dtype);
  const Quantized form = with_granularity(call, {x, cast(as_parameter(call[1]), dtype), zero});
  return {quantized(call, x, form.spread(form.scale), form.spread(form.zero), range)};
}

Results dequantize_linear(const Call& call) {
  const Index type = call.integer("output_dtype", 0);
  require(!call.has(2) || stored_bits(call[2]) <= stored_bits(call[0]),
          "its zero point is wider than its levels");
  const Value y = dequantized(with_granularity(call, quantized_operand(call, call[0], 1, 2, 0)));
  return {rounded(y, type != 0 ? checked_dtype(type) : call[1].dtype())};
}

}  // namespace

Value as_parameter(const Value& parameter) {
  return parameter.shape().size() == 1 && parameter.rank() > 0 ? reshape(parameter, {}) : parameter;
}

Value constant_if_known(const Call& call, const Value& weights) {
  const Tensor known = call.known(weights);
  return known ? call.constant(known) : weights;
}

Quantized quantized_operand(const Call& call, const Value& levels, std::size_t scale,
                            std::size_t zero, int axis) {
  return {levels, cast(as_parameter(call[scale]), f32),
          call.has(zero) ? as_parameter(call[zero]) : call.full({levels.dtype(), {}}, 0), axis};
}

Value dequantized(const Quantized& x) {
  if (x.block > 0) return dequantize(x);
  const Permuted permuted(x.levels);
  const int axis = x.is_per_tensor() ? 0 : permuted.order[checked_axis(x.axis, x.levels.rank())];
  return permuted.restore(dequantize({permuted.base, x.scale, x.zero, axis}));
}

Value quantized(const Call& call, const Value& x, const Value& scale, const Value& zero,
                LevelRange range) {
  if (scale.rank() > 0 || zero.rank() > 0) return quantize(x, scale, zero, range);
  const Permuted permuted(x);
  const bool may_fuse = x.dtype() == f32 && scale.dtype() == f32 && is_byte(zero.dtype());
  const Value fused = may_fuse ? Target{call, scale, zero, range}.fused(permuted.base, 5) : Value();
  return permuted.restore(fused ? fused : quantize(permuted.base, scale, zero, range));
}

Quantized quantized_by_range(const Value& x) {
  const Permuted permuted(x);
  Quantized y = quantize_by_range(permuted.base);
  y.levels = permuted.restore(y.levels);
  return y;
}

std::optional<Quantized> levels_behind(const Value& x) {
  const Permuted permuted(x);
  std::optional<Quantized> found = as_dequantized(permuted.base);
  if (!found) return found;
  found->levels = permuted.restore(found->levels);
  if (found->is_per_tensor()) return found;
  found->axis =
      static_cast<int>(std::ranges::find(permuted.order, found->axis) - permuted.order.begin());
  for (Value* parameter : {&found->scale, &found->zero}) {
    if (found->block > 0 && parameter->rank() > 0) *parameter = permuted.restore(*parameter);
  }
  return found;
}

std::optional<Results> convert_on_levels(const Converter& converter, const Call& call) {
  const std::string& op = call.node.op;
  const auto convert_with = [&](const Value& first) {
    Call inner = call;
    inner.operands[0] = first;
    return converter.convert(inner)[0].values[0];
  };
  if (op == "CastLike" && stored_bits(call[1]) < 8)
    fail(Errc::unsupported, "troupe lacks casts to integers narrower than a byte");
  if ((op == "Cast" || op == "CastLike") && stored_bits(call[0]) < 8) {
    // A cast to the type that they are held in would add no op, and so would leave them narrow.
    return Results{convert_with(cast(call[0], i16))};
  }
  constexpr std::array<std::string_view, 6> moves{"Flatten", "Gather",  "MaxPool",
                                                  "Reshape", "Squeeze", "Unsqueeze"};
  if (std::ranges::count(moves, op) == 0 || call.node.outputs.size() != 1) return {};
  const Value given = call[0];
  const DType dtype = given.dtype();
  const Node* wide = before_rounding(node_of(given));
  const Node& source = wide != nullptr ? *wide : node_of(given);
  if (op == "Gather" && source.op != nullptr && source.op->name() == "cast" &&
      source.inputs[0]->kind == Node::Kind::constant) {
    return Results{rounded(copy_node(source, {convert_with(handle_of(*source.inputs[0]))}), dtype)};
  }
  std::optional<Quantized> x = levels_behind(handle_of(source));
  if (!x) return {};
  if (op == "Gather")
    return Results{rounded(gather_dequantized(*x, call[1], call.axis(0, x->levels.rank())), dtype)};
  if (!x->is_per_tensor() || (op == "MaxPool" && !is_ordinary_scale(call, x->scale))) return {};
  x->levels = convert_with(x->levels);
  return Results{rounded(dequantized(*x), dtype)};
}

void add_quantized_linear(Converters& all) {
  all["DequantizeLinear"] = all["com.microsoft.DequantizeLinear"] = {
      dequantize_linear, "axis block_size output_dtype", 1};
  all["QuantizeLinear"] = all["com.microsoft.QuantizeLinear"] = {
      quantize_linear, "axis block_size output_dtype precision saturate", 1};
  all["DynamicQuantizeLinear"] = {[](const Call& call) -> Results {
    const Quantized y = quantized_by_range(call[0]);
    return {y.levels, y.scale, y.zero};
  }};
}

}  // namespace troupe::detail::onnx
