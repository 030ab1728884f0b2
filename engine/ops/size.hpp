#pragma once

#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include <troupe/error.hpp>
#include <troupe/ops.hpp>

#include "engine/graph/symbols.hpp"

// Shape arithmetic for code that builds ops on values whose dimensions may be open. Where every
// size is a number, the functions here build just the ordinary op with a fixed shape.
namespace troupe::detail {

/// A length, a position or a count: a number, or an i64 scalar that a run computes. Arithmetic
/// gives a number wherever the graph can tell the result, and otherwise adds ops to the graph.
class Size {
 public:
  Size(Index number = 0) : dim_(number) {}
  /// `value` is one element of any type, and is cast to i64.
  explicit Size(const Value& value);

  bool is_number() const { return dim_.is_number(); }
  /// Valid only if `is_number`.
  Index number() const { return dim_.number(); }
  /// What the graph knows of it.
  const Dim& dim() const { return dim_; }
  /// As an i64 scalar. A number becomes a constant in the graph of `beside`.
  Value value(const Value& beside) const;

  /// Whether the two are known to be equal in every run. `is_equal` compares them in a run.
  friend bool operator==(const Size& a, const Size& b);
  // These throw if the result of two numbers overflows. Division rounds toward zero.
  friend Size operator+(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator/(const Size& a, const Size& b);
  friend Size operator%(const Size& a, const Size& b);

  friend Size lesser(const Size& a, const Size& b);
  friend Size greater_of(const Size& a, const Size& b);
  // A condition is a size of 1 or 0, so `*` is "and", and `1 -` is "not".
  friend Size is_equal(const Size& a, const Size& b);
  friend Size is_less(const Size& a, const Size& b);
  friend Size is_at_most(const Size& a, const Size& b);
  friend Size choose(const Size& condition, const Size& if_true, const Size& if_false);
  /// `size`, in a run in which the condition `holds`: see `require_that` for values.
  friend Size require_that(const Size& size, const Size& holds, std::string_view rule);

 private:
  /// Applies an op to two sizes, of which at least one is not a number.
  static Size apply(Value (*op)(const Operand&, const Operand&), const Size& a, const Size& b);

  Dim dim_;
  Value value_;  // Null for a number.
};

using Sizes = std::vector<Size>;

/// `a / b` rounded up, for `a >= 0` and `b > 0`.
inline Size divide_up(const Size& a, const Size& b) { return (a + (b - 1)) / b; }
Size product_of(std::span<const Size> sizes);
bool are_numbers(std::span<const Size> sizes);
/// Valid only if `are_numbers`.
std::vector<Index> numbers_of(std::span<const Size> sizes);

/// The length of one axis of `x`. A negative `axis` counts from the end.
Size size_along(const Value& x, int axis);
/// The length of each axis of `x`.
Sizes sizes_of(const Value& x);
/// The elements of `list`, whose shape must be known.
Sizes sizes_in(const Value& list);
/// The sizes as an i64 vector, in the graph of `beside`.
Value vector_of(std::span<const Size> sizes, const Value& beside);

/// `x`, in a run in which the condition `holds`. Any other run that needs the result fails with
/// `code`, and `rule` as the message. If `holds` is 0, this throws at once.
Value require_that(const Value& x, const Size& holds, std::string_view rule,
                   Errc code = Errc::shape_mismatch);

/// As `reshape`. One size may be -1.
Value reshape_to(const Arg& x, const Sizes& sizes);
/// Broadcasts `x` together with a value of the shape `sizes`, as ONNX's Expand does. Where a size
/// is 1, the result has the length of `x`.
Value expand_to(const Arg& x, const Sizes& sizes);
/// `value` everywhere, in the graph of `beside`.
Value filled(const Value& beside, DType dtype, const Sizes& sizes, Scalar value);
/// `value` everywhere, in the run-time shape of `like`.
Value filled_like(const Value& like, DType dtype, Scalar value);
/// The i64 vector 0, 1, 2 and so on, of length `count`, in the graph of `beside`.
Value positions_below(const Size& count, const Value& beside);

/// A `Slice` whose bounds are sizes.
struct SizedSlice {
  int axis = 0;
  Size begin = 0;
  Size end = std::numeric_limits<Index>::max();
  Size step = 1;
};

/// As `slice`. It gives `x` itself if every axis is known to be kept whole.
Value slice_by(const Arg& x, const std::vector<SizedSlice>& slices);
/// As `pad`. It gives `x` itself if every count is 0.
Value pad_by(const Arg& x, const Sizes& before, const Sizes& after, Scalar value = 0);
/// The i64 positions of the `count` largest, or smallest, elements along `axis`, in that order.
Value top_positions(const Arg& x, int axis, const Size& count, bool largest);

}  // namespace troupe::detail
