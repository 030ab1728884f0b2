#pragma once

#include <stdexcept>

#include "kernels/device/elements/images.hpp"
#include "kernels/device/elements/lines.hpp"
#include "kernels/device/elements/pointwise.hpp"

// Each kind of work in kernel.hpp has an overload of `compute<T>(work, arguments, i)`, which
// computes its element `i`. A GPU and the simulated device run this same code.
namespace troupe::kernels::device {

template <class W, class T>
concept Computable =
    requires(const W& work, const Arguments& arguments) { compute<T>(work, arguments, 0); };

/// Calls `visit(work, zero)` with the alternative that `kernel.work` holds, and a zero of the
/// kernel's element type.
template <class Visit>
void visit_kernel(const Kernel& kernel, Visit visit) {
  const auto with_type = [&]<class W>(const W& work) {
    visit_dtype(kernel.dtype, [&]<class T>(T zero) {
      if constexpr (Computable<W, T>) {
        visit(work, zero);
      } else {
        throw std::runtime_error("the kernel is not built for that type");
      }
    });
  };
  std::visit(with_type, kernel.work);
}

}  // namespace troupe::kernels::device
