#pragma once

#include "engine/ops/builtin.hpp"
#include "kernels/cpu/convolution.hpp"

// Which method a convolution uses, and how it is cut into pieces.
namespace troupe::detail {

/// As `Builtin::packer`.
std::shared_ptr<const Builtin> filter_packer(const kernels::ConvolutionShape& shape,
                                             const kernels::Arithmetic& table, bool is_constant);
/// How many images make one call worthwhile.
Index least_images(const KernelSetup& setup, const kernels::ConvolutionShape& shape);
/// Of (the images, the filter).
Kernel convolve_kernel(const KernelSetup& setup, kernels::ConvolutionShape shape);
/// Of (the input, the output's gradient). Each row of the result is for its share of the images.
Kernel filter_gradients_kernel(const KernelSetup& setup, const kernels::ConvolutionShape& shape);

}  // namespace troupe::detail
