#pragma once

#include "kernels/core/index.hpp"

namespace troupe::kernels {

/// A layer norm or an RMS norm of consecutive rows.
struct Normalization {
  Index length = 0;  ///< Of one row, and of `scale` and `bias`.
  double epsilon = 0;
  bool centres = true;  ///< Whether each row's mean is subtracted first, as in a layer norm.
  const void* x = nullptr;
  const void* scale = nullptr;  ///< Null stands for ones.
  const void* bias = nullptr;   ///< Null stands for zeros.
};

/// Any of the three results may be null.
struct NormalizationGradients {
  const void* dy = nullptr;
  void* dx = nullptr;
  /// Each is one row, which is set to the sum over the rows of the call.
  void* dscale = nullptr;
  void* dbias = nullptr;
};

}  // namespace troupe::kernels
