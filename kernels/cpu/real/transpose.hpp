#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "kernels/cpu/real/simd.hpp"

namespace troupe::kernels::real {

/// Shuffles are cheapest within 16 bytes, which is this many lanes.
inline constexpr std::size_t near_lanes = 16 / sizeof(Real);

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
/// In every square of twice `Side` rows and lanes, exchanges the two off-diagonal quarters. It then
/// does the same for the larger squares.
template <std::size_t Side, std::size_t... Lane>
[[gnu::always_inline]] inline void exchange_quarters(Vec (&square)[lanes],
                                                     std::index_sequence<Lane...> all) {
  if constexpr (Side < lanes) {
#pragma GCC unroll 16
    for (std::size_t i = 0; i < lanes; ++i) {
      if ((i & Side) != 0) continue;
      const Vec top = square[i];
      const Vec bottom = square[i + Side];
      square[i] = __builtin_shufflevector(top, bottom,
                                          ((Lane & Side) != 0 ? lanes + Lane - Side : Lane)...);
      square[i + Side] = __builtin_shufflevector(
          top, bottom, ((Lane & Side) != 0 ? lanes + Lane : Lane + Side)...);
    }
    exchange_quarters<2 * Side>(square, all);
  }
}

/// Swaps the rows and columns of a square of vectors. It first transposes each small square of
/// `near_lanes` rows and lanes, by interleaving its halves, and then moves the small squares.
template <std::size_t... Lane>
[[gnu::always_inline]] inline void transpose(Vec (&square)[lanes],
                                             std::index_sequence<Lane...> all) {
  constexpr std::size_t half = near_lanes / 2;
  constexpr auto source = [](std::size_t lane) {
    return lane - (lane % near_lanes) + (lane % near_lanes / 2) + (lane % 2 * lanes);
  };
#pragma GCC unroll 2
  for (std::size_t round = 1; round < near_lanes; round *= 2) {
    Vec next[lanes];
#pragma GCC unroll 8
    for (std::size_t i = 0; i < lanes; i += 2) {
      const std::size_t from = i - (i % near_lanes / 2);
      next[i] = __builtin_shufflevector(square[from], square[from + half], source(Lane)...);
      next[i + 1] =
          __builtin_shufflevector(square[from], square[from + half], (source(Lane) + half)...);
    }
#pragma GCC unroll 16
    for (Index i = 0; i < lanes; ++i) square[i] = next[i];
  }
  exchange_quarters<near_lanes>(square, all);
}

/// Transposes a matrix, a square at a time. `read(row, column, count)` gives `count` elements of a
/// row. `write(column, row, count, vector)` receives `count` elements of a column, followed by
/// zeros.
template <class Read, class Write>
[[gnu::always_inline]] inline void transpose(Index rows, Index columns, Read read, Write write) {
  const auto one_square = [&](Index row, Index height, Index column, Index width)
                              __attribute__((always_inline)) {
                                Vec square[lanes];
#pragma GCC unroll 16
                                for (Index i = 0; i < lanes; ++i)
                                  square[i] = i < height ? read(row + i, column, width) : Vec{};
                                transpose(square, std::make_index_sequence<lanes>{});
#pragma GCC unroll 16
                                for (Index i = 0; i < lanes; ++i) {
                                  if (i < width) write(column + i, row, height, square[i]);
                                }
                              };
  for (Index row = 0; row < rows; row += lanes) {
    for (Index column = 0; column < columns; column += lanes) {
      if (row + lanes <= rows && column + lanes <= columns) {
        one_square(row, lanes, column, lanes);
      } else {
        one_square(row, std::min(lanes, rows - row), column, std::min(lanes, columns - column));
      }
    }
  }
}
// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace troupe::kernels::real
