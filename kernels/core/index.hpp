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

/// Part number `part` of `[0, total)` cut into `parts` even parts, at multiples of `grain`.
constexpr Range share(Index total, Index parts, Index part, Index grain = 1) {
  if (parts == 1) return {0, total};  // Small kernels would notice the divisions.
  const Index grains = ceil_div(total, grain);
  const auto edge = [&](Index i) {
    return std::min(total, (((grains / parts) * i) + std::min(i, grains % parts)) * grain);
  };
  return {edge(part), edge(part + 1)};
}

/// A row-major array seen around one axis: `[outer, length, inner]`.
struct Around {
  Index outer = 1;
  Index length = 1;
  Index inner = 1;
};

}  // namespace troupe::kernels
