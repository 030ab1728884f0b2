#include <troupe/init.hpp>

#include <cmath>

#include "engine/ops/builtin.hpp"
#include "kernels/cpu/random.hpp"

namespace troupe::init {
namespace {

using kernels::Distribution;

Tensor sample(Distribution distribution, const TensorType& type, std::uint64_t seed, double offset,
              double scale) {
  detail::require_floating(type);
  const auto fill = [&]<class T>(std::span<T> out) {
    kernels::fill_random(distribution, {seed, 0}, type.dtype, out.data(), {0, std::ssize(out)});
    for (T& value : out) value = static_cast<T>(offset + (scale * value));
  };
  return type.dtype == f32 ? Tensor::generate<float>(type.shape, fill)
                           : Tensor::generate<double>(type.shape, fill);
}

/// The weights that feed one output (`axis` -1), or that one input feeds (`axis` -2).
double fan(const Shape& shape, int axis) {
  const std::int64_t along = shape.rank() >= 2 ? std::max<std::int64_t>(1, shape[axis]) : 1;
  return std::max(1.0, static_cast<double>(shape.size()) / static_cast<double>(along));
}

}  // namespace

Initializer constant(double value) {
  return [=](const TensorType& type, std::uint64_t) { return Tensor::full(type, value); };
}

Initializer uniform(double low, double high) {
  return [=](const TensorType& type, std::uint64_t seed) {
    return sample(Distribution::uniform, type, seed, low, high - low);
  };
}

Initializer normal(double mean, double deviation) {
  return [=](const TensorType& type, std::uint64_t seed) {
    return sample(Distribution::normal, type, seed, mean, deviation);
  };
}

Initializer glorot_uniform() {
  return [](const TensorType& type, std::uint64_t seed) {
    const double limit = std::sqrt(6 / (fan(type.shape, -1) + fan(type.shape, -2)));
    return uniform(-limit, limit)(type, seed);
  };
}

Initializer he_normal() {
  return [](const TensorType& type, std::uint64_t seed) {
    return normal(0, std::sqrt(2 / fan(type.shape, -1)))(type, seed);
  };
}

}  // namespace troupe::init
