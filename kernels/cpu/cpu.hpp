#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <troupe/dtype.hpp>

#include "kernels/core/arithmetic.hpp"

namespace troupe::kernels {

struct QuantizedKernels;

/// Instruction sets, each a superset of the one before.
enum class Isa : std::uint8_t { baseline, avx2, avx512 };

std::string_view to_string(Isa isa);
std::optional<Isa> parse_isa(std::string_view name);

/// The widest set that this CPU and its operating system support.
Isa widest_isa();

/// The kernels for `dtype`. `isa` must be supported.
const Arithmetic& arithmetic(Isa isa, DType dtype);

/// Whether this CPU has dot products of bytes for `isa`: VNNI on x86, and `sdot` on aarch64.
bool has_dot_products(Isa isa);

/// The kernels on 8-bit activations. `isa`, and its dot products if they are asked for, must be
/// supported.
const QuantizedKernels& quantized_kernels(Isa isa, bool with_dot_products);
inline const QuantizedKernels& quantized_kernels(Isa isa) {
  return quantized_kernels(isa, has_dot_products(isa));
}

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
