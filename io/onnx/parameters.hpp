#pragma once

#include "engine/ops/size.hpp"
#include "io/onnx/call.hpp"

// Parameters of a node, such as a slice's bounds or a reduction's axes. A model may hold them as
// constants, or compute them in each run. Either way a converter reads them as sizes, which are
// numbers if they are known at import.
namespace troupe::detail::onnx {

/// The only element of `value`.
Size size_from(const Call& call, const Value& value);
/// The number of elements of an operand that is a list of parameters, or 0 if it is left out.
/// Throws `Errc::unsupported` if that number is open.
Index list_length(const Call& call, std::size_t operand);
/// The elements of an operand, or none if it is left out.
Sizes sizes_from(const Call& call, std::size_t operand);
/// A list that is the attribute `name` in early opsets, and the operand number `operand` in later
/// ones.
Sizes sizes_from(const Call& call, std::string_view name, std::size_t operand);

/// Some of the axes of a value. The list is checked, at import or else in the run, to name no axis
/// twice and none that the value lacks.
class AxisList {
 public:
  /// A negative axis counts from the end.
  AxisList(const Sizes& axes, int rank);
  /// The axes from 0 up to `count`.
  static AxisList first(Index count, int rank);

  std::size_t size() const { return axes_.size(); }
  /// The axes in `[0, rank)`, if they are known at import.
  std::optional<std::vector<int>> known() const;
  /// A size for each axis of the value: `values[i]` for the list's axis number `i`, and `fallback`
  /// for an axis that is not in the list.
  Sizes spread(std::span<const Size> values, const Size& fallback) const;
  /// For each axis of the value, 1 if it is in the list, and otherwise 0.
  Sizes mask() const { return spread(Sizes(size(), 1), 0); }

  /// For a list of one axis: the products of the `lengths` before it, at it, and after it.
  Sizes lengths_around(std::span<const Size> lengths) const;
  /// The `lengths` of the axes that are not in the list.
  Sizes remove_from(const Sizes& lengths) const;
  /// The opposite of `remove_from`. The list's axes get the length 1.
  Sizes insert_into(const Sizes& lengths) const;

 private:
  Sizes axes_;
  int rank_;
};

}  // namespace troupe::detail::onnx
