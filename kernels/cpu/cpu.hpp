#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <troupe/dtype.hpp>

#include "kernels/core/arithmetic.hpp"

namespace troupe::kernels {

/// Instruction sets, each a superset of the one before.
enum class Isa : std::uint8_t { baseline, avx2, avx512 };

std::string_view to_string(Isa isa);
std::optional<Isa> parse_isa(std::string_view name);

/// The widest set that this CPU and its operating system support.
Isa widest_isa();

/// The kernels for `dtype`. `isa` must be supported.
const Arithmetic& arithmetic(Isa isa, DType dtype);

/// While this object lives, the calling thread treats denormal numbers as zero. An optimizer's
/// moments decay into denormals, on which some CPUs run a hundred times slower.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
  unsigned previous_ = 0;
};

}  // namespace troupe::kernels
