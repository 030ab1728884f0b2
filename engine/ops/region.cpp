#include <algorithm>
#include <cstring>

#include "engine/ops/strided.hpp"
#include "engine/tensor/storage.hpp"

// Slicing, padding and concatenation, and the ops of their gradients.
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

/// The gradient of a slice: zeros in the shape of the second operand, with the first operand in the
/// place that the slices select.
class Unslice final : public Insertion {
 public:
  explicit Unslice(std::vector<Slice> slices)
      : Insertion("unslice", attributes_of(slices), {.data = 1}), slices_(std::move(slices)) {}

  TensorType infer(const Operands& in) const override { return in[1]; }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[1].shape;
  }
  Placement target(const KernelSetup& setup) const override {
    return region_of(setup.out.shape, slices_).placement;
  }
  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return slice(backward.gradient, slices_);
  }

 private:
  std::vector<Slice> slices_;
};

class SliceOp final : public Extraction {
 public:
  explicit SliceOp(std::vector<Slice> slices)
      : Extraction("slice", attributes_of(slices)), slices_(std::move(slices)) {}

  TensorType infer(const Operands& in) const override {
    for (const Slice& slice : slices_) {
      if (slice.step == 0) fail(Errc::invalid_argument, "a step cannot be 0");
      if (std::ranges::count(slices_, slice.axis, &Slice::axis) > 1) {
        fail(Errc::invalid_argument, "axis {} is given twice", slice.axis);
      }
    }
    return {in[0].dtype, region_of(in[0].shape, slices_).shape};
  }
  bool is_view(const Operands& in, const TensorType& out) const override {
    return in[0] == out && std::ranges::all_of(slices_, [](const Slice& s) { return s.step > 0; });
  }
  Placement source(const KernelSetup& setup) const override {
    return region_of(setup.in[0].shape, slices_).placement;
  }
  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return make<Unslice>({backward.gradient, backward.in[0]}, slices_);
  }

 private:
  std::vector<Slice> slices_;
};

class Pad final : public Insertion {
 public:
  Pad(Dims before, Dims after, const Tensor& value)
      : Insertion("pad", {{"before", before}, {"after", after}, {"value", element_bits(value)}}),
        before_(std::move(before)),
        after_(std::move(after)),
        value_(as_scalar(value)) {
    for (std::size_t axis = 0; axis < std::min(before_.size(), after_.size()); ++axis) {
      interior_.push_back({.axis = static_cast<int>(axis), .begin = before_[axis]});
      if (after_[axis] > 0) interior_.back().end = -after_[axis];
    }
  }

  TensorType infer(const Operands& in) const override {
    Lengths dims(in[0].shape);
    const int rank = in[0].shape.rank();
    if (std::ssize(before_) != rank || std::ssize(after_) != rank || !Shape(before_).is_known() ||
        !Shape(after_).is_known()) {
      fail(Errc::invalid_argument, "each axis of {} needs two counts that are not negative", in[0]);
    }
    for (int i = 0; i < rank; ++i) {
      if (dims[i] != any_dim) dims[i] += before_[i] + after_[i];
    }
    return {in[0].dtype, Shape(dims)};
  }
  bool is_view(const Operands& in, const TensorType& out) const override { return in[0] == out; }
  Placement target(const KernelSetup& setup) const override {
    return region_of(setup.out.shape, interior_).placement;
  }
  Scalar background() const override { return value_; }
  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return slice(backward.gradient, interior_);
  }

 private:
  Dims before_;
  Dims after_;
  Scalar value_;
  std::vector<Slice> interior_;
};

/// The position at which one part of a concatenation ends, for lengths that the graph leaves open.
/// Positions are carried in shapes, so that a plan adds them up with no kernel: position `n` is an
/// empty value of shape `[n, 0]`. The operands are the position at which the part starts, and the
/// part.
class ConcatEnd final : public Builtin {
 public:
  explicit ConcatEnd(int axis)
      : Builtin("concat_end", {{"axis", axis}}, {.data = 0}), axis_(axis) {}

  TensorType infer(const Operands& in) const override {
    const Index start = in[0].shape[0];
    const Index length = in[1].shape[axis_];
    return {in[0].dtype, {start == any_dim || length == any_dim ? any_dim : start + length, 0}};
  }
  Kernel prepare(const KernelSetup& /*setup*/) const override { return {}; }

 private:
  int axis_;
};

/// Extracts one part of a concatenation. Its operands are the concatenation, the part's starting
/// position (see `ConcatEnd`), and a value of the part's shape.
class ConcatPart final : public Extraction {
 public:
  explicit ConcatPart(int axis)
      : Extraction("concat_part", {{"axis", axis}}, {.data = 1}), axis_(axis) {}

  TensorType infer(const Operands& in) const override { return in[2]; }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[2].shape;
  }
  Placement source(const KernelSetup& setup) const override {
    return region_of(setup.in[0].shape, std::array{Slice{axis_, setup.in[1].shape[0]}}).placement;
  }
  Value gradient(const Backward& backward, std::size_t operand) const override;

 private:
  int axis_;
};

/// The gradient of `ConcatPart`: one part in its place, and zeros elsewhere. Its operands are the
/// part, its starting position, and a value of the concatenation's shape.
class PlacedPart final : public Insertion {
 public:
  explicit PlacedPart(int axis)
      : Insertion("placed_part", {{"axis", axis}}, {.data = 1}), axis_(axis) {}

  TensorType infer(const Operands& in) const override { return in[2]; }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape = in[2].shape;
  }
  Placement target(const KernelSetup& setup) const override {
    return region_of(setup.out.shape, std::array{Slice{axis_, setup.in[1].shape[0]}}).placement;
  }
  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return make<ConcatPart>({backward.gradient, backward.in[1], backward.in[0]}, axis_);
  }

 private:
  int axis_;
};

Value ConcatPart::gradient(const Backward& backward, std::size_t /*operand*/) const {
  return make<PlacedPart>({backward.gradient, backward.in[1], backward.in[0]}, axis_);
}

class Concat final : public Builtin {
 public:
  explicit Concat(int axis) : Builtin("concat", {{"axis", axis}}), axis_(axis) {}

  TensorType infer(const Operands& in) const override {
    const Shape rest = with_dim(in[0].shape, axis_, any_dim);
    Index length = 0;
    for (std::size_t i = 0; i < in.size(); ++i) {
      if (!in[i].shape.is_compatible(rest)) {
        fail(Errc::shape_mismatch, "{} and {} may differ only on axis {}", in[0], in[i], axis_);
      }
      const Index part = in[i].shape[axis_];
      if (part == any_dim || length == any_dim) {
        length = any_dim;
      } else if (__builtin_add_overflow(length, part, &length)) {
        fail(Errc::invalid_argument, "its parts have more than 2^56 elements");
      }
    }
    return {in.common_dtype(), with_dim(rest, axis_, length)};
  }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return from.axis == axis_ ? -1 : from.axis;
  }

  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    Dim length = 0;
    for (const Symbolic& part : in) length = length + part.shape[axis_];
    out[0].shape[axis_] = length;
    if (axis_ > 0 || !has_followed_elements(out[0].type())) return;
    std::vector<Dim>& elements = out[0].elements.emplace();
    for (const Symbolic& part : in) {
      if (!part.type().shape.is_known()) return out[0].elements.reset();
      std::ranges::copy(broadcast_elements(part, part.type().shape), std::back_inserter(elements));
    }
  }

  bool is_view(const Operands& in, const TensorType& out) const override { return in[0] == out; }

  Kernel prepare(const KernelSetup& setup) const override {
    const Index rows = around(setup.out.shape, axis_, axis_ + 1).outer;
    // Empty parts are left out, so that they cost no time.
    auto row_bytes = setup.context->memory->array<std::pair<std::size_t, Index>>(setup.in.size());
    std::size_t parts = 0;
    for (std::size_t i = 0; i < setup.in.size(); ++i) {
      if (setup.in[i].bytes() > 0) row_bytes[parts++] = {i, setup.in[i].bytes() / rows};
    }
    row_bytes = row_bytes.first(parts);
    const auto copy = [row_bytes, whole = setup.out.bytes() / rows](const KernelCall& call,
                                                                    Range range) {
      void* to = advance(call.output_data(), range.begin * whole);
      for (Index row = range.begin; row < range.end; ++row) {
        for (const auto& [part, bytes] : row_bytes) {
          std::memcpy(to, advance(call.input_data(part), row * bytes), bytes);
          to = advance(to, bytes);
        }
      }
    };
    return split(setup, rows, 2 * memory_cost(setup.out.bytes()), copy);
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    Placement target{strides(setup.out.shape)};
    for (std::size_t i = 0; i < setup.in.size(); ++i) {
      lower_placement(setup, lowering, i, target);
      target.offset += setup.in[i].shape[axis_] * around(setup.out.shape, axis_, axis_ + 1).inner;
    }
  }

  std::function<Value(std::size_t)> gradient_rule(const Backward& backward) const override {
    if (backward.out.shape()[axis_] == any_dim) return open_gradient_rule(backward);
    Dims starts{0};
    for (const Value& part : backward.in) starts.push_back(starts.back() + part.shape()[axis_]);
    return [&backward, axis = axis_, starts = std::move(starts)](std::size_t operand) {
      return slice(backward.gradient, {{axis, starts[operand], starts[operand + 1]}});
    };
  }

 private:
  std::function<Value(std::size_t)> open_gradient_rule(const Backward& backward) const {
    const Tensor nothing = Tensor::full({boolean, {0, 0}}, 0);
    std::vector starts{backward.gradient.graph().constant(nothing)};
    for (std::size_t i = 0; i + 1 < backward.in.size(); ++i)
      starts.push_back(make<ConcatEnd>({starts.back(), backward.in[i]}, axis_));
    return [&backward, axis = axis_, starts = std::move(starts)](std::size_t operand) {
      return make<ConcatPart>({backward.gradient, starts[operand], backward.in[operand]}, axis);
    };
  }

  int axis_;
};

}  // namespace
}  // namespace detail

using namespace detail;

Value slice(const Arg& x, const std::vector<Slice>& slices) {
  std::vector<Slice> resolved = slices;
  for (Slice& each : resolved) each.axis = axis_of("slice", x, each.axis);
  return make<SliceOp>({x}, std::move(resolved));
}

Value pad(const Arg& x, const std::vector<std::int64_t>& before,
          const std::vector<std::int64_t>& after, Scalar value) {
  return make<Pad>({x}, before, after, Tensor::full({x.dtype(), {}}, value));
}

Value concat(const std::vector<Value>& parts, int axis, std::source_location where) {
  if (parts.empty()) fail(Errc::invalid_argument, "concat needs at least one part");
  std::vector<Arg> operands;
  operands.reserve(parts.size());
  for (const Value& part : parts) operands.emplace_back(part, where);
  return make<Concat>(operands, axis_of("concat", operands[0], axis));
}

}  // namespace troupe
