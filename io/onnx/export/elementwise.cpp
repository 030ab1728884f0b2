#include <numbers>

#include "io/onnx/export/form.hpp"

// The forms of the ops that work on each element alone.
namespace troupe::detail::onnx {
namespace {

/// troupe saturates floating point that does not fit an integer type, and ONNX leaves the result
/// undefined. Pixels and quantized values rely on saturation to u8, so that is spelled out.
std::string cast_form(const Export& e) {
  const DType from = e.operand(0).dtype;
  const DType to = e.result(0).dtype;
  if (!is_floating(from) || to != u8) return e.converted(e.in[0], to);
  return e.converted(e.op("Clip", {e.in[0], e.number(0, from), e.number(255, from)}), to);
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

/// ONNX Runtime has no Where for booleans.
std::string where_form(const Export& e) {
  if (e.result(0).dtype != boolean) return e.op("Where", e.in);
  return e.op("Or",
              {e.op("And", {e.in[0], e.in[1]}), e.op("And", {e.op("Not", {e.in[0]}), e.in[2]})});
}

Form order_form(const char* name) {
  return [name](const Export& e) {
    if (e.operand(0).dtype != boolean) return e.op(name, e.in);
    return e.op(name, {e.converted(e.in[0], i32), e.converted(e.in[1], i32)});
  };
}

Form extremum_form(const char* for_numbers, const char* for_booleans) {
  return [=, arithmetic = through_i32(plain_form(for_numbers))](const Export& e) {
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
      {"tanh", "Tanh"}, {"add", "Add"}, {"div", "Div"}, {"mul", "Mul"}, {"sub", "Sub"},
      {"equal", "Equal"}};
  // clang-format on
  for (const auto& [ours, theirs] : plain) forms[ours] = plain_form(theirs);
  for (const auto& [ours, theirs] : Namesakes{{"neg", "Neg"}, {"pow", "Pow"}, {"relu", "Relu"}})
    forms[ours] = through_i32(plain_form(theirs));
  forms["cast"] = cast_form;
  forms["gelu"] = gelu_form;
  forms["gelu_tanh"] = gelu_tanh_form;
  forms["less"] = order_form("Less");
  forms["less_equal"] = order_form("LessOrEqual");
  forms["maximum"] = extremum_form("Max", "Or");
  forms["minimum"] = extremum_form("Min", "And");
  forms["where"] = where_form;

  using E = const Export&;
  forms["expm1"] = [](E e) { return e.op("Sub", {e.op("Exp", e.in), e.number(1)}); };
  forms["fmod"] = [](E e) { return e.op("Mod", e.in, {{"fmod", 1}}); };
  forms["log1p"] = [](E e) { return e.op("Log", {e.op("Add", {e.in[0], e.number(1)})}); };
  forms["not_equal"] = [](E e) { return e.op("Not", {e.op("Equal", e.in)}); };
  forms["rsqrt"] = [](E e) { return e.op("Reciprocal", {e.op("Sqrt", e.in)}); };
  forms["silu"] = [](E e) { return e.op("Mul", {e.in[0], e.op("Sigmoid", e.in)}); };
  forms["square"] = [](E e) { return e.op("Mul", {e.in[0], e.in[0]}); };
}

}  // namespace troupe::detail::onnx
