#pragma once

#include "kernels/core/strips.hpp"
#include "kernels/cpu/real/simd.hpp"

// A register tile is the block of a product's result whose sums the inner loop keeps in registers.
// A panel is a range of the columns of `b` that is as wide as one tile. In a packed panel the rows
// are contiguous, and each is padded with zeros to whole vectors.
namespace troupe::kernels::real {

// A tile's sums, one row of the panel and one broadcast element of `a` must fit in the registers.
inline constexpr int panel_vectors = vector_registers == 32 ? 4 : 2;
inline constexpr Index panel_width = panel_vectors * lanes;
inline constexpr Index line_bytes = 64;
static_assert(Strips::width % panel_width == 0 && Strips::grain % lanes == 0);

/// Calls `visit(range)` for each panel of `columns`. If `most_joined` is 2 or 4, one range holds up
/// to that many full panels, and always a power of two.
template <class Visit>
[[gnu::always_inline]] inline void for_each_panel(Index columns, Visit visit,
                                                  Index most_joined = 1) {
  for (Index at = 0; at < columns;) {
    const Index left = columns - at;
    Index widest = most_joined * panel_width;
    while (widest > panel_width && left != widest && left <= widest + lanes) widest /= 2;
    // A panel that is one vector wide needs a load for every multiplication, which is slow. So the
    // last five vectors are divided as three and two, and not as four and one.
    const bool is_five = panel_vectors == 4 && left > panel_width && left <= panel_width + lanes;
    const Index end = at + (is_five ? panel_width - lanes : std::min(left, widest));
    visit(Range{at, end});
    at = end;
  }
}

/// Packs some rows of one panel of `product.b`.
void pack_block(const Product& product, Range depth, Range columns, Real* to);

// `multiply` calls `multiply_narrow` if the product `is_narrow`, `multiply_shallow` if it
// `is_shallow`, and otherwise `multiply_panels`.
void multiply_panels(const Product& product);
bool is_narrow(const Product& product);
void multiply_narrow(const Product& product);
bool is_shallow(const Product& product);
void multiply_shallow(const Product& product);

}  // namespace troupe::kernels::real
