#include "kernels/cpu/real/attention_blocks.hpp"
#include "kernels/cpu/real/real.hpp"

extern "C" const troupe::kernels::Arithmetic* TROUPE_KERNEL_ENTRY() {
  using namespace troupe::kernels;
  static constexpr Arithmetic table{
      .unary = real::unary,
      .binary = real::binary,
      .reduce = real::reduce,
      .cast = real::cast,
      .multiply = real::multiply,
      .pack = real::pack,
      .multiply_depthwise = real::multiply_depthwise,
      .multiply_weights = std::same_as<real::Real, float> ? real::multiply_weights : nullptr,
#ifdef TROUPE_FMA
      .winograd = {real::transform_input, real::transform_filter, real::transform_output,
                   real::transform_output_gradient, real::transform_filter_gradient},
#endif
      .softmax = real::softmax,
      .attention = {real::attention::block_rows, real::attention::attend,
                    real::attention::scratch_bytes, real::attention::gradient,
                    real::attention::gradient_scratch_bytes},
      .normalize = real::normalize,
      .normalize_gradient = real::normalize_gradient,
      .rotate = real::rotate,
      .max_pool = real::max_pool,
      .max_pool_choices = real::max_pool_choices,
      .max_pool_gradient = real::max_pool_gradient,
      .average_pool = real::average_pool,
      .average_pool_gradient = real::average_pool_gradient,
      .recur = real::recur,
      .recur_gradient = real::recur_gradient,
      .apply_optimizer = real::apply_optimizer};
  return &table;
}
