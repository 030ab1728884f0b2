#include "engine/ops/attention_kernels.hpp"

#include <cmath>

namespace troupe::detail {
namespace {

/// Where the heads of attention's operands and result are. A *unit* is one head of keys in one item
/// of the batch, with its group of query heads.
class AttentionUnits {
 public:
  /// The arrays in which a unit has a position.
  enum Array : std::uint8_t { q, k, v, result, mask, arrays };
  using Position = kernels::Walk<arrays>::Position;

  /// `mask_type` may be null.
  AttentionUnits(const Operands& in, const TensorType* mask_type, const TensorType& result_type,
                 const AttentionSpec& spec)
      : bytes_(size_of(result_type.dtype)), has_mask_(mask_type != nullptr) {
    const Shape& shape = result_type.shape;
    const int rank = shape.rank();
    const Index key_heads = in[k].shape[heads_axis(spec.k_layout)];
    const Index keys = in[k].shape[time_axis(spec.k_layout)];
    task_ = {.queries = shape[time_axis(spec.result_layout)],
             .keys = keys,
             .group = shape[heads_axis(spec.result_layout)] / std::max<Index>(key_heads, 1),
             .key_size = in[q].shape[-1],
             .value_size = shape[-1],
             .scale = spec.scale.value_or(1 / std::sqrt(static_cast<double>(in[q].shape[-1]))),
             .causal = spec.causal,
             .zeroed = keys == 0 ? kernels::ZeroedRows::fully_masked : spec.zeroed};

    // The walk is over the batch axes, and then over the heads of the keys.
    std::array<kernels::Strides, arrays> steps{};
    const auto place = [&](Array array, const Shape& its_shape, HeadLayout layout) {
      steps[array] = broadcast_strides(its_shape, rank);
      head_strides_[array] = steps[array][rank + heads_axis(layout)];
      time_strides_[array] = steps[array][rank + time_axis(layout)];
      steps[array][rank - 3] = head_strides_[array] * (array == k || array == v ? 1 : task_.group);
    };
    place(q, in[q].shape, spec.q_layout);
    place(k, in[k].shape, spec.k_layout);
    place(v, in[v].shape, spec.v_layout);
    place(result, shape, spec.result_layout);
    if (has_mask_) {
      place(mask, mask_type->shape, HeadLayout::heads_first);
      task_.mask = {.is_boolean = mask_type->dtype == boolean,
                    .head_stride = head_strides_[mask],
                    .query_stride = time_strides_[mask],
                    .key_stride = steps[mask][rank - 1],
                    .hidden_score = spec.hidden_score};
    }
    const Shape units = with_dim(sub_shape(shape, 0, rank - 2), rank - 3, key_heads);
    walk_.emplace(units.dims(), steps);
    count_ = units.size();
  }

  Index count() const { return count_; }
  /// What all units have in common, which is everything but the addresses.
  const kernels::Attention& sizes() const { return task_; }
  Position position(Index unit) const { return walk_->at(unit); }

  /// The unit's heads in memory that is laid out like `array`.
  template <class Void>
  kernels::Heads<Void> heads(Void* data, Array array, const Position& at) const {
    return {advance(data, at[array] * bytes_), head_strides_[array], time_strides_[array]};
  }

  kernels::Attention task(const KernelCall& call, const Position& at) const {
    kernels::Attention task = task_;
    task.q = heads(call.input_data(q), q, at);
    if (task.keys == 0) return task;  // The other operands are empty, and may have no address.
    task.k = heads(call.input_data(k), k, at);
    task.v = heads(call.input_data(v), v, at);
    if (has_mask_)
      task.mask.data = advance(call.input_data(3), at[mask] * (task.mask.is_boolean ? 1 : bytes_));
    return task;
  }

  /// Rough nanoseconds for the forward pass.
  double cost(const KernelSetup& setup) const {
    // Reading a key takes as long as using it for eight rows, and a weight as 16 multiply-adds.
    const auto scores = static_cast<double>(std::max<Index>(task_.rows(), 8)) *
                        static_cast<double>(task_.keys) * (task_.causal ? 0.6 : 1);
    const auto per_score = static_cast<double>(task_.key_size + task_.value_size + 16);
    return static_cast<double>(count_) * (200 + product_cost(setup, scores * per_score));
  }

 private:
  Index bytes_;
  bool has_mask_;
  kernels::Attention task_;
  std::array<Index, arrays> head_strides_{};
  std::array<Index, arrays> time_strides_{};
  std::optional<kernels::Walk<arrays>> walk_;
  Index count_ = 0;
};

}  // namespace

Kernel attention_kernel(const KernelSetup& setup, const AttentionSpec& spec) {
  const AttentionUnits units(setup.in, setup.in.size() > 3 ? &setup.in[3] : nullptr, setup.out,
                             spec);
  const kernels::AttentionKernels& functions = arithmetic(setup).attention;
  const Index blocks = kernels::ceil_div(units.sizes().rows(), functions.block_rows);
  const auto attend = [=, &functions](const KernelCall& call, Range range) {
    for (Index block = range.begin; block < range.end; ++block) {
      const AttentionUnits::Position at = units.position(block / blocks);
      const Index first = block % blocks * functions.block_rows;
      functions.attend(units.task(call, at),
                       {first, std::min(first + functions.block_rows, units.sizes().rows())},
                       units.heads(call.output_data(), AttentionUnits::result, at), call.scratch());
    }
  };
  Kernel kernel = split(setup, units.count() * blocks, units.cost(setup), attend);
  kernel.scratch_bytes = functions.scratch_bytes(units.sizes());
  return kernel;
}

Kernel attention_gradient_kernel(const KernelSetup& setup, const AttentionSpec& spec) {
  using enum AttentionUnits::Array;
  const std::size_t dy = setup.in.size() - 1;
  const AttentionUnits units(setup.in, dy > 3 ? &setup.in[3] : nullptr, setup.in[dy], spec);
  const kernels::AttentionKernels& functions = arithmetic(setup).attention;
  const auto differentiate = [=, &functions](const KernelCall& call, Range range) {
    for (Index unit = range.begin; unit < range.end; ++unit) {
      const AttentionUnits::Position at = units.position(unit);
      const auto gradient_of = [&](AttentionUnits::Array array) {
        void* const data = call.output_data(array);
        return data != nullptr ? units.heads(data, array, at) : kernels::Heads<void>{};
      };
      functions.gradient(units.task(call, at),
                         {units.heads(call.input_data(dy), result, at), gradient_of(q),
                          gradient_of(k), gradient_of(v)},
                         call.scratch());
    }
  };
  Kernel kernel = split(setup, units.count(), 2.5 * units.cost(setup), differentiate);
  kernel.scratch_bytes = functions.gradient_scratch_bytes(units.sizes());
  return kernel;
}

}  // namespace troupe::detail
