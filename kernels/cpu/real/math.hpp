#pragma once

#include <Eigen/Core>
#include <cmath>
#include <unsupported/Eigen/SpecialFunctions>

#include "kernels/cpu/real/simd.hpp"

// Eigen's vector maths on `Vec`, mended where it departs from the C library at the edges.
namespace troupe::kernels::real {

using Block = Eigen::Array<Real, lanes, 1>;

template <class Function>
[[gnu::flatten]] inline Vec with_eigen(Vec x, Function function) {
  Block block;
  store(block.data(), x);
  const Block result = function(block);
  return load(result.data());
}

inline Vec keep_nan(Vec x, Vec result) { return is_nan(x) ? x : result; }

inline Vec abs(Vec x) {
  return with_eigen(x, [](const Block& b) { return b.abs(); });
}

inline Vec exp(Vec x) {
  // Eigen clamps its argument, so on its own it never reaches zero.
  constexpr Real underflow = sizeof(Real) == sizeof(float) ? -87.33654 : -708.3964;
  return x < underflow ? Vec{} : with_eigen(x, [](const Block& b) { return b.exp(); });
}

inline Vec log(Vec x) {
  return with_eigen(x, [](const Block& b) { return b.log(); });
}

inline Vec log1p(Vec x) {
  return with_eigen(x, [](const Block& b) { return b.log1p(); });
}

inline Vec expm1(Vec x) {
  return with_eigen(x, [](const Block& b) { return b.expm1(); });
}

inline Vec sin(Vec x) {
  return with_eigen(x, [](const Block& b) { return b.sin(); });
}

inline Vec cos(Vec x) {
  return with_eigen(x, [](const Block& b) { return b.cos(); });
}

inline Vec tanh(Vec x) {
  return keep_nan(x, with_eigen(x, [](const Block& b) { return b.tanh(); }));
}

inline Vec erf(Vec x) {
  return keep_nan(x, with_eigen(x, [](const Block& b) { return b.erf(); }));
}

}  // namespace troupe::kernels::real
