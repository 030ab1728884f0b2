#include <troupe/init.hpp>

#include <array>
#include <cmath>
#include <numeric>

#include "engine/ops/builtin.hpp"
#include "kernels/cpu/random.hpp"

namespace troupe::init {
namespace {

using kernels::Distribution;

Tensor sample(Distribution distribution, const TensorType& type, std::uint64_t seed, double offset,
              double scale) {
  detail::require_floating(type);
  if (is_half(type.dtype))
    return sample(distribution, {f32, type.shape}, seed, offset, scale).cast(type.dtype);
  const auto fill = [&]<class T>(std::span<T> out) {
    kernels::fill_random(distribution, {seed, 0}, type.dtype, out.data(), {0, std::ssize(out)});
    for (T& value : out) value = static_cast<T>(offset + (scale * value));
  };
  return type.dtype == f32 ? Tensor::generate<float>(type.shape, fill)
                           : Tensor::generate<double>(type.shape, fill);
}

/// The fan in, for an `axis` of -1, or the fan out, for -2: how many weights feed one output, or
/// are fed by one input.
double fan(const Shape& shape, int axis) {
  const std::int64_t along = shape.rank() >= 2 ? std::max<std::int64_t>(1, shape[axis]) : 1;
  return std::max(1.0, static_cast<double>(shape.size()) / static_cast<double>(along));
}

constexpr std::size_t side_by_side = 16;

/// Removes from each of `later`, which are at most `side_by_side` vectors, its part along each of
/// `done` in turn. Their sums are independent, so they can share vector registers.
void project_out(std::span<const double> done, std::span<double> later, std::size_t length) {
  using Lanes = std::array<double, side_by_side>;
  std::vector<Lanes> rows(length);
  for (std::size_t i = 0; i < later.size(); ++i) rows[i % length][i / length] = later[i];
  for (std::size_t at = 0; at < done.size(); at += length) {
    Lanes overlaps{};
    for (std::size_t i = 0; i < length; ++i) {
      const double along = done[at + i];
      for (std::size_t lane = 0; lane < side_by_side; ++lane)
        overlaps[lane] += rows[i][lane] * along;
    }
    for (std::size_t i = 0; i < length; ++i) {
      const double along = done[at + i];
      for (std::size_t lane = 0; lane < side_by_side; ++lane)
        rows[i][lane] -= overlaps[lane] * along;
    }
  }
  for (std::size_t i = 0; i < later.size(); ++i) later[i] = rows[i % length][i / length];
}

/// Applies Gram-Schmidt to `vectors`, which holds vectors of `length` numbers end to end. Random
/// normal vectors are so far from dependent that the method's rounding error does not show in f32.
void orthonormalize(std::span<double> vectors, std::size_t length) {
  for (std::size_t at = 0; at < vectors.size(); at += length) {
    const std::size_t block = side_by_side * length;
    const std::size_t first = at / block * block;
    if (at == first && at > 0)
      project_out(vectors.first(at), vectors.subspan(at, std::min(block, vectors.size() - at)),
                  length);
    const std::span<double> vector = vectors.subspan(at, length);
    const auto dot = [&](std::size_t other) {
      return std::inner_product(vector.begin(), vector.end(), &vectors[other], 0.0);
    };
    for (std::size_t earlier = first; earlier < at; earlier += length) {
      const double overlap = dot(earlier);
      for (std::size_t i = 0; i < length; ++i) vector[i] -= overlap * vectors[earlier + i];
    }
    const double norm = std::sqrt(dot(at));
    for (double& value : vector) value /= norm;
  }
}

}  // namespace

Initializer constant(Scalar value) {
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

Initializer orthogonal(double gain) {
  return [=](const TensorType& type, std::uint64_t seed) {
    detail::require_floating(type);
    std::vector<double> vectors(type.shape.size());
    kernels::fill_random(Distribution::normal, {seed, 0}, f64, vectors.data(),
                         {0, std::ssize(vectors)});
    const auto rows = static_cast<std::size_t>(fan(type.shape, -1));
    const std::size_t columns = vectors.size() / rows;
    orthonormalize(vectors, std::max(rows, columns));
    const auto fill = [&](std::span<double> out) {
      for (std::size_t i = 0; i < out.size(); ++i)
        out[i] = gain * vectors[rows < columns ? i : (i % columns * rows) + (i / columns)];
    };
    return Tensor::generate<double>(type.shape, fill).cast(type.dtype);
  };
}

}  // namespace troupe::init
