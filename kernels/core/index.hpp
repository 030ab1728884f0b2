#pragma once

#include <algorithm>
#include <cstdint>

namespace troupe::kernels {

/// Sizes, strides and offsets, in elements unless a name says bytes.
using Index = std::int64_t;

constexpr Index ceil_div(Index a, Index b) { return (a / b) + (a % b > 0 ? 1 : 0); }
constexpr Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

struct Range {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return end - begin; }
};

/// Divides `[0, total)` into `parts` nearly equal ranges that start at multiples of `grain`, and
/// returns range number `part`.
constexpr Range share(Index total, Index parts, Index part, Index grain = 1) {
  if (parts == 1) return {0, total};  // The divisions below would slow a tiny kernel down.
  const Index grains = ceil_div(total, grain);
  const auto edge = [&](Index i) {
    return std::min(total, (((grains / parts) * i) + std::min(i, grains % parts)) * grain);
  };
  return {edge(part), edge(part + 1)};
}

/// A row-major array seen as `[outer, length, inner]`, where `length` is the axis that a kernel
/// works along.
struct Around {
  Index outer = 1;
  Index length = 1;
  Index inner = 1;
};

}  // namespace troupe::kernels
