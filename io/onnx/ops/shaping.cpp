#include <numeric>

#include "engine/graph/node.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/sizes.hpp"
#include "engine/ops/view.hpp"
#include "io/onnx/layout.hpp"

// Ops that read a shape, make a value of a shape, or give a value another shape.

namespace troupe::detail::onnx {
namespace {

Results shape_as_value(const Call& call) {
  return {slice_by(shape_of(call[0]),
                   {{0, call.integer("start", 0), call.integer("end", Slice().end)}})};
}

Results constant_of_shape(const Call& call) {
  const Attribute* value = call.find("value");
  const Tensor element = value != nullptr ? value->tensor.reshape({}) : scalar(0.F);
  return {expand_to(call.constant(element), sizes_from(call, 0))};
}

Size real_range_length(const Call& call) {
  const auto wide = [&](std::size_t operand) { return cast(reshape(call[operand], {}), f64); };
  const Value steps = apply_unary(kernels::Unary::ceil, (wide(1) - wide(0)) / wide(2));
  return require_that(size_from(call, steps),
                      size_from(call, less(abs(steps), std::numeric_limits<double>::infinity())),
                      "its ends must be finite, and its step cannot be 0");
}

/// The distance between the ends may not fit in an i64, so each end is divided by the step apart.
Size integer_range_length(const Call& call) {
  const Size start = size_from(call, call[0]);
  Size limit = size_from(call, call[1]);
  const Size given = size_from(call, call[2]);
  const Size step = require_that(given, 1 - is_equal(given, 0), "its step cannot be 0");
  // The usual ranges get a length that the graph can follow.
  const auto is_near_zero = [](const Size& end) {
    constexpr Index far = Index{1} << 61;
    return !end.dim().is_unknown() &&
           (!end.is_number() || (end.number() > -far && end.number() < far));
  };
  if (step == 1 && start == 0) return limit;
  if ((step == 1 || step == -1) && is_near_zero(start) && is_near_zero(limit))
    return (limit - start) * step;
  const auto is_before = [&](const Size& a, const Size& b) {
    return choose(is_less(0, step), is_less(a, b), is_less(b, a));
  };
  // The quotient is rounded down, so that the remainder has the sign of the step.
  const auto divide = [&](const Size& end) {
    const Size rest = end % step;
    const Size borrow = is_before(rest, 0);
    return std::pair((end / step) - borrow, rest + (borrow * step));
  };
  const auto [first, first_rest] = divide(start);
  const auto [last, last_rest] = divide(choose(is_before(start, limit), limit, start));
  const Size length = last - first + is_before(first_rest, last_rest);
  return require_that(length, is_at_most(0, length), "it has more than 2^63 elements");
}

Results range(const Call& call) {
  const DType dtype = call[0].dtype();
  const Size length = is_floating(dtype) ? real_range_length(call) : integer_range_length(call);
  Value y = cast(positions_below(length, call[0]), dtype);
  if (is_floating(dtype) || size_from(call, call[2]) != 1) y = y * call[2];
  return {is_floating(dtype) || size_from(call, call[0]) != 0 ? call[0] + y : y};
}

/// Beside a length of 0, a -1 among `sizes` could stand for any length. This gives the one that it
/// has in every run with elements, if there is such a number, and otherwise -1. Lengths that are
/// known to be 0 cancel in the same way.
Index length_beside_empty_axis(const Value& x, const std::vector<Dim>& sizes) {
  const std::vector<Dim> lengths = symbolic_of(x).shape;
  const auto may_be_empty = [](const Dim& size) { return size == 0 || !size.is_number(); };
  if (std::ranges::count(sizes, Dim(-1)) != 1 || std::ranges::none_of(sizes, may_be_empty) ||
      std::ranges::count(lengths, Dim(0)) != std::ranges::count(sizes, Dim(0)))
    return -1;
  const auto product = [](const std::vector<Dim>& dims) {
    return std::accumulate(dims.begin(), dims.end(), Dim(1), [](const Dim& total, const Dim& dim) {
      return dim == 0 || dim == -1 ? total : total * dim;
    });
  };
  const std::optional<Dim> length = exact_quotient(product(lengths), product(sizes));
  return length && length->is_number() && length->number() > 0 ? length->number() : -1;
}

/// A 0 in the shape stands for the length that the operand has there. A size that is computed from
/// shapes is instead taken as it is: a model that asks for `batch` rows wants none for an empty
/// batch.
Results reshaped(const Call& call) {
  const Value x = call[0];
  const bool copies = call.integer("allowzero", 0) == 0;
  const auto may_copy = [&](const Dim& size) { return copies && (size == 0 || size.is_unknown()); };
  const std::optional<std::vector<Dim>> elements =
      call.opset < 5 ? std::nullopt : symbolic_of(call[1]).elements;
  if (elements && call[1].rank() == 1 && call[1].dtype() == i64 &&
      std::ranges::none_of(*elements, may_copy) && length_beside_empty_axis(x, *elements) < 0 &&
      !std::ranges::all_of(*elements, &Dim::is_number))
    return {reshape_to(x, call[1])};
  Sizes sizes = sizes_from(call, "shape", 1);
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    if (may_copy(sizes[axis].dim()) && (axis < x.rank() || sizes[axis] == 0))
      sizes[axis] = choose(is_equal(sizes[axis], 0), size_along(x, axis), sizes[axis]);
  }
  std::vector<Dim> dims;
  for (const Size& size : sizes) dims.push_back(size.dim());
  std::ranges::replace(sizes, Size(-1), Size(length_beside_empty_axis(x, dims)));
  return {reshape_to(x, sizes)};
}

Results flattened(const Call& call) {
  const int rank = call[0].rank();
  return {flatten(call[0], call.integer("axis", 1) == rank ? rank : call.axis(1, rank))};
}

/// For a Squeeze without axes. If its operand has open axes, the rank of its result differs between
/// runs, and the importer branches on their lengths in place of calling this.
Value squeezed_everywhere(const Value& x) {
  Dims left = dims_of(x.shape());
  std::erase(left, 1);
  return reshape(x, checked_shape(left));
}

Results squeezed(const Call& call) {
  Value x = call[0];
  const AxisList axes(sizes_from(call, "axes", 1), x.rank());
  if (axes.size() == 0) return {squeezed_everywhere(x)};
  if (std::optional<std::vector<int>> known = axes.known()) {
    std::ranges::sort(*known, std::greater());
    for (const int axis : *known) x = squeeze(x, axis);
    return {x};
  }
  const Sizes lengths = sizes_of(x);
  const Sizes goes = axes.mask();
  Size fits = 1;
  for (int axis = 0; axis < x.rank(); ++axis)
    fits = fits * is_at_most(goes[axis], is_equal(lengths[axis], 1));
  return {reshape_to(require_that(x, fits, "an axis to be removed must have length 1"),
                     axes.remove_from(lengths))};
}

Results unsqueezed(const Call& call) {
  Value x = call[0];
  const Sizes given = sizes_from(call, "axes", 1);
  require(given.size() <= Shape::max_rank, "it adds too many axes");
  const AxisList axes(given, x.rank() + static_cast<int>(given.size()));
  std::optional<std::vector<int>> known = axes.known();
  if (!known) return {reshape_to(x, axes.insert_into(sizes_of(x)))};
  std::ranges::sort(*known);
  for (const int axis : *known) x = unsqueeze(x, axis);
  return {x};
}

Results transposed(const Call& call) {
  Order order = axes_between(0, call[0].rank());
  std::ranges::reverse(order);
  if (call.find("perm") != nullptr) order = checked_axes(call.integers("perm"), call[0].rank());
  return {permute(call[0], order)};
}

Index block_size(const Call& call) {
  const Index size = call.integer("blocksize", 0);
  require(call[0].rank() == 4 && size > 0 && size < 1 << 20, "it needs images and a block size");
  return size;
}

Results depth_to_space(const Call& call) {
  const Index block = block_size(call);
  const Value x = permute(call[0], {0, 2, 3, 1});
  const Sizes lengths = sizes_of(x);
  const auto [n, h, w, c] =
      std::array{lengths[0], lengths[1], lengths[2], lengths[3] / (block * block)};
  const Value spread = call.choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? permute(reshape_to(x, {n, h, w, block, block, c}), {0, 1, 3, 2, 4, 5})
                           : permute(reshape_to(x, {n, h, w, c, block, block}), {0, 1, 4, 2, 5, 3});
  return {permute(reshape_to(spread, {n, h * block, w * block, c}), {0, 3, 1, 2})};
}

Results space_to_depth(const Call& call) {
  const Index block = block_size(call);
  const Value x = permute(call[0], {0, 2, 3, 1});
  const Sizes lengths = sizes_of(x);
  const auto [n, h, w, c] =
      std::array{lengths[0], lengths[1] / block, lengths[2] / block, lengths[3]};
  const Value packed =
      permute(reshape_to(x, {n, h, block, w, block, c}),
              call.choice("mode", {"DCR", "CRD"}) == "DCR" ? Order{0, 1, 3, 2, 4, 5}
                                                           : Order{0, 1, 3, 5, 2, 4});
  return {permute(reshape_to(packed, {n, h, w, block * block * c}), {0, 3, 1, 2})};
}

/// For each element of a matrix, its column number minus its row number.
Value diagonals(const Call& call) {
  const Value x = call[0];
  return positions_below(size_along(x, -1), x) -
         unsqueeze(positions_below(size_along(x, -2), x), 1);
}

Results eye_like(const Call& call) {
  return {cast(equal(diagonals(call), call.integer("k", 0)), call.dtype("dtype", call[0].dtype()))};
}

Results triangle(const Call& call) {
  const Operand offset = call.has(1) ? Operand(reshape(call[1], {})) : Operand(0);
  const auto keeps = call.integer("upper", 1) != 0 ? greater_equal : less_equal;
  return {where(keeps(diagonals(call), offset), call[0], 0)};
}

}  // namespace

void add_shaping(Converters& all) {
  all["ConstantOfShape"] = {constant_of_shape, "value"};
  all["DepthToSpace"] = {depth_to_space, "blocksize mode"};
  all["Expand"] = {
      [](const Call& call) -> Results { return {expand_to(call[0], sizes_from(call, 1))}; }};
  all["EyeLike"] = {eye_like, "dtype k"};
  all["Flatten"] = {flattened, "axis"};
  all["Range"] = {range, "stash_type", 0};
  all["Reshape"] = {reshaped, "allowzero shape"};
  all["Shape"] = {shape_as_value, "end start"};
  all["Size"] = {
      [](const Call& call) -> Results { return {product_of(sizes_of(call[0])).value(call[0])}; }};
  all["SpaceToDepth"] = {space_to_depth, "blocksize mode"};
  all["Squeeze"] = {squeezed, "axes"};
  all["Transpose"] = {transposed, "perm"};
  all["Trilu"] = {triangle, "upper"};
  all["Unsqueeze"] = {unsqueezed, "axes"};
}

}  // namespace troupe::detail::onnx
