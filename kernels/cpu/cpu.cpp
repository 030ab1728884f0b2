#include "kernels/cpu/cpu.hpp"

#include "kernels/core/made_once.hpp"
#include "kernels/cpu/integer.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#include <pmmintrin.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

// The only global symbols of the builds of real/ and quantized/: see kernels/CMakeLists.txt.
extern "C" {
const troupe::kernels::Arithmetic* troupe_kernels_f64_baseline();
const troupe::kernels::Arithmetic* troupe_kernels_f32_baseline();
const troupe::kernels::Arithmetic* troupe_kernels_f32_avx2();
const troupe::kernels::Arithmetic* troupe_kernels_f32_avx512();
const troupe::kernels::QuantizedKernels* troupe_kernels_quantized_baseline();
const troupe::kernels::QuantizedKernels* troupe_kernels_quantized_avx2();
const troupe::kernels::QuantizedKernels* troupe_kernels_quantized_avx2_vnni();
const troupe::kernels::QuantizedKernels* troupe_kernels_quantized_avx512();
const troupe::kernels::QuantizedKernels* troupe_kernels_quantized_avx512_vnni();
const troupe::kernels::QuantizedKernels* troupe_kernels_quantized_dotprod();
}

namespace troupe::kernels {

std::string_view to_string(Isa isa) {
  switch (isa) {
    case Isa::avx512: return "avx512";
    case Isa::avx2: return "avx2";
    case Isa::baseline: break;
  }
  return "baseline";
}

std::optional<Isa> parse_isa(std::string_view name) {
  for (const Isa isa : {Isa::baseline, Isa::avx2, Isa::avx512}) {
    if (name == to_string(isa)) return isa;
  }
  return std::nullopt;
}

const Arithmetic& arithmetic([[maybe_unused]] Isa isa, DType dtype) {
  if (dtype == f64) return *troupe_kernels_f64_baseline();
  if (dtype != f32) return integer_arithmetic(dtype);
#ifdef __x86_64__
  if (isa == Isa::avx512) return *troupe_kernels_f32_avx512();
  if (isa == Isa::avx2) return *troupe_kernels_f32_avx2();
#endif
  return *troupe_kernels_f32_baseline();
}

const QuantizedKernels& quantized_kernels([[maybe_unused]] Isa isa,
                                          [[maybe_unused]] bool with_dot_products) {
#ifdef __x86_64__
  if (isa == Isa::avx512 && with_dot_products) return *troupe_kernels_quantized_avx512_vnni();
  if (isa == Isa::avx512) return *troupe_kernels_quantized_avx512();
  if (isa == Isa::avx2 && with_dot_products) return *troupe_kernels_quantized_avx2_vnni();
  if (isa == Isa::avx2) return *troupe_kernels_quantized_avx2();
#elif defined(__aarch64__)
  if (with_dot_products) return *troupe_kernels_quantized_dotprod();
#endif
  return *troupe_kernels_quantized_baseline();
}

bool has_dot_products([[maybe_unused]] Isa isa) {
#ifdef __x86_64__
  // Not every compiler's `__builtin_cpu_supports` knows AVX-VNNI. In a virtual machine, `cpuid`
  // takes microseconds.
  const bool has_avx_vnni = made_once([] {
    unsigned eax = 0;
    unsigned other = 0;
    return __get_cpuid_count(7, 1, &eax, &other, &other, &other) != 0 && (eax & bit_AVXVNNI) != 0;
  });
  __builtin_cpu_init();
  if (isa == Isa::avx512) return __builtin_cpu_supports("avx512vnni");
  return isa == Isa::avx2 && has_avx_vnni;
#elif defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

#ifdef __x86_64__

Isa widest_isa() {
  __builtin_cpu_init();  // The host program may call this from a static initialiser.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::baseline;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  return avx512 ? Isa::avx512 : Isa::avx2;
}

FlushDenormals::FlushDenormals() : previous_(_mm_getcsr()) {
  _mm_setcsr(previous_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
}

FlushDenormals::~FlushDenormals() { _mm_setcsr(previous_); }

#elif defined(__aarch64__)

Isa widest_isa() { return Isa::baseline; }  // NEON is part of every aarch64 CPU.

FlushDenormals::FlushDenormals() {
  constexpr std::uint64_t flush_to_zero = 1U << 24U;
  std::uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  previous_ = static_cast<unsigned>(control);  // The upper half is reserved, and zero.
  asm volatile("msr fpcr, %0" : : "r"(control | flush_to_zero) : "memory");
}

FlushDenormals::~FlushDenormals() {
  asm volatile("msr fpcr, %0" : : "r"(std::uint64_t{previous_}) : "memory");
}

#else

Isa widest_isa() { return Isa::baseline; }
FlushDenormals::FlushDenormals() = default;
FlushDenormals::~FlushDenormals() = default;

#endif

}  // namespace troupe::kernels
