#include "kernels/cpu/quantized/dot.hpp"

namespace troupe::kernels::quantized {
namespace {

/// The reals for up to `count` levels from position `at`.
template <class T>
[[gnu::always_inline]] inline Vec reals_at(const ScaledLevels& x, Index at, Index count) {
  std::array<T, lanes> last{};
  const void* from = advance(x.data, at);
  if (count < lanes) from = std::memcpy(last.data(), from, count);
  return to_reals(load_widened<T>(from) - static_cast<std::uint32_t>(x.zero)) * x.scale;
}

}  // namespace

void quantize(const float* x, float scale, Levels levels, void* y, Index count) {
  const Rounder round(levels);
  real::for_each_vector(count, [=](Index at, Index n) {
    store_bytes(advance(y, at), round(real::load(x + at, n) / scale), n);
  });
}

void dequantize(ScaledLevels x, float* y, Index count) {
  const auto run = [=]<class T>(T) {
    real::for_each_vector(
        count, [=](Index at, Index n) { real::store(y + at, reals_at<T>(x, at, n), n); });
  };
  x.is_signed ? run(std::int8_t{}) : run(std::uint8_t{});
}

void add(ScaledLevels a, ScaledLevels b, Levels levels, void* y, Index count) {
  const auto run = [=, round = Rounder(levels)]<class T>(T) {
    real::for_each_vector(count, [=](Index at, Index n) {
      store_bytes(advance(y, at), round(reals_at<T>(a, at, n) + reals_at<T>(b, at, n)), n);
    });
  };
  a.is_signed ? run(std::int8_t{}) : run(std::uint8_t{});
}

std::array<float, 2> extremes(const float* x, Index count) {
  struct Bounds {
    Vec low{};
    Vec high{};
    void add(Vec least, Vec greatest) {
      low = lesser(least, low);
      high = greater(greatest, high);
    }
  };
  // With one pair of bounds, each comparison would wait for the one before it.
  std::array<Bounds, 4> parts{};
  Index at = 0;
  while (at + (4 * lanes) <= count) {
#pragma GCC unroll 4
    for (Bounds& part : parts) {
      part.add(real::load(x + at), real::load(x + at));
      at += lanes;
    }
  }
  Bounds all;
  for (; at < count; at += lanes)
    all.add(real::load(x + at, count - at), real::load(x + at, count - at));
  for (const Bounds& part : parts) all.add(part.low, part.high);
  return {real::across<lesser>(all.low)[0], real::across<greater>(all.high)[0]};
}

}  // namespace troupe::kernels::quantized
