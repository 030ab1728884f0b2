#include <cmath>

#include "io/onnx/layout.hpp"
#include "kernels/core/scalar.hpp"

namespace troupe::detail::onnx {
namespace {

constexpr Index far_end = std::numeric_limits<Index>::max();

Results shape_of(const Call& call) {
  const Dims dims = dims_of(call[0].shape());
  const auto clamped = [rank = std::ssize(dims)](Index at) {
    return std::clamp<Index>(at < 0 ? at + rank : at, 0, rank);
  };
  const Index begin = clamped(call.integer("start", 0));
  const Index end = std::max(begin, clamped(call.integer("end", far_end)));
  return {call.constant(Dims(dims.begin() + begin, dims.begin() + end))};
}

Results constant_of_shape(const Call& call) {
  const Attribute* value = call.find("value");
  const Tensor element = value != nullptr ? value->tensor.reshape({}) : scalar(0.F);
  return {broadcast_to(call.constant(element), checked_shape(call.integers(0)))};
}

/// The length of a `Range`. A huge length is clamped to a size that `Call::table` will refuse.
Index range_length(const Call& call) {
  constexpr Index most = Index{1} << 50;
  if (is_floating(call[0].dtype())) {
    const double steps = std::ceil((call.real(1) - call.real(0)) / call.real(2));
    require(std::isfinite(steps), "its ends must be finite, and its step cannot be 0");
    return static_cast<Index>(std::clamp<double>(steps, 0, most));
  }
  const Index step = call.integer(2);
  require(step != 0, "its step cannot be 0");
  const Index low = call.integer(step > 0 ? 0 : 1);
  const Index high = call.integer(step > 0 ? 1 : 0);
  if (low >= high) return 0;
  // The arithmetic is unsigned, since the span and the step's magnitude may not fit in an i64.
  const std::uint64_t span = kernels::wrappable(high) - kernels::wrappable(low);
  const std::uint64_t stride = step > 0 ? kernels::wrappable(step) : -kernels::wrappable(step);
  return static_cast<Index>(std::min<std::uint64_t>(((span - 1) / stride) + 1, most));
}

Results range(const Call& call) {
  return {call[0] + cast(call.positions({range_length(call)}), call[0].dtype()) * call[2]};
}

Results reshaped(const Call& call) {
  Dims dims = call.integers(1);
  for (int axis = 0; axis < std::ssize(dims) && call.integer("allowzero", 0) == 0; ++axis) {
    if (dims[axis] == 0) dims[axis] = call[0].shape()[axis];
  }
  return {reshape(call[0], Shape(dims))};
}

Results flattened(const Call& call) {
  const int rank = call[0].rank();
  return {flatten(call[0], call.integer("axis", 1) == rank ? rank : call.axis(1, rank))};
}

Results squeezed(const Call& call) {
  const Value x = call[0];
  const std::vector<int> axes = checked_axes(call.integers("axes", 1), x.rank());
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool goes = axes.empty() ? x.shape()[axis] == 1 : std::ranges::count(axes, axis) > 0;
    require(!goes || x.shape()[axis] == 1, "an axis to be removed must have length 1");
    if (!goes) dims.push_back(x.shape()[axis]);
  }
  return {reshape(x, Shape(dims))};
}

Results unsqueezed(const Call& call) {
  const Dims given = call.integers("axes", 1);
  require(given.size() <= Shape::max_rank, "it adds too many axes");
  std::vector<int> axes = checked_axes(given, call[0].rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  Value x = call[0];
  for (const int axis : axes) x = unsqueeze(x, axis);
  return {x};
}

Results transposed(const Call& call) {
  Order order = axes_between(0, call[0].rank());
  std::ranges::reverse(order);
  if (call.find("perm") != nullptr) order = checked_axes(call.integers("perm"), call[0].rank());
  return {permute(call[0], order)};
}

Results tiled(const Call& call) {
  Value x = call[0];
  const Shape repeats = checked_shape(call.integers(1));
  require(repeats.rank() == x.rank(), "it needs a count for each axis");
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Shape shape = x.shape();
    const Value rows = unsqueeze(flatten(x, axis), 1);
    x = broadcast_to(rows, with_dim(rows.shape(), 1, repeats[axis]));
    x = reshape(x, with_dim(shape, axis, Shape{shape[axis], repeats[axis]}.size()));
  }
  return {x};
}

Results concatenated(const Call& call) {
  Values parts = call.all();
  // Exporters concatenate an empty vector with parts of any rank, so such parts are dropped.
  const auto is_empty = [](const Value& part) { return part.shape() == Shape{0}; };
  if (!std::ranges::all_of(parts, is_empty)) std::erase_if(parts, is_empty);
  const Permuted permuted(parts[0]);
  const int axis = call.axis(0, permuted.base.rank());
  for (Value& part : parts) {
    require(part.rank() == permuted.base.rank(), "its operands must have the same rank");
    part = permuted.align(part);
  }
  return {permuted.restore(concat(parts, permuted.order[axis]))};
}

Results split_up(const Call& call) {
  const Permuted permuted(call[0]);
  const int axis = permuted.order[call.axis(0, permuted.base.rank())];
  const Index length = permuted.base.shape()[axis];
  const auto count = std::ssize(call.node.outputs);
  Dims sizes = call.integers("split", 1);
  for (Index left = length; call.integers("split", 1).empty() && std::ssize(sizes) < count;) {
    sizes.push_back(std::min(left, kernels::ceil_div(length, count)));
    left -= sizes.back();
  }
  Results parts;
  Index begin = 0;
  for (const Index size : sizes) {
    require(size >= 0 && size <= length - begin, "its parts do not fit in the axis");
    parts.emplace_back(permuted.restore(slice(permuted.base, {{axis, begin, begin + size}})));
    begin += size;
  }
  require(begin == length && std::ssize(parts) == count,
          "its parts must fill the axis and the outputs");
  return parts;
}

Results sliced(const Call& call) {
  const Permuted permuted(call[0]);
  const Dims begins = call.integers("starts", 1);
  const Dims ends = call.integers("ends", 2);
  const Dims axes = call.integers("axes", 3);
  const Dims steps = call.has(4) ? call.integers(4) : Dims(begins.size(), 1);
  require(ends.size() == begins.size() && steps.size() == begins.size() &&
              (axes.empty() || axes.size() == begins.size()),
          "its starts, ends, axes and steps must be equally many");
  require(std::ssize(begins) <= permuted.base.rank(), "it has more starts than axes");
  std::vector<Slice> slices;
  for (Index i = 0; i < std::ssize(begins); ++i) {
    const int axis = permuted.order[checked_axis(axes.empty() ? i : axes[i], permuted.base.rank())];
    // Going backward, ONNX clamps a start before the axis to its first element, and Python does
    // not.
    slices.push_back({axis, std::max(begins[i], -permuted.base.shape()[axis]), ends[i], steps[i]});
  }
  return {permuted.restore(slice(permuted.base, slices))};
}

Index source_of_padding(std::string_view mode, Index at, Index length) {
  const Index period = mode == "wrap" ? length : 2 * (length - 1);
  if (mode == "edge" || period == 0) return std::clamp<Index>(at, 0, length - 1);
  const Index phase = ((at % period) + period) % period;
  return phase < length ? phase : period - phase;
}

Results padded(const Call& call) {
  const Value x = call[0];
  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Dims counts = call.integers("pads", 1);
  const std::vector<int> axes =
      call.has(3) ? checked_axes(call.integers(3), x.rank()) : axes_between(0, x.rank());
  require(counts.size() == 2 * axes.size(), "it needs two counts for each axis");
  Dims before(x.rank());
  Dims after(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = counts[i];
    after[axes[i]] = counts[i + axes.size()];
  }
  const bool has_value = call.has(2) && call[2].shape().size() > 0;
  require(!has_value || call[2].shape().size() == 1, "its value must be a single number");
  const Scalar value = has_value ? as_scalar(call.evaluate(call[2])) : call.real("value", 0);
  const Value filled = pad_or_crop(x, before, after, value);
  if (mode == "constant") return {filled};
  const Permuted permuted(x);
  Value y = permuted.base;
  for (const int axis : axes) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    // Negative counts crop first, and only what is left is repeated.
    const Index first = std::max<Index>(0, -before[axis]);
    const Index kept = x.shape()[axis] - first + std::min<Index>(0, after[axis]);
    require(kept > 0 || filled.shape()[axis] == 0, "an empty axis has nothing to repeat");
    const auto source = [&](Index i) {
      return first + source_of_padding(mode, i - before[axis] - first, kept);
    };
    y = gather(y, call.table({filled.shape()[axis]}, source), permuted.order[axis]);
  }
  return {permuted.restore(y)};
}

Index block_size(const Call& call) {
  const Index size = call.integer("blocksize", 0);
  require(call[0].rank() == 4 && size > 0 && size < 1 << 20, "it needs images and a block size");
  return size;
}

Results depth_to_space(const Call& call) {
  const Index block = block_size(call);
  const Value x = permute(call[0], {0, 2, 3, 1});
  const auto [n, h, w, c] =
      std::array{x.shape()[0], x.shape()[1], x.shape()[2], x.shape()[3] / (block * block)};
  const Value spread = call.choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? permute(reshape(x, {n, h, w, block, block, c}), {0, 1, 3, 2, 4, 5})
                           : permute(reshape(x, {n, h, w, c, block, block}), {0, 1, 4, 2, 5, 3});
  return {permute(reshape(spread, {n, h * block, w * block, c}), {0, 3, 1, 2})};
}

Results space_to_depth(const Call& call) {
  const Index block = block_size(call);
  const Value x = permute(call[0], {0, 2, 3, 1});
  const auto [n, h, w, c] =
      std::array{x.shape()[0], x.shape()[1] / block, x.shape()[2] / block, x.shape()[3]};
  const Value packed = permute(reshape(x, {n, h, block, w, block, c}), {0, 1, 3, 2, 4, 5});
  return {permute(reshape(packed, {n, h, w, block * block * c}), {0, 3, 1, 2})};
}

/// For each element of a matrix, its column number minus its row number.
Value diagonals(const Call& call) {
  const Shape shape = call[0].shape();
  return call.positions({shape[-1]}) - call.positions({shape[-2], 1});
}

Results eye_like(const Call& call) {
  const DType dtype =
      call.find("dtype") != nullptr ? checked_dtype(call.integer("dtype", 0)) : call[0].dtype();
  return {cast(equal(diagonals(call), call.integer("k", 0)), dtype)};
}

Results triangle(const Call& call) {
  const Operand offset = call.has(1) ? Operand(reshape(call[1], {})) : Operand(0);
  const auto keeps = call.integer("upper", 1) != 0 ? greater_equal : less_equal;
  return {where(keeps(diagonals(call), offset), call[0], 0)};
}

}  // namespace

void add_shaping(Converters& all) {
  all["Concat"] = {concatenated, "axis"};
  all["ConstantOfShape"] = {constant_of_shape, "value"};
  all["DepthToSpace"] = {depth_to_space, "blocksize mode"};
  all["Expand"] = {[](const Call& call) -> Results {
    return {broadcast_to(call[0], broadcast(call[0].shape(), checked_shape(call.integers(1))))};
  }};
  all["EyeLike"] = {eye_like, "dtype k"};
  all["Flatten"] = {flattened, "axis"};
  all["Pad"] = {padded, "mode pads value", 1};
  all["Range"] = {range, "", 0};
  all["Reshape"] = {reshaped, "allowzero"};
  all["Shape"] = {shape_of, "end start"};
  all["Size"] = {
      [](const Call& call) -> Results { return {call.constant(scalar(call[0].shape().size()))}; }};
  all["Slice"] = {sliced, "axes ends starts"};
  all["SpaceToDepth"] = {space_to_depth, "blocksize"};
  all["Split"] = {split_up, "axis num_outputs split"};
  all["Squeeze"] = {squeezed, "axes"};
  all["Tile"] = {tiled};
  all["Transpose"] = {transposed, "perm"};
  all["Trilu"] = {triangle, "upper"};
  all["Unsqueeze"] = {unsqueezed, "axes"};
}

}  // namespace troupe::detail::onnx
