#include "engine/ops/size.hpp"

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/sizes.hpp"
#include "engine/ops/view.hpp"

namespace troupe::detail {
namespace {

Size unless_overflowed(const Dim& result) {
  if (result.is_unknown()) fail(Errc::invalid_argument, "a size does not fit in 64 bits");
  return result.number();
}

Value element_of(const Value& vector, Index at) {
  return gather(vector, vector.graph().constant(scalar(at)));
}

}  // namespace

Size::Size(const Value& value) {
  const Value whole = value.dtype() == i64 ? value : cast(value, i64);
  value_ = whole.rank() == 0 ? whole : reshape(whole, {});
  const Symbolic known = symbolic_of(value_);
  dim_ = known.elements ? known.elements->front() : Dim::unknown();
  if (is_number()) value_ = {};
}

Value Size::value(const Value& beside) const {
  return value_ ? value_ : beside.graph().constant(scalar(number()));
}

Size Size::apply(Value (*op)(const Operand&, const Operand&), const Size& a, const Size& b) {
  return Size(op(a.value(b.value_), b.value(a.value_)));
}

bool operator==(const Size& a, const Size& b) {
  return a.dim_ == b.dim_ || (a.value_ && a.value_.impl() == b.value_.impl());
}

Size operator+(const Size& a, const Size& b) {
  if (a == 0 || b == 0) return a == 0 ? b : a;
  if (a.is_number() && b.is_number()) return unless_overflowed(a.dim_ + b.dim_);
  return Size::apply(troupe::operator+, a, b);
}

Size operator-(const Size& a, const Size& b) {
  if (b == 0) return a;
  if (a == b) return 0;
  if (a.is_number() && b.is_number()) return unless_overflowed(a.dim_ - b.dim_);
  return Size::apply(troupe::operator-, a, b);
}

Size operator*(const Size& a, const Size& b) {
  if (a == 0 || b == 1) return a;
  if (b == 0 || a == 1) return b;
  if (a.is_number() && b.is_number()) return unless_overflowed(a.dim_ * b.dim_);
  return Size::apply(troupe::operator*, a, b);
}

Size operator/(const Size& a, const Size& b) {
  if (b == 0) fail(Errc::invalid_argument, "a size is divided by 0");
  if (b == 1 || b == -1) return a * b;
  if (a.is_number() && b.is_number()) return a.number() / b.number();
  return Size::apply(troupe::operator/, a, b);
}

Size operator%(const Size& a, const Size& b) { return a - (a / b * b); }

Size lesser(const Size& a, const Size& b) {
  const Dim result = lesser(a.dim_, b.dim_);
  if (result == a.dim_ || result == b.dim_) return result == a.dim_ ? a : b;
  return Size::apply(minimum, a, b);
}

Size greater_of(const Size& a, const Size& b) {
  const Dim result = greater_of(a.dim_, b.dim_);
  if (result == a.dim_ || result == b.dim_) return result == a.dim_ ? a : b;
  return Size::apply(maximum, a, b);
}

Size is_equal(const Size& a, const Size& b) {
  if (a == b) return 1;
  return a.is_number() && b.is_number() ? Size(0) : Size::apply(equal, a, b);
}

Size is_less(const Size& a, const Size& b) {
  if (a.is_number() && b.is_number()) return a.number() < b.number() ? 1 : 0;
  return Size::apply(less, a, b);
}

Size is_at_most(const Size& a, const Size& b) {
  if (a.is_number() && b.is_number()) return a.number() <= b.number() ? 1 : 0;
  return Size::apply(less_equal, a, b);
}

Size choose(const Size& condition, const Size& if_true, const Size& if_false) {
  if (condition.is_number() || if_true == if_false) return condition == 0 ? if_false : if_true;
  const Value& beside = condition.value_;
  return Size(where(cast(beside, boolean), if_true.value(beside), if_false.value(beside)));
}

Size require_that(const Size& size, const Size& holds, std::string_view rule) {
  if (holds == 0) fail(Errc::shape_mismatch, "{}", rule);
  return holds.is_number() ? size : Size(require_that(size.value(holds.value_), holds, rule));
}

Value require_that(const Value& x, const Size& holds, std::string_view rule, Errc code) {
  if (holds == 0) fail(code, "{}", rule);
  return holds.is_number() ? x : require_nonzero(x, holds.value(x), code, std::string(rule));
}

Size product_of(std::span<const Size> sizes) {
  Size product = 1;
  for (const Size& size : sizes) product = product * size;
  return product;
}

bool are_numbers(std::span<const Size> sizes) {
  return std::ranges::all_of(sizes, &Size::is_number);
}

Dims numbers_of(std::span<const Size> sizes) {
  Dims numbers;
  for (const Size& size : sizes) numbers.push_back(size.number());
  return numbers;
}

Size size_along(const Value& x, int axis) {
  const Index length = x.shape()[axis];
  return length != any_dim ? Size(length) : Size(element_of(shape_of(x), axis));
}

Sizes sizes_of(const Value& x) {
  const Shape& shape = x.shape();
  return shape.is_known() ? Sizes(shape.dims().begin(), shape.dims().end()) : sizes_in(shape_of(x));
}

Sizes sizes_in(const Value& list) {
  const Value whole = list.dtype() == i64 ? list : cast(list, i64);
  const Value flat = whole.rank() == 1 ? whole : reshape(whole, {whole.shape().size()});
  const std::optional<std::vector<Dim>> known = symbolic_of(flat).elements;
  Sizes sizes;
  for (Index i = 0; i < flat.shape()[0]; ++i) {
    const bool is_number = known && (*known)[i].is_number();
    sizes.push_back(is_number ? Size((*known)[i].number()) : Size(element_of(flat, i)));
  }
  return sizes;
}

Value vector_of(std::span<const Size> sizes, const Value& beside) {
  std::vector<Value> parts;
  for (std::size_t i = 0; i < sizes.size() || parts.empty();) {
    if (i < sizes.size() && !sizes[i].is_number()) {
      parts.push_back(unsqueeze(sizes[i++].value(beside), 0));
      continue;
    }
    Dims numbers;
    while (i < sizes.size() && sizes[i].is_number()) numbers.push_back(sizes[i++].number());
    parts.push_back(beside.graph().constant(tensor(numbers, {std::ssize(numbers)})));
  }
  return parts.size() == 1 ? parts[0] : concat(parts, 0);
}

Value reshape_to(const Arg& x, const Sizes& sizes) {
  return are_numbers(sizes) ? reshape(x, Shape(numbers_of(sizes)))
                            : reshape_to(x, vector_of(sizes, x));
}

Value filled(const Value& beside, DType dtype, const Sizes& sizes, Scalar value) {
  return expand_to(beside.graph().constant(Tensor::full({dtype, {}}, value)), sizes);
}

Value filled_like(const Value& like, DType dtype, Scalar value) {
  return broadcast_like(like.graph().constant(Tensor::full({dtype, {}}, value)), like);
}

Value positions_below(const Size& count, const Value& beside) { return iota(count.value(beside)); }

}  // namespace troupe::detail
