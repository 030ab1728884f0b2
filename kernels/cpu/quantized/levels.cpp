#include "kernels/cpu/quantized/dot.hpp"

namespace troupe::kernels::quantized {
namespace {

template <class T>
void dequantize_as(const T* x, float scale, std::int32_t zero, float* y, Index count) {
  Index at = 0;
  for (; at + lanes <= count; at += lanes)
    real::store(y + at, to_reals(load_widened<T>(x + at) - std::uint32_t(zero)) * scale);
  for (; at < count; ++at) y[at] = static_cast<float>(x[at] - zero) * scale;
}

}  // namespace

void quantize(const float* x, float scale, Levels levels, void* y, Index count) {
  const Rounder round(levels);
  real::for_each_vector(count, [=](Index at, Index n) {
    store_bytes(advance(y, at), round(real::load(x + at, n) / scale), n);
  });
}

void dequantize(const void* x, bool is_signed, float scale, std::int32_t zero, float* y,
                Index count) {
  if (is_signed) {
    dequantize_as(static_cast<const std::int8_t*>(x), scale, zero, y, count);
  } else {
    dequantize_as(static_cast<const std::uint8_t*>(x), scale, zero, y, count);
  }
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
