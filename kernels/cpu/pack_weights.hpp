#pragma once

#include "kernels/core/weights.hpp"

// Copies weights into the layouts of core/weights.hpp, one panel at a time.
namespace troupe::kernels {

/// A matrix to be packed. A stride may be 0, for one that is broadcast.
struct Matrix {
  const void* data = nullptr;
  Index depth_stride = 0;
  Index column_stride = 0;
};

/// `levels` and `zeros` are both i8 or both u8, and `zeros` has one row.
void pack_panel(const IntegerPanels& layout, Index panel, bool is_signed, const Matrix& levels,
                const Matrix& zeros, std::byte* packed);

/// The weights of a `WeightPanels`. For a scaled format, `levels` and `zeros` are both i8 or both
/// u8, and hold values of the format's width. `scales` is f32, and it and `zeros` have a row for
/// each block. For f16 and bf16, `levels` are the weights, and the rest is not read.
struct WeightSource {
  Matrix levels;
  Matrix scales{};
  Matrix zeros{};
  bool is_signed = false;
};

void pack_panel(const WeightPanels& layout, Index panel, const WeightSource& source,
                std::byte* packed);

}  // namespace troupe::kernels
