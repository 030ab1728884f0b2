#pragma once

#include "engine/ops/builtin.hpp"
#include "kernels/cpu/convolution.hpp"

// Which method a convolution uses, and how it is cut into pieces.
namespace troupe::detail {

/// As `Builtin::packer`.
std::shared_ptr<const Builtin> filter_packer(const kernels::ConvolutionShape& shape,
                                             const kernels::Arithmetic& table, bool is_constant);
/// The fewest images on which one call of the kernel is efficient.
Index least_images(const KernelSetup& setup, const kernels::ConvolutionShape& shape);
/// The kernel's operands are the images and the filter.
Kernel convolve_kernel(const KernelSetup& setup, kernels::ConvolutionShape shape);
/// The kernel's operands are the input and the output's gradient. Each row of its result is the
/// gradient from one group of images.
Kernel filter_gradients_kernel(const KernelSetup& setup, const kernels::ConvolutionShape& shape);

}  // namespace troupe::detail
