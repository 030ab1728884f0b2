#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"
#include "kernels/core/scalar.hpp"

namespace troupe::detail {
namespace {

template <class Number>
Tensor exactly(Number number, const Arg& beside, DType dtype) {
  return visit_dtype(dtype, [&]<class T>(T) {
    const T converted = kernels::convert<T>(number);
    // As a double, the largest i64 rounds to 2^63, so the round trip below would wrongly accept
    // 2^63.
    const bool is_too_large = std::floating_point<Number> && static_cast<double>(number) >= 0x1p63;
    if (!is_floating(dtype) && (is_too_large || static_cast<Number>(converted) != number)) {
      reject("constant", beside,
             make_error(Errc::type_mismatch, "{} does not fit in {}. Cast the value beside it",
                        number, dtype));
    }
    return scalar(converted);
  });
}

}  // namespace

Arg as_value(const Operand& operand, const Arg& beside, DType dtype) {
  const auto& contents = operand.contents();
  if (const Arg* value = std::get_if<Arg>(&contents)) return *value;
  Tensor number = std::visit([&](auto given) { return exactly(given, beside, dtype); },
                             std::get<Scalar>(contents).number());
  // An op may take its line from its newest operand, which this constant will be. So the constant
  // must have the user's line.
  const std::source_location where = user_line(beside);
  return {beside.graph().constant(std::move(number), where), where};
}

std::vector<Arg> as_values(const Operand& a, const Operand& b) {
  const Arg* value = std::get_if<Arg>(&a.contents());
  if (value == nullptr) value = std::get_if<Arg>(&b.contents());
  if (value == nullptr) fail(Errc::invalid_argument, "at least one operand must be a value");
  return {as_value(a, *value, value->dtype()), as_value(b, *value, value->dtype())};
}

}  // namespace troupe::detail
