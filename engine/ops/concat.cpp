#include <algorithm>
#include <cstring>

#include "engine/ops/size.hpp"
#include "engine/ops/strided.hpp"
#include "engine/ops/view.hpp"
#include "kernels/cpu/indexing.hpp"

namespace troupe {
namespace detail {
namespace {

class Concat final : public Builtin {
 public:
  explicit Concat(int axis) : Builtin("concat", {{"axis", axis}}), axis_(axis) {}

  HalfSupport half_support() const override { return HalfSupport::moved; }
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

  // The pieces divide the result's bytes and not its rows, of which there may be only a few.
  Kernel prepare(const KernelSetup& setup) const override {
    const Index rows = around(setup.out.shape, axis_, axis_ + 1).outer;
    const Index row_bytes = setup.out.bytes() / rows;
    // Empty parts are left out, so that they cost no time.
    std::span parts = setup.context->memory->array<RowPart>(setup.in.size());
    std::size_t count = 0;
    for (std::size_t i = 0; i < setup.in.size(); ++i) {
      const Index begin = count > 0 ? parts[count - 1].end : 0;
      if (setup.in[i].bytes() > 0)
        parts[count++] = {i, begin, begin + (setup.in[i].bytes() / rows)};
    }
    parts = parts.first(count);
    const auto is_narrow = [&](const RowPart& part) {
      return part.end - part.begin <= narrow_part * size_of(setup.out.dtype);
    };
    if (rows > narrow_part && std::ranges::all_of(parts, is_narrow))
      return copy_by_columns(setup, parts, rows);
    const auto copy = [parts, row_bytes](const KernelCall& call, Range range) {
      Index row = range.begin / row_bytes;
      auto part = std::ranges::upper_bound(parts, range.begin % row_bytes, {}, &RowPart::end);
      Index skipped = (range.begin % row_bytes) - part->begin;
      for (Index at = range.begin; at < range.end; skipped = 0) {
        const Index width = part->end - part->begin;
        const Index bytes = std::min(width - skipped, range.end - at);
        std::memcpy(advance(call.output_data(), at),
                    advance(call.input_data(part->operand), (row * width) + skipped), bytes);
        at += bytes;
        if (++part != parts.end()) continue;
        part = parts.begin();
        ++row;
      }
    };
    return split(setup, setup.out.bytes(), 2 * memory_cost(setup.out.bytes()), copy, element_grain);
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    Placement target{strides(setup.out.shape)};
    for (std::size_t i = 0; i < setup.in.size(); ++i) {
      lower_placement(setup, lowering, i, target);
      target.offset += setup.in[i].shape[axis_] * around(setup.out.shape, axis_, axis_ + 1).inner;
    }
  }

  std::function<Value(std::size_t)> gradient_rule(const Backward& backward) const override {
    Sizes starts{0};
    for (const Value& part : backward.in) starts.push_back(starts.back() + size_along(part, axis_));
    return [&backward, axis = axis_, starts = std::move(starts)](std::size_t operand) {
      const Value part =
          slice_by(backward.gradient, {{axis, starts[operand], starts[operand + 1]}});
      return backward.out.shape().is_known() ? part : reshape_like(part, backward.in[operand]);
    };
  }

 private:
  /// The bytes of each row of the result that come from one operand.
  struct RowPart {
    std::size_t operand = 0;
    Index begin = 0;
    Index end = 0;
  };

  // For so few elements, a call of memcpy costs more than the copy.
  static constexpr Index narrow_part = 6;

  static Kernel copy_by_columns(const KernelSetup& setup, std::span<const RowPart> parts,
                                Index rows) {
    const DType dtype = setup.out.dtype;
    const auto copy = [=, length = setup.out.shape.size() / rows](const KernelCall& call,
                                                                  Range range) {
      for (const auto& [operand, begin, end] : parts) {
        const Index width = (end - begin) / size_of(dtype);
        const kernels::Walk<2> walk(std::array{rows, width},
                                    {kernels::Strides{width, 1}, kernels::Strides{length, 1}});
        kernels::copy_strided(dtype, walk, call.input_data(operand),
                              advance(call.output_data(), begin),
                              {range.begin * width, range.end * width});
      }
    };
    return split(setup, rows, 6 * memory_cost(setup.out.bytes()), copy, element_grain);
  }

  int axis_;
};

}  // namespace
}  // namespace detail

using namespace detail;

Value concat(const std::vector<Value>& parts, int axis, std::source_location where) {
  if (parts.empty()) fail(Errc::invalid_argument, "concat needs at least one part");
  std::vector<Arg> operands;
  operands.reserve(parts.size());
  for (const Value& part : parts) operands.emplace_back(part, where);
  return make<Concat>(operands, axis_of("concat", operands[0], axis));
}

}  // namespace troupe
