#include "kernels/cpu/quantized/dot.hpp"

extern "C" const troupe::kernels::QuantizedKernels* TROUPE_KERNEL_ENTRY() {
  using namespace troupe::kernels::quantized;
  static constexpr troupe::kernels::QuantizedKernels table{
      .speed = vector_bytes * (has_exact_bytes ? 4 : 2),
      .quantize = quantize,
      .dequantize = dequantize,
      .add = add,
      .extremes = extremes,
      .multiply = multiply,
      .scratch_bytes = scratch_bytes,
      .multiply_rounded = multiply_rounded};
  return &table;
}
