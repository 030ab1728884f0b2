#pragma once

#include <vector>

#include "kernels/cpu/cpu.hpp"

namespace troupe::test {

/// The instruction sets that this CPU has.
inline std::vector<kernels::Isa> supported_isas() {
  std::vector isas{kernels::Isa::baseline, kernels::Isa::avx2, kernels::Isa::avx512};
  std::erase_if(isas, [](kernels::Isa isa) { return isa > kernels::widest_isa(); });
  return isas;
}

}  // namespace troupe::test
