#include <array>
#include <utility>

#include "kernels/cpu/real/apply_epilogue.hpp"
#include "kernels/cpu/real/panels.hpp"
#include "kernels/cpu/real/real.hpp"
#include "kernels/cpu/real/tile_stats.hpp"

// The transforms of Winograd's F(2, 3) and F(4, 3). A filter and a line of pixels are seen as
// polynomials, which are evaluated at a few points, multiplied there, and interpolated back. In two
// dimensions, each transform is applied along a tile's columns, and then along its rows.
namespace troupe::kernels::real {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array would drop the vector attribute.
template <int Count>
struct Line {
  Vec at[Count];
};

/// `x + factor * y`.
Vec plus(Vec x, double factor, Vec y) {
  return multiply_add(splat(static_cast<Real>(factor)), y, x);
}
Vec times(double factor, Vec x) { return static_cast<Real>(factor) * x; }

/// F(2, 3), which evaluates at 0, 1, -1 and infinity.
struct TwoOutputs {
  static constexpr int side = 2;

  static Line<4> input(const Line<4>& line) {
    const auto& d = line.at;
    return {d[0] - d[2], d[2] + d[1], d[2] - d[1], d[3] - d[1]};
  }
  static Line<4> filter(const Line<3>& line) {
    const auto& g = line.at;
    const Vec even = times(0.5, g[0] + g[2]);
    return {g[0], plus(even, 0.5, g[1]), plus(even, -0.5, g[1]), g[2]};
  }
  static Line<2> output(const Line<4>& line) {
    const auto& m = line.at;
    return {m[0] + (m[1] + m[2]), (m[1] - m[2]) + m[3]};
  }
  static Line<4> output_transposed(const Line<2>& line) {
    const auto& y = line.at;
    return {y[0], y[0] + y[1], y[0] - y[1], y[1]};
  }
  static Line<3> filter_transposed(const Line<4>& line) {
    const auto& u = line.at;
    const Vec even = times(0.5, u[1] + u[2]);
    return {u[0] + even, times(0.5, u[1] - u[2]), even + u[3]};
  }
};

/// F(4, 3), which evaluates at 0, a, -a, b, -b and infinity. With `a` below 1 and `b` above it, the
/// rounding error is less than with the usual 1 and 2.
struct FourOutputs {
  static constexpr int side = 4;
  static constexpr double a = 0.625;
  static constexpr double b = 1.5;
  static constexpr double aa = a * a;
  static constexpr double bb = b * b;
  // One over the product of a point's distances from the others.
  static constexpr double weight_0 = 1 / (aa * bb);
  static constexpr double weight_a = 1 / (2 * aa * (aa - bb));
  static constexpr double weight_b = 1 / (2 * bb * (bb - aa));

  static Line<6> input(const Line<6>& line) {
    const auto& d = line.at;
    const Vec even_a = plus(d[4], -bb, d[2]);
    const Vec odd_a = plus(d[3], -bb, d[1]);
    const Vec even_b = plus(d[4], -aa, d[2]);
    const Vec odd_b = plus(d[3], -aa, d[1]);
    return {plus(plus(d[4], -(aa + bb), d[2]), aa * bb, d[0]),
            plus(even_a, a, odd_a),
            plus(even_a, -a, odd_a),
            plus(even_b, b, odd_b),
            plus(even_b, -b, odd_b),
            plus(plus(d[5], -(aa + bb), d[3]), aa * bb, d[1])};
  }
  static Line<6> filter(const Line<3>& line) {
    const auto& g = line.at;
    const Vec even_a = times(weight_a, plus(g[0], aa, g[2]));
    const Vec even_b = times(weight_b, plus(g[0], bb, g[2]));
    return {times(weight_0, g[0]),
            plus(even_a, weight_a * a, g[1]),
            plus(even_a, -weight_a * a, g[1]),
            plus(even_b, weight_b * b, g[1]),
            plus(even_b, -weight_b * b, g[1]),
            g[2]};
  }
  static Line<4> output(const Line<6>& line) {
    const auto& m = line.at;
    const Vec even_a = m[1] + m[2];
    const Vec odd_a = m[1] - m[2];
    const Vec even_b = m[3] + m[4];
    const Vec odd_b = m[3] - m[4];
    return {m[0] + (even_a + even_b), plus(times(a, odd_a), b, odd_b),
            plus(times(aa, even_a), bb, even_b), plus(plus(m[5], aa * a, odd_a), bb * b, odd_b)};
  }
  static Line<6> output_transposed(const Line<4>& line) {
    const auto& y = line.at;
    const Vec even_a = plus(y[0], aa, y[2]);
    const Vec odd_a = plus(y[1], aa, y[3]);
    const Vec even_b = plus(y[0], bb, y[2]);
    const Vec odd_b = plus(y[1], bb, y[3]);
    return {y[0],
            plus(even_a, a, odd_a),
            plus(even_a, -a, odd_a),
            plus(even_b, b, odd_b),
            plus(even_b, -b, odd_b),
            y[3]};
  }
  static Line<3> filter_transposed(const Line<6>& line) {
    const auto& u = line.at;
    const Vec even_a = times(weight_a, u[1] + u[2]);
    const Vec even_b = times(weight_b, u[3] + u[4]);
    return {plus(even_a + even_b, weight_0, u[0]),
            plus(times(weight_a * a, u[1] - u[2]), weight_b * b, u[3] - u[4]),
            plus(plus(u[5], aa, even_a), bb, even_b)};
  }
};

/// Transforms the square of `read(row, column)`, and calls `write(row, line)` for each new row.
template <int From, int To, Line<To> (&Transform)(const Line<From>&), class Read, class Write>
void transform_square(Read read, Write write) {
  Line<From> rows[To];
#pragma GCC unroll 6
  for (int j = 0; j < From; ++j) {
    Line<From> column;
#pragma GCC unroll 6
    for (int i = 0; i < From; ++i) column.at[i] = read(i, j);
    const Line<To> result = Transform(column);
#pragma GCC unroll 6
    for (int i = 0; i < To; ++i) rows[i].at[j] = result.at[i];
  }
#pragma GCC unroll 6
  for (int i = 0; i < To; ++i) write(i, Transform(rows[i]));
}
// NOLINTEND(modernize-avoid-c-arrays)

/// Stores the values of a transformed square, row by row, each in the next plane.
struct PlaneWriter {
  template <int Count>
  void operator()(int /*row*/, const Line<Count>& line) {
#pragma GCC unroll 6
    for (const Vec value : line.at) store(std::exchange(to, to + stride), value);
  }

  Real* to;
  Index stride;
};

/// The square of an image that belongs to one tile.
struct Square {
  bool has_row(Index i) const { return i >= rows.begin && i < rows.end; }
  bool has_column(Index j) const { return j >= columns.begin && j < columns.end; }

  Index first;  // The offset of its top left pixel, which may be outside.
  Index row_stride;
  Range rows;  // The square's rows and columns that are inside the image.
  Range columns;
  // How many rows and columns of the tile's outputs lie past the image's end.
  Index spare_rows;
  Index spare_columns;
};

/// Calls `visit(row of the planes, square)` for each tile's inputs or outputs.
template <class Visit>
void for_each_tile(const TileBlock& block, bool of_inputs, Visit visit) {
  const Index across = ceil_div(block.width.output, block.side);
  const Index down = ceil_div(block.height.output, block.side);
  const Index height = of_inputs ? block.height.input : block.height.output;
  const Index width = of_inputs ? block.width.input : block.width.output;
  Index x = block.tiles.begin % across;
  Index y = block.tiles.begin / across % down;
  Index image = block.tiles.begin / across / down;
  for (Index tile = 0; tile < block.tiles.size(); ++tile) {
    const Index top = (y * block.side) - (of_inputs ? block.height.padding : 0);
    const Index left = (x * block.side) - (of_inputs ? block.width.padding : 0);
    visit(tile, Square{((((image * height) + top) * width) + left) * block.pixel_stride,
                       width * block.pixel_stride,
                       {-top, height - top},
                       {-left, width - left},
                       std::max<Index>(0, ((y + 1) * block.side) - block.height.output),
                       std::max<Index>(0, ((x + 1) * block.side) - block.width.output)});
    if (++x < across) continue;
    x = 0;
    if (++y < down) continue;
    y = 0;
    ++image;
  }
}

template <int Size>
TileStats measure_tile(const TileBlock& block, const Square& square, const Real* images,
                       const Magnitude& whole) {
  const auto pixel = [&](Index i, Index j) {
    if (!square.has_row(i) || !square.has_column(j)) return 0;
    const Real* from = images + (square.first + (i * square.row_stride) + (j * block.pixel_stride));
    Magnitude own;
    for_each_vector(block.channels,
                    [&](Index at, Index count) { own.add(load(from + at, count)); });
    return own.bits();
  };
  const auto windows = [](Index spare) { return std::max<Index>(1, (Size / 2) + 1 - spare); };
  return measure_square<Size>(whole.bits(), windows(square.spare_rows),
                              windows(square.spare_columns), pixel);
}

template <int From, int To, Line<To> (&Transform)(const Line<From>&)>
void transform_to_planes(const TileBlock block, const Real* images, Real* planes) {
  for_each_tile(block, From == To, [&](Index tile, const Square square) {
    Magnitude whole;
    const auto transform = [&](auto is_inside) {
      for_each_vector(block.channels, [&](Index at, Index count) {
        const auto read = [&](Index i, Index j) {
          const Index pixel = square.first + (i * square.row_stride) + (j * block.pixel_stride);
          if (!is_inside(i, j)) return Vec{};
          const Vec value = load(images + pixel + at, count);
          whole.add(value);
          return value;
        };
        transform_square<From, To, Transform>(
            read, PlaneWriter{planes + (tile * block.row_stride) + at, block.plane_stride});
      });
    };
    const auto has = [&](Index i, Index j) { return square.has_row(i) && square.has_column(j); };
    if (has(0, 0) && has(From - 1, From - 1)) {
      transform([](Index, Index) { return true; });
    } else {
      transform(has);
    }
    if (block.stats != nullptr)
      block.stats[tile] = measure_tile<From>(block, square, images, whole);
  });
}

/// Sets the outputs whose windows hold only zeros to exactly 0. It multiplies by 0 rather than
/// assigning, because a weight that is not finite must still give NaN.
template <int Side>
void clear_zero_windows(TileStats stats, std::array<Line<Side>, std::size_t{Side}>& lines) {
  static constexpr std::array<Real, 2> factors{1, 0};
#pragma GCC unroll 16
  for (int i = 0; i < Side * Side; ++i) {
    Vec& value = lines[i / Side].at[i % Side];
    value = multiply_add(value, splat(factors[(stats.zero_windows >> i) & 1]), Vec{});
  }
}

template <class Method>
void transform_from_planes(const TileBlock block, const Real* planes, Real* images,
                           const Epilogue& epilogue) {
  constexpr int side = Method::side;
  for_each_tile(block, false, [&](Index tile, const Square square) {
    const TileStats stats = block.stats != nullptr ? block.stats[tile] : TileStats{};
    if (stats.is_uneven) return;
    const Index rows = side - square.spare_rows;
    const Index columns = side - square.spare_columns;
    const auto transform = [&](auto is_inside) {
      for_each_vector(block.channels, [&](Index at, Index count) {
        const Real* from = planes + (tile * block.row_stride) + at;
        std::array<Line<side>, side> lines;
        transform_square<side + 2, side, Method::output>(
            [&](Index i, Index j) {
              return load(from + (((i * (side + 2)) + j) * block.plane_stride));
            },
            [&](int i, const Line<side>& line) { lines[i] = line; });
        if (stats.zero_windows != 0) clear_zero_windows(stats, lines);
        apply_epilogue(&epilogue, images, [&](auto visit) {
          Index row = square.first;
          // Stops addresses being hoisted, as in `multiply_tile`.
          asm volatile("" : "+r"(row));
#pragma GCC unroll 4
          for (int i = 0; i < side; ++i, row += square.row_stride) {
#pragma GCC unroll 4
            for (int j = 0; j < side; ++j) {
              if (is_inside(i, j)) visit(lines[i].at[j], row + (j * block.pixel_stride), at, count);
            }
          }
        });
      });
    };
    if (rows == side && columns == side) {
      transform([](Index, Index) { return true; });
    } else {
      transform([&](Index i, Index j) { return i < rows && j < columns; });
    }
    for (Index i = 0; i < rows; ++i) {
      map_block(epilogue, images + square.first + (i * square.row_stride), columns, block.channels,
                block.pixel_stride);
    }
  });
}

template <class Method>
void transform_filter_with(const FilterBlock block, const Real* filter, Real* planes) {
  const Index plane_stride = block.depth * Strips{block.columns}.padded();
  for_each_panel(block.columns, [&](Range columns) {
    const Index width = round_up(columns.size(), lanes);
    for (Index row = block.rows.begin; row < block.rows.end; ++row) {
      for (Index at = 0; at < width; at += lanes) {
        const auto read = [&](Index i, Index j) {
          const Index tap = block.mirrored ? 8 - (3 * i) - j : (3 * i) + j;
          return load(
              filter + (((tap * block.depth) + row) * block.filter_stride) + columns.begin + at,
              columns.size() - at);
        };
        Real* to = planes + (columns.begin * block.depth) + (row * width) + at;
        transform_square<3, Method::side + 2, Method::filter>(read, PlaneWriter{to, plane_stride});
        if (Method::side == 2) continue;
        Real* plain = planes + (36 * plane_stride) + (9 * columns.begin * block.depth) + at;
        for (Index tap = 0; tap < 9; ++tap)
          store(plain + (((tap * block.depth) + row) * width), read(tap / 3, tap % 3));
      }
    }
  });
}

template <class Method>
void transform_filter_gradient_with(const FilterBlock block, const Real* planes, Index plane_stride,
                                    Real* filter) {
  for (Index row = block.rows.begin; row < block.rows.end; ++row) {
    for (Index at = 0; at < block.columns; at += lanes) {
      const Real* from = planes + ((row - block.rows.begin) * Strips{block.columns}.padded()) + at;
      const auto read = [&](Index i, Index j) {
        return load(from + (((i * (Method::side + 2)) + j) * plane_stride));
      };
      transform_square<Method::side + 2, 3, Method::filter_transposed>(
          read, [&](Index i, const Line<3>& line) {
            for (Index j = 0; j < 3; ++j) {
              store(filter + (((((3 * i) + j) * block.depth) + row) * block.filter_stride) + at,
                    line.at[j], block.columns - at);
            }
          });
    }
  }
}

template <class Body>
void with_method(Index side, Body body) {
  side == 2 ? body(TwoOutputs{}) : body(FourOutputs{});
}

}  // namespace

[[gnu::flatten]] void transform_input(const TileBlock& block, const void* images, void* planes) {
  with_method(block.side, [&]<class Method>(Method) {
    transform_to_planes<Method::side + 2, Method::side + 2, Method::input>(block, reals(images),
                                                                           reals(planes));
  });
}

[[gnu::flatten]] void transform_output_gradient(const TileBlock& block, const void* images,
                                                void* planes) {
  with_method(block.side, [&]<class Method>(Method) {
    transform_to_planes<Method::side, Method::side + 2, Method::output_transposed>(
        block, reals(images), reals(planes));
  });
}

[[gnu::flatten]] void transform_output(const TileBlock& block, const void* planes, void* images,
                                       const Epilogue& epilogue) {
  with_method(block.side, [&]<class Method>(Method) {
    transform_from_planes<Method>(block, reals(planes), reals(images), epilogue);
  });
}

[[gnu::flatten]] void transform_filter(const FilterBlock& block, const void* filter, void* planes) {
  with_method(block.side, [&]<class Method>(Method) {
    transform_filter_with<Method>(block, reals(filter), reals(planes));
  });
}

[[gnu::flatten]] void transform_filter_gradient(const FilterBlock& block, const void* planes,
                                                Index plane_stride, void* filter) {
  with_method(block.side, [&]<class Method>(Method) {
    transform_filter_gradient_with<Method>(block, reals(planes), plane_stride, reals(filter));
  });
}

}  // namespace troupe::kernels::real
