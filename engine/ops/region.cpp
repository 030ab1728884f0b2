#include <algorithm>

#include "engine/graph/node.hpp"
#include "engine/ops/half.hpp"
#include "engine/ops/size.hpp"
#include "engine/ops/strided.hpp"
#include "engine/ops/view.hpp"
#include "engine/tensor/storage.hpp"

// Slicing and padding. Each op has its bounds as attributes, or, if only a run can find them, in a
// last operand that holds sizes.
namespace troupe {
namespace detail {
namespace {

struct Region {
  Shape shape;
  Placement placement;  // Valid only if the shape that was sliced is known.
};

Region region_of(const Shape& whole, std::span<const Slice> slices) {
  Lengths dims(whole);
  Placement placement{whole.is_known() ? strides(whole) : kernels::Strides{}};
  for (const Slice& slice : slices) {
    const Index length = whole[slice.axis];
    if (length == any_dim) continue;
    const Index lowest = slice.step > 0 ? 0 : -1;
    const auto clamped = [&](Index at) {
      return std::clamp(at < 0 ? at + length : at, lowest, length + lowest);
    };
    const Index step = std::clamp(slice.step, -length - 1, length + 1);
    const Index begin = clamped(slice.begin);
    const Index distance = step > 0 ? clamped(slice.end) - begin : begin - clamped(slice.end);
    dims[slice.axis] = std::max<Index>(0, kernels::ceil_div(distance, std::abs(step)));
    placement.offset += begin * placement.strides[slice.axis];
    placement.strides[slice.axis] *= step;
  }
  return {Shape(dims), placement};
}

/// A `Slice` in symbols.
struct SymbolicSlice {
  // No axis is this long, so a position that is this far from 0 is always past an end.
  static constexpr Index far = Index{1} << 56;

  Dim begin;
  Dim end;
  Dim step;

  bool is_whole(const Dim& length) const {
    const bool ends_last = end.is_number() && end.number() >= far;
    return begin == 0 && step == 1 && (ends_last || is_never_above(length, end));
  }

  /// How many positions it takes from an axis of that length.
  Dim count(const Dim& length) const {
    if (is_whole(length)) return length;
    if (!step.is_number() || step == 0) return Dim::unknown();
    const Index lowest = step.number() > 0 ? 0 : -1;
    const auto clamped = [&](const Dim& at) -> Dim {
      if (at == length || (at.is_number() && at.number() >= far)) return length + lowest;
      if ((at.is_number() && at.number() <= -far) || (at == 0 && lowest == 0)) return lowest;
      if (at.is_never_negative()) return lesser(at, length + lowest);
      return is_never_above(at, -1) ? greater_of(at + length, lowest) : Dim::unknown();
    };
    const Index stride = std::abs(std::clamp(step.number(), -far, far));
    const Dim distance = (clamped(end) - clamped(begin)) * (lowest == 0 ? 1 : -1);
    return quotient(greater_of(0, distance) + (stride - 1), stride);
  }
};

/// What a slice and its gradient select. If the bounds are an operand, that is a vector with the
/// begin, the end and the step of each slice in turn, and `slices` gives only the axes.
struct SliceBounds {
  std::vector<Slice> slices;
  bool is_operand = false;

  Attributes attributes() const { return attributes_of(slices); }
  OperandRoles roles() const { return {.data = 1, .sizes = is_operand ? 1U : 0U}; }

  /// Slice number `i`, unless it is not known yet.
  std::optional<Slice> at(const Operands& in, std::size_t i) const {
    if (!is_operand) return slices[i];
    const auto known = in.sizes(in.size() - 1);
    if (!known) return std::nullopt;
    return Slice{slices[i].axis, (*known)[3 * i], (*known)[(3 * i) + 1], (*known)[(3 * i) + 2]};
  }

  SymbolicSlice at(SymbolicOperands in, std::size_t i) const {
    if (!is_operand) return {slices[i].begin, slices[i].end, slices[i].step};
    const std::vector<Dim> all = broadcast_elements(in.back(), in.back().type().shape);
    return {all[3 * i], all[(3 * i) + 1], all[(3 * i) + 2]};
  }

  Region region(const Operands& in, Shape whole) const {
    std::array<Slice, Shape::max_rank> known{};
    std::size_t count = 0;
    for (std::size_t i = 0; i < slices.size(); ++i) {
      if (std::ranges::count(slices, slices[i].axis, &Slice::axis) > 1)
        fail(Errc::invalid_argument, "axis {} is given twice", slices[i].axis);
      const std::optional<Slice> slice = at(in, i);
      if (slice && slice->step == 0) fail(Errc::invalid_argument, "a step cannot be 0");
      if (slice) {
        known.at(count++) = *slice;
      } else {
        whole = with_dim(whole, slices[i].axis, any_dim);
      }
    }
    return region_of(whole, std::span(known).first(count));
  }

  /// `operands`, followed by the bounds of the op that `backward` is about, if those are an
  /// operand.
  std::vector<Arg> after(std::vector<Arg> operands, const Backward& backward) const {
    if (is_operand) operands.emplace_back(backward.in.back());
    return operands;
  }
};

class SliceOp final : public Extraction {
 public:
  explicit SliceOp(SliceBounds bounds)
      : Extraction("slice", bounds.attributes(), bounds.roles()), bounds_(std::move(bounds)) {}

  TensorType infer(const Operands& in) const override {
    return {in[0].dtype, bounds_.region(in, in[0].shape).shape};
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    if (from.operand != 0) return -1;
    for (std::size_t i = 0; i < bounds_.slices.size(); ++i) {
      if (bounds_.slices[i].axis == from.axis &&
          !bounds_.at(in, i).is_whole(in[0].shape[from.axis]))
        return -1;
    }
    return from.axis;
  }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    std::vector<Slice> known;
    for (std::size_t i = 0; i < bounds_.slices.size(); ++i) {
      const int axis = bounds_.slices[i].axis;
      const SymbolicSlice slice = bounds_.at(in, i);
      if (!out[0].shape[axis].is_number()) out[0].shape[axis] = slice.count(in[0].shape[axis]);
      if (slice.begin.is_number() && slice.end.is_number() && slice.step.is_number())
        known.push_back({axis, slice.begin.number(), slice.end.number(), slice.step.number()});
    }
    if (!in[0].elements || known.size() < bounds_.slices.size()) return;
    const auto [shape, from] = region_of(in[0].type().shape, known);
    const kernels::Walk<1> walk(shape.dims(), {from.strides});
    out[0].elements.emplace();
    for (Index i = 0; i < shape.size(); ++i)
      out[0].elements->push_back((*in[0].elements)[from.offset + walk.at(i)[0]]);
  }

  bool is_view(const Operands& in, const TensorType& out) const override {
    for (std::size_t i = 0; i < bounds_.slices.size(); ++i) {
      if (bounds_.at(in, i).value_or(Slice{.step = -1}).step < 0) return false;
    }
    return in[0] == out;
  }
  Placement source(const KernelSetup& setup) const override {
    return bounds_.region(setup.in, setup.in[0].shape).placement;
  }
  Value gradient(const Backward& backward, std::size_t operand) const override;

 private:
  SliceBounds bounds_;
};

/// The gradient of a slice: zeros in the shape of the second operand, with the first operand in the
/// place that the slices select.
class Unslice final : public Insertion {
 public:
  explicit Unslice(SliceBounds bounds)
      : Insertion("unslice", bounds.attributes(), bounds.roles()), bounds_(std::move(bounds)) {}

  TensorType infer(const Operands& in) const override { return in[1]; }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[1].shape;
  }
  Placement target(const KernelSetup& setup) const override {
    return bounds_.region(setup.in, setup.out.shape).placement;
  }
  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return make<SliceOp>(bounds_.after({backward.gradient}, backward), bounds_);
  }

 private:
  SliceBounds bounds_;
};

Value SliceOp::gradient(const Backward& backward, std::size_t /*operand*/) const {
  return make<Unslice>(bounds_.after({backward.gradient, backward.in[0]}, backward), bounds_);
}

/// Its counts are those before each axis, followed by those after each axis.
class Pad final : public Insertion {
 public:
  Pad(const Dims& before, const Dims& after, const Tensor& value)
      : Insertion("pad", {{"before", before}, {"after", after}, {"value", element_bits(value)}}),
        counts_(before),
        value_(as_scalar(value)) {
    counts_.insert(counts_.end(), after.begin(), after.end());
  }
  /// For counts that are the second operand.
  explicit Pad(const Tensor& value)
      : Insertion("pad", {{"value", element_bits(value)}}, {.data = 1, .sizes = 1}),
        value_(as_scalar(value)) {}

  TensorType infer(const Operands& in) const override {
    const int rank = in[0].shape.rank();
    const auto known = counts(in);
    if (!known) return {in[0].dtype, Shape(Dims(rank, any_dim))};
    const auto is_out_of_range = [](Index count) { return count < 0 || count > Index{1} << 56; };
    if (std::ranges::any_of(*known, is_out_of_range))
      fail(Errc::invalid_argument, "each axis of {} needs two counts that are not negative", in[0]);
    Lengths dims(in[0].shape);
    for (int i = 0; i < rank; ++i) {
      if (dims[i] != any_dim) dims[i] += (*known)[i] + (*known)[rank + i];
    }
    return {in[0].dtype, Shape(dims)};
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    if (from.operand != 0) return -1;
    const std::vector<Dim> all = counts(in);
    return all[from.axis] == 0 && all[in[0].rank() + from.axis] == 0 ? from.axis : -1;
  }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    const int rank = in[0].rank();
    const std::vector<Dim> all = counts(in);
    for (int i = 0; i < rank; ++i) out[0].shape[i] = in[0].shape[i] + all[i] + all[rank + i];
    if (rank != 1 || in.size() == 2 || !in[0].elements || !has_followed_elements(out[0].type()))
      return;
    const Symbolic value = symbolic_of(Tensor::full({in[0].dtype, {1}}, value_));
    out[0].elements = broadcast_elements(value, out[0].type().shape);
    std::ranges::copy(*in[0].elements, out[0].elements->begin() + counts_[0]);
  }

  bool is_view(const Operands& in, const TensorType& out) const override { return in[0] == out; }
  Placement target(const KernelSetup& setup) const override {
    const std::span<const Index> before = counts(setup.in).value_or(counts_);
    Placement placement{strides(setup.out.shape)};
    for (int i = 0; i < setup.out.shape.rank(); ++i)
      placement.offset += before[i] * placement.strides[i];
    return placement;
  }
  Scalar background() const override { return value_; }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    const Value& x = backward.in[0];
    const bool is_fixed = backward.in.size() == 1;
    const Sizes all = is_fixed ? Sizes(counts_.begin(), counts_.end()) : sizes_in(backward.in[1]);
    std::vector<SizedSlice> interior;
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Size& after = all[x.rank() + axis];
      interior.push_back(
          {axis, all[axis], choose(is_equal(after, 0), SizedSlice().end, 0 - after)});
    }
    const Value inside = slice_by(backward.gradient, interior);
    return backward.out.shape().is_known() && is_fixed ? inside : reshape_like(inside, x);
  }

 private:
  std::optional<std::span<const Index>> counts(const Operands& in) const {
    return in.size() == 2 ? in.sizes(1) : std::span(counts_);
  }
  std::vector<Dim> counts(SymbolicOperands in) const {
    if (in.size() == 2) return broadcast_elements(in[1], in[1].type().shape);
    return {counts_.begin(), counts_.end()};
  }

  Dims counts_;
  Scalar value_;
};

void require_two_counts(const Arg& x, std::size_t before, std::size_t after) {
  if (std::cmp_equal(before, x.rank()) && before == after) return;
  reject("pad", x,
         make_error(Errc::invalid_argument,
                    "each axis of {} needs two counts that are not negative", x.type()));
}

}  // namespace

Value slice_by(const Arg& x, const std::vector<SizedSlice>& slices) {
  const Symbolic whole = symbolic_of(x);
  SliceBounds bounds;
  Sizes all;
  for (SizedSlice each : slices) {
    each.axis = axis_of("slice", x, each.axis);
    const SymbolicSlice known{each.begin.dim(), each.end.dim(), each.step.dim()};
    if (known.is_whole(whole.shape[each.axis])) continue;
    bounds.slices.push_back(
        {each.axis, each.begin.number(), each.end.number(), each.step.number()});
    all.insert(all.end(), {each.begin, each.end, each.step});
  }
  if (all.empty()) return x;
  if (are_numbers(all)) return make<SliceOp>({x}, std::move(bounds));
  bounds.is_operand = true;
  for (Slice& each : bounds.slices) each = {each.axis};
  return make<SliceOp>({x, vector_of(all, x)}, std::move(bounds));
}

Value pad_by(const Arg& x, const Sizes& before, const Sizes& after, Scalar value) {
  if (before_rounding(node_of(x)) != nullptr)
    return rounded(pad_by(widened(x), before, after, value), x.dtype());
  require_two_counts(x, before.size(), after.size());
  Sizes all = before;
  all.insert(all.end(), after.begin(), after.end());
  if (std::ranges::all_of(all, [](const Size& count) { return count == 0; })) return x;
  if (!are_numbers(all))
    return make<Pad>({x, vector_of(all, x)}, Tensor::full({x.dtype(), {}}, value));
  return pad(x, numbers_of(before), numbers_of(after), value);
}

}  // namespace detail

using namespace detail;

Value slice(const Arg& x, const std::vector<Slice>& slices) {
  SliceBounds bounds{slices};
  for (Slice& each : bounds.slices) each.axis = axis_of("slice", x, each.axis);
  return make<SliceOp>({x}, std::move(bounds));
}

Value pad(const Arg& x, const std::vector<std::int64_t>& before,
          const std::vector<std::int64_t>& after, Scalar value) {
  if (before_rounding(node_of(x)) != nullptr)
    return rounded(pad(widened(x), before, after, value), x.dtype());
  require_two_counts(x, before.size(), after.size());
  return make<Pad>({x}, before, after, Tensor::full({x.dtype(), {}}, value));
}

}  // namespace troupe
