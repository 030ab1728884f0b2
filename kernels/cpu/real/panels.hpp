#pragma once

#include "kernels/core/strips.hpp"
#include "kernels/cpu/real/simd.hpp"

// A panel is as many columns of a product as one register tile takes. Packed, its rows are
// adjacent, and are padded with zeros to whole vectors.
namespace troupe::kernels::real {

// The accumulators, one row of `b` and one broadcast must fit in 32 or 16 registers.
inline constexpr int panel_vectors = vector_bytes == 64 ? 4 : 2;
inline constexpr Index panel_width = panel_vectors * lanes;
inline constexpr Index line_bytes = 64;
static_assert(Strips::width % panel_width == 0 && Strips::grain % lanes == 0);

template <class Visit>
[[gnu::always_inline]] inline void for_each_panel(Index columns, Visit visit) {
  for (Index at = 0; at < columns;) {
    const Index left = columns - at;
    // A panel of one vector loads as often as it multiplies, so five vectors go as three and two.
    const bool is_five = panel_vectors == 4 && left > panel_width && left <= panel_width + lanes;
    const Index end = at + (is_five ? panel_width - lanes : std::min(left, panel_width));
    visit(Range{at, end});
    at = end;
  }
}

/// Packs some rows of one panel of `product.b`.
void pack_block(const Product& product, Range depth, Range columns, Real* to);

// The two kernels of `multiply`.
void multiply_panels(const Product& product);
bool is_narrow(const Product& product);
void multiply_narrow(const Product& product);

}  // namespace troupe::kernels::real
