#include "kernels/cpu/real/real.hpp"

extern "C" const troupe::kernels::Arithmetic* TROUPE_KERNEL_ENTRY() {
  using namespace troupe::kernels;
  static constexpr Arithmetic table{.unary = real::unary,
                                    .binary = real::binary,
                                    .reduce = real::reduce,
                                    .multiply = real::multiply,
                                    .multiply_depthwise = real::multiply_depthwise,
                                    .softmax = real::softmax,
                                    .max_pool = real::max_pool,
                                    .max_pool_gradient = real::max_pool_gradient,
                                    .average_pool = real::average_pool,
                                    .average_pool_gradient = real::average_pool_gradient,
                                    .descend = real::descend};
  return &table;
}
