#include <numbers>

#include "io/onnx/export/form.hpp"

// The forms of the ops that work on each element alone.
namespace troupe::detail::onnx {
namespace {

/// troupe saturates floating point that does not fit an integer type, and ONNX leaves the result
/// undefined. Pixels and quantized values rely on saturation, so that is spelled out for the types
/// of 8 and 16 bits.
std::string cast_form(const Export& e) {
  const DType from = e.operand(0).dtype;
  const DType to = e.result(0).dtype;
  if (!is_floating(from) || !is_integer(to) || size_of(to) > 2) return e.converted(e.in[0], to);
  const Index count = Index{1} << (8 * size_of(to));
  const Index lowest = is_unsigned(to) ? 0 : -count / 2;
  const DType real = is_half(from) ? f32 : from;
  return e.converted(e.op("Clip", {e.in_common_type(0), e.number(lowest, real),
                                   e.number(lowest + count - 1, real)}),
                     to);
}

/// For an ONNX op that lacks u64, and whose result has the same bits in i64.
Form through_i64(const char* name) {
  return [name, common = through_common_type(plain_form(name))](const Export& e) -> ResultNames {
    if (e.result(0).dtype != u64) return common(e);
    Export::Names operands;
    for (const std::string& operand : e.in) operands.push_back(e.converted(operand, i64));
    return e.converted(e.op(name, operands), u64);
  };
}

ResultNames relu_form(const Export& e) {
  if (is_unsigned(e.result(0).dtype)) return e.in[0];
  return through_common_type(plain_form("Relu"))(e);
}

/// ONNX has no Gelu before opset 20. This is the spelling that runtimes recognise and fuse.
std::string gelu_form(const Export& e) {
  const std::string& x = e.in[0];
  const std::string curve = e.op("Erf", {e.op("Div", {x, e.number(std::numbers::sqrt2)})});
  return e.op("Mul", {e.op("Mul", {x, e.op("Add", {curve, e.number(1)})}), e.number(0.5)});
}

std::string gelu_tanh_form(const Export& e) {
  constexpr double scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const std::string& x = e.in[0];
  const std::string cubic = e.op("Mul", {e.op("Pow", {x, e.number(3)}), e.number(0.044715)});
  const std::string curve = e.op("Tanh", {e.op("Mul", {e.op("Add", {x, cubic}), e.number(scale)})});
  return e.op("Mul", {e.op("Mul", {x, e.number(0.5)}), e.op("Add", {curve, e.number(1)})});
}

/// ONNX Runtime has no Where for booleans, nor for most narrow integers.
std::string where_form(const Export& e) {
  if (const DType dtype = e.result(0).dtype; dtype != boolean) {
    const Export::Names operands{e.in[0], e.in_common_type(1), e.in_common_type(2)};
    return operands == e.in ? e.op("Where", e.in) : e.converted(e.op("Where", operands), dtype);
  }
  return e.op("Or",
              {e.op("And", {e.in[0], e.in[1]}), e.op("And", {e.op("Not", {e.in[0]}), e.in[2]})});
}

Form comparison_form(const char* name) {
  return [name](const Export& e) { return e.op(name, {e.in_common_type(0), e.in_common_type(1)}); };
}

Form extremum_form(const char* for_numbers, const char* for_booleans) {
  return [=, arithmetic = through_common_type(plain_form(for_numbers))](const Export& e) {
    return e.result(0).dtype == boolean ? ResultNames(e.op(for_booleans, e.in)) : arithmetic(e);
  };
}

}  // namespace

void add_elementwise_forms(Forms& forms) {
  using Namesakes = std::initializer_list<std::pair<const char*, const char*>>;
  // clang-format off
  const Namesakes plain{
      {"abs", "Abs"}, {"acos", "Acos"}, {"acosh", "Acosh"}, {"asin", "Asin"}, {"asinh", "Asinh"},
      {"atan", "Atan"}, {"atanh", "Atanh"}, {"ceil", "Ceil"}, {"cos", "Cos"}, {"cosh", "Cosh"},
      {"erf", "Erf"}, {"exp", "Exp"}, {"floor", "Floor"}, {"log", "Log"},
      {"reciprocal", "Reciprocal"}, {"round", "Round"}, {"sigmoid", "Sigmoid"}, {"sign", "Sign"},
      {"sin", "Sin"}, {"sinh", "Sinh"}, {"softplus", "Softplus"}, {"sqrt", "Sqrt"}, {"tan", "Tan"},
      {"tanh", "Tanh"}};
  const Namesakes wrapping{{"add", "Add"}, {"div", "Div"}, {"mul", "Mul"}, {"sub", "Sub"}};
  // clang-format on
  for (const auto& [ours, theirs] : plain) forms[ours] = plain_form(theirs);
  for (const auto& [ours, theirs] : wrapping) forms[ours] = through_common_type(plain_form(theirs));
  forms["neg"] = through_i64("Neg");
  forms["pow"] = through_i64("Pow");
  forms["relu"] = relu_form;
  forms["equal"] = comparison_form("Equal");
  forms["cast"] = cast_form;
  forms["gelu"] = gelu_form;
  forms["gelu_tanh"] = gelu_tanh_form;
  forms["less"] = comparison_form("Less");
  forms["less_equal"] = comparison_form("LessOrEqual");
  forms["maximum"] = extremum_form("Max", "Or");
  forms["minimum"] = extremum_form("Min", "And");
  forms["where"] = where_form;

  using E = const Export&;
  forms["expm1"] = [](E e) { return e.op("Sub", {e.op("Exp", e.in), e.number(1)}); };
  forms["fmod"] = [](E e) { return e.op("Mod", e.in, {{"fmod", 1}}); };
  forms["leaky_relu"] = [](E e) {
    return e.op("Where", {e.op("Greater", {e.in[0], e.number(0)}), e.in[0], e.op("Mul", e.in)});
  };
  forms["log1p"] = [](E e) { return e.op("Log", {e.op("Add", {e.in[0], e.number(1)})}); };
  forms["not_equal"] = [](E e) { return e.op("Not", comparison_form("Equal")(e).all); };
  forms["rsqrt"] = [](E e) { return e.op("Reciprocal", {e.op("Sqrt", e.in)}); };
  forms["silu"] = [](E e) { return e.op("Mul", {e.in[0], e.op("Sigmoid", e.in)}); };
  forms["square"] = [](E e) { return e.op("Mul", {e.in[0], e.in[0]}); };
}

}  // namespace troupe::detail::onnx
