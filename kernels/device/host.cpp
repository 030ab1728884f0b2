#include "kernels/device/host.hpp"

#include "kernels/device/elements.hpp"

namespace troupe::kernels::device {

void run_on_host(const Kernel& kernel, const Arguments& arguments) {
  visit_kernel(kernel, [&]<class T>(const auto& work, T /*zero*/) {
    // Goes backward, so that tests catch a kernel that relies on the order of its elements.
    for (Index i = kernel.elements; i-- > 0;) compute<T>(work, arguments, i);
  });
}

}  // namespace troupe::kernels::device
