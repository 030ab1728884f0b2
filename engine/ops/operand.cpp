#include <cmath>

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/half.hpp"
#include "engine/ops/internal.hpp"
#include "kernels/core/scalar.hpp"

namespace troupe::detail {
namespace {

template <class T, class Number>
bool fits(Number number) {
  if constexpr (!std::integral<T>) {
    return true;
  } else if constexpr (std::same_as<T, bool>) {
    return number == 0 || number == 1;
  } else if constexpr (std::integral<Number>) {
    return std::in_range<T>(number);
  } else {
    // As a double, the largest integer of 64 bits rounds up, to a number that does not fit.
    return number < std::ldexp(1., std::numeric_limits<T>::digits) &&
           static_cast<Number>(kernels::convert<T>(number)) == number;
  }
}

template <class Number>
Tensor exactly(Number number, const Arg& beside, DType dtype) {
  if (!visit_dtype(dtype, [&]<class T>(T) { return fits<T>(number); })) {
    reject("constant", beside,
           make_error(Errc::type_mismatch, "{} does not fit in {}. Cast the value beside it",
                      number, dtype));
  }
  return Tensor::full({dtype, {}}, number);
}

}  // namespace

Arg as_value(const Operand& operand, const Arg& beside, DType dtype) {
  const auto& contents = operand.contents();
  if (const Arg* value = std::get_if<Arg>(&contents)) return *value;
  if (is_half(dtype)) return {rounded(as_value(operand, beside, f32), dtype), user_line(beside)};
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
