#include <cmath>
#include <numeric>
#include <thread>

#include <troupe/runtime.hpp>

#include "workloads.hpp"

namespace troupe::bench {
namespace {

using Floats4 [[gnu::vector_size(16)]] = float;
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

constexpr int rounds = 100'000;
constexpr int chains = 12;  // Enough to hide the latency of a multiply-add.

/// Gives the number of operations done. The compiler may fuse each multiply and add.
template <class Vector>
[[gnu::always_inline]] inline double multiply_and_add() {
  constexpr int lanes = sizeof(Vector) / sizeof(float);
  const volatile float unknown = 0.5F;
  const Vector factor = unknown + Vector{};
  Vector sums[chains];  // NOLINT(modernize-avoid-c-arrays): std::array drops the attribute.
  for (Vector& sum : sums) sum = unknown + Vector{};
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = (sum * factor) + factor;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < lanes; ++lane)
      check(std::abs(sum[lane] - 1) < 1e-3F, "the sums did not settle at 1");
  }
  return 2.0 * lanes * chains * rounds;
}

double with_baseline() { return multiply_and_add<Floats4>(); }
#ifdef __x86_64__
[[gnu::target("avx2,fma")]] double with_avx2() { return multiply_and_add<Floats8>(); }
[[gnu::target("avx512f")]] double with_avx512() { return multiply_and_add<Floats16>(); }
#endif

}  // namespace

double peak_gflops(const Job& job) {
  double (*work)() = with_baseline;
#ifdef __x86_64__
  const std::string isa(Runtime({.threads = 1}).isa());
  if (isa == "avx2") work = with_avx2;
  if (isa == "avx512") work = with_avx512;
#endif
  std::vector<double> rates(job.threads);
  {
    std::vector<std::jthread> threads;
    threads.reserve(rates.size());
    for (double& rate : rates) {
      threads.emplace_back([&] {
        double operations = 0;
        const double seconds = seconds_per_call(job.window(0.2), [&] { operations = work(); });
        rate = operations / seconds / 1e9;
      });
    }
  }
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}

Result measure_peak(const Job& job) {
  return {"GFLOP/s", in_windows(job, [&] { return peak_gflops(job); })};
}

Result with_share_of_peak(const Job& job, Result result, double multiply_adds) {
  const double gflops = quantile(result.values, 0.5) * multiply_adds * 2e-9;
  result.extras["gflops"] = gflops;
  result.extras["share_of_peak"] = gflops / peak_gflops(job);
  return result;
}

}  // namespace troupe::bench
