#include "io/onnx/parameters.hpp"

#include "kernels/core/scalar.hpp"

namespace troupe::detail::onnx {

Size size_from(const Call& call, const Value& value) {
  require(dims_agree(value.shape().size(), 1),
          "an operand or an attribute must be a single number");
  const Tensor known = call.known(value);
  if (!known) return Size(value);
  require(known.size() == 1, "an operand or an attribute must be a single number");
  return visit_dtype(known.dtype(),
                     [&]<class T>(T) { return kernels::convert<Index>(known.values<T>()[0]); });
}

Index list_length(const Call& call, std::size_t operand) {
  if (!call.has(operand)) return 0;
  if (call[operand].shape().is_known()) return call[operand].shape().size();
  if (const Tensor known = call.known(call[operand])) return known.size();
  fail(Errc::unsupported,
       "its operand {} is {}, and troupe must know the length of that list before a run", operand,
       call[operand].type());
}

Sizes sizes_from(const Call& call, std::size_t operand) {
  const Index length = list_length(call, operand);
  if (length == 0) return {};
  call.budget.spend_ops(4 * length);
  if (!call.known(call[operand])) return sizes_in(call[operand]);
  const Dims numbers = call.integers(operand);
  return {numbers.begin(), numbers.end()};
}

Sizes sizes_from(const Call& call, std::string_view name, std::size_t operand) {
  if (call.has(operand)) return sizes_from(call, operand);
  const Dims numbers = call.integers(name);
  return {numbers.begin(), numbers.end()};
}

AxisList::AxisList(const Sizes& axes, int rank) : rank_(rank) {
  require(rank <= Shape::max_rank, "it adds too many axes");
  if (are_numbers(axes)) {
    std::ranges::copy(checked_axes(numbers_of(axes), rank), std::back_inserter(axes_));
    return;
  }
  require(std::ssize(axes) <= rank, "it names more axes than there are");
  for (const Size& given : axes) {
    const Size axis = given + (is_less(given, 0) * rank);
    Size is_valid = is_at_most(0, axis) * is_less(axis, rank);
    for (const Size& earlier : axes_) is_valid = is_valid * (1 - is_equal(axis, earlier));
    axes_.push_back(require_that(axis, is_valid, "an axis is out of range, or is given twice"));
  }
}

AxisList AxisList::first(Index count, int rank) {
  require(count <= rank, "it names more axes than there are");
  const std::vector<int> axes = axes_between(0, static_cast<int>(count));
  return {Sizes(axes.begin(), axes.end()), rank};
}

std::optional<std::vector<int>> AxisList::known() const {
  if (!are_numbers(axes_)) return std::nullopt;
  std::vector<int> axes;
  for (const Size& axis : axes_) axes.push_back(static_cast<int>(axis.number()));
  return axes;
}

Sizes AxisList::spread(std::span<const Size> values, const Size& fallback) const {
  Sizes all(rank_, fallback);
  for (int axis = 0; axis < rank_; ++axis) {
    for (std::size_t i = 0; i < size(); ++i)
      all[axis] = choose(is_equal(axes_[i], axis), values[i], all[axis]);
  }
  return all;
}

Sizes AxisList::lengths_around(std::span<const Size> lengths) const {
  const Sizes is_axis = mask();
  Sizes around{1, 1, 1};
  Size is_past = 0;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    const Sizes belongs{1 - is_past - is_axis[i], is_axis[i], is_past};
    for (std::size_t part = 0; part < around.size(); ++part)
      around[part] = around[part] * choose(belongs[part], lengths[i], 1);
    is_past = is_past + is_axis[i];
  }
  return around;
}

Sizes AxisList::remove_from(const Sizes& lengths) const {
  const Sizes is_listed = mask();
  Sizes left(rank_ - size());
  Size place = 0;
  for (int axis = 0; axis < rank_; ++axis) {
    // A listed axis is overwritten by the next one that is not listed.
    for (Index i = 0; i < std::ssize(left); ++i)
      left[i] = choose(is_equal(place, i), lengths[axis], left[i]);
    place = place + (1 - is_listed[axis]);
  }
  return left;
}

Sizes AxisList::insert_into(const Sizes& lengths) const {
  Sizes all;
  Size place = 0;
  for (const Size& is_listed : mask()) {
    Size length = 1;
    for (Index i = 0; i < std::ssize(lengths); ++i)
      length = choose(is_equal(place, i), lengths[i], length);
    all.push_back(choose(is_listed, 1, length));
    place = place + (1 - is_listed);
  }
  return all;
}

}  // namespace troupe::detail::onnx
