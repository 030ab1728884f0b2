#include "kernels/core/gelu.hpp"
#include "kernels/cpu/convert.hpp"
#include "kernels/cpu/real/math.hpp"
#include "kernels/cpu/real/real.hpp"

namespace troupe::kernels::real {
namespace {

Vec neg(Vec x) { return -x; }
Vec sign(Vec x) { return x > 0 ? splat(1) : (x < 0 ? splat(-1) : x); }
Vec square(Vec x) { return x * x; }
Vec rsqrt(Vec x) { return 1 / sqrt(x); }
Vec reciprocal(Vec x) { return 1 / x; }
Vec sigmoid(Vec x) { return 1 / (1 + exp(-x)); }
Vec softplus(Vec x) { return relu(x) + log1p(exp(-abs(x))); }
Vec sub(Vec a, Vec b) { return a - b; }
Vec mul(Vec a, Vec b) { return a * b; }
Vec div(Vec a, Vec b) { return a / b; }
Vec leaky_relu(Vec x, Vec slope) { return x > 0 ? x : x * slope; }

/// The cumulative distribution function of the standard normal distribution.
Vec normal_cdf(Vec x) {
  return multiply_add(erf(x * splat(gelu_erf_scale)), splat(0.5), splat(0.5));
}

Vec gelu(Vec x) { return x * normal_cdf(x); }

Vec gelu_derivative(Vec x) {
  return multiply_add(x * splat(normal_peak), exp(x * x * splat(-0.5)), normal_cdf(x));
}

// SiLU and the tanh form of GELU are both `x * sigmoid(u)`, for some function `u` of `x`.
Vec times_sigmoid(Vec x, Vec u) { return x / (1 + exp(-u)); }

Vec times_sigmoid_derivative(Vec x, Vec u, Vec du) {
  const Vec s = sigmoid(u);
  return multiply_add(x * s * (1 - s), du, s);
}

Vec silu(Vec x) { return times_sigmoid(x, x); }
Vec silu_derivative(Vec x) { return times_sigmoid_derivative(x, x, splat(1)); }

Vec gelu_argument(Vec x) { return x * multiply_add(x * x, splat(gelu_cubic), splat(gelu_linear)); }
Vec gelu_tanh(Vec x) { return times_sigmoid(x, gelu_argument(x)); }

Vec gelu_tanh_derivative(Vec x) {
  return times_sigmoid_derivative(x, gelu_argument(x),
                                  multiply_add(x * x, splat(3 * gelu_cubic), splat(gelu_linear)));
}

// These call the C library, which gets the many special cases of sign, zero and infinity right.
Vec pow(Vec a, Vec b) {
  for (Index i = 0; i < lanes; ++i) a[i] = std::pow(a[i], b[i]);
  return a;
}

Vec fmod(Vec a, Vec b) {
  for (Index i = 0; i < lanes; ++i) a[i] = std::fmod(a[i], b[i]);
  return a;
}

/// Applies `Function` to one element at a time. It is for functions that are too rare to need a
/// vector form.
template <Real (*Function)(Real)>
void map_singly(const void* x, void* y, Index size) {
  for (Index i = 0; i < size; ++i) reals(y)[i] = Function(reals(x)[i]);
}

template <auto Function>
void map(const void* x, void* y, Index size) {
  for_each_vector(size, [=](Index at, Index count) {
    store(reals(y) + at, Function(load(reals(x) + at, count)), count);
  });
}

template <auto Function>
void zip(Run a, Run b, void* y, Index size) {
  const Real* left = reals(a.data);
  const Real* right = reals(b.data);
  if (size == 1) {  // Masked loads and stores would slow down a graph of scalars.
    *reals(y) = Function(splat(*left), splat(*right))[0];
    return;
  }
  const auto loop = [=](auto first, auto second) {
    for_each_vector(size, [=](Index at, Index count) {
      store(reals(y) + at, Function(first(at, count), second(at, count)), count);
    });
  };
  const auto moving = [](const Real* data) {
    return [data](Index at, Index count) { return load(data + at, count); };
  };
  const auto fixed = [](const Real* data) {
    return [value = splat(*data)](Index, Index) { return value; };
  };
  if (a.repeats && b.repeats) {
    loop(fixed(left), fixed(right));
  } else if (a.repeats) {
    loop(fixed(left), moving(right));
  } else if (b.repeats) {
    loop(moving(left), fixed(right));
  } else {
    loop(moving(left), moving(right));
  }
}

}  // namespace

UnaryKernel cast(DType from, DType to) {
  if (from == u8 && to == dtype_of<Real>) return cast_run<std::uint8_t, Real>;
  if constexpr (std::same_as<Real, float>) {
    if (from == f16 && to == f32) return cast_run<Float16, float>;
    if (from == bf16 && to == f32) return cast_run<BFloat16, float>;
    if (from == f32 && to == f16) return cast_run<float, Float16>;
    if (from == f32 && to == bf16) return cast_run<float, BFloat16>;
  }
  return nullptr;
}

UnaryKernel unary(Unary kind) {
  switch (kind) {
    case Unary::neg: return map<neg>;
    case Unary::abs: return map<abs>;
    case Unary::sign: return map<sign>;
    case Unary::square: return map<square>;
    case Unary::relu: return map<relu>;
    case Unary::exp: return map<exp>;
    case Unary::expm1: return map<expm1>;
    case Unary::log: return map<log>;
    case Unary::log1p: return map<log1p>;
    case Unary::sqrt: return map<sqrt>;
    case Unary::rsqrt: return map<rsqrt>;
    case Unary::reciprocal: return map<reciprocal>;
    case Unary::sin: return map<sin>;
    case Unary::cos: return map<cos>;
    case Unary::tanh: return map<tanh>;
    case Unary::sigmoid: return map<sigmoid>;
    case Unary::erf: return map<erf>;
    case Unary::softplus: return map<softplus>;
    case Unary::gelu: return map<gelu>;
    case Unary::gelu_tanh: return map<gelu_tanh>;
    case Unary::silu: return map<silu>;
    case Unary::gelu_derivative: return map<gelu_derivative>;
    case Unary::gelu_tanh_derivative: return map<gelu_tanh_derivative>;
    case Unary::silu_derivative: return map<silu_derivative>;
    case Unary::floor: return map_singly<std::floor>;
    case Unary::ceil: return map_singly<std::ceil>;
    case Unary::round: return map_singly<std::nearbyint>;
    case Unary::tan: return map_singly<std::tan>;
    case Unary::asin: return map_singly<std::asin>;
    case Unary::acos: return map_singly<std::acos>;
    case Unary::atan: return map_singly<std::atan>;
    case Unary::sinh: return map_singly<std::sinh>;
    case Unary::cosh: return map_singly<std::cosh>;
    case Unary::asinh: return map_singly<std::asinh>;
    case Unary::acosh: return map_singly<std::acosh>;
    case Unary::atanh: return map_singly<std::atanh>;
  }
  return nullptr;
}

BinaryKernel binary(Binary kind) {
  switch (kind) {
    case Binary::add: return zip<add>;
    case Binary::sub: return zip<sub>;
    case Binary::mul: return zip<mul>;
    case Binary::div: return zip<div>;
    case Binary::maximum: return zip<maximum>;
    case Binary::minimum: return zip<minimum>;
    case Binary::pow: return zip<pow>;
    case Binary::fmod: return zip<fmod>;
    case Binary::leaky_relu: return zip<leaky_relu>;
    case Binary::relu_gate: return zip<relu_gate>;
    case Binary::tanh_gate: return zip<tanh_gate>;
  }
  return nullptr;
}

}  // namespace troupe::kernels::real
