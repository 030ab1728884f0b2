#include <array>

#include "kernels/cpu/real/math.hpp"
#include "kernels/cpu/real/real.hpp"

namespace troupe::kernels::real {
namespace {

// Pairwise summation: a longer input is split in half, so that rounding error grows only with the
// logarithm of the length.
constexpr Index leaf_length = 64;
constexpr Index column_block = 128;

/// Combines `read(offset, count)` over `[begin, end)`, lane by lane.
template <auto Combine, class Read>
Vec reduce_run(Index begin, Index end, Real identity, const Read& read) {
  if (end - begin > leaf_length * lanes) {
    const Index middle = begin + round_up((end - begin) / 2, lanes);
    return Combine(reduce_run<Combine>(begin, middle, identity, read),
                   reduce_run<Combine>(middle, end, identity, read));
  }
  Vec total = splat(identity);
  for_each_vector(end - begin, [&](Index at, Index count) {
    const Vec next = Combine(total, read(begin + at, count));
    total = count == lanes ? next : (first_lanes(count) ? next : total);
  });
  return total;
}

template <auto Combine>
Vec reduce_row(const Real* x, Index length, Real identity) {
  const auto read = [x](Index at, Index count) { return load(x + at, count); };
  return across<Combine>(reduce_run<Combine>(0, length, identity, read));
}

template <auto Combine>
void reduce_columns(const Real* x, Real* y, Index length, Index stride, Index columns,
                    Real identity) {
  if (length <= leaf_length) {
    // Four independent chains hide each other's latency.
    for (; columns >= 4 * lanes; columns -= 4 * lanes, x += 4 * lanes, y += 4 * lanes) {
      Vec a = splat(identity);
      Vec b = a;
      Vec c = a;
      Vec d = a;
      for (Index at = 0; at < length * stride; at += stride) {
        a = Combine(a, load(x + at));
        b = Combine(b, load(x + at + lanes));
        c = Combine(c, load(x + at + (2 * lanes)));
        d = Combine(d, load(x + at + (3 * lanes)));
      }
      store(y, a);
      store(y + lanes, b);
      store(y + (2 * lanes), c);
      store(y + (3 * lanes), d);
    }
    for_each_vector(columns, [=](Index at, Index count) {
      Vec total = splat(identity);
      for (Index i = 0; i < length; ++i) total = Combine(total, load(x + (i * stride) + at, count));
      store(y + at, total, count);
    });
    return;
  }
  const Index half = length / 2;
  std::array<Real, column_block> rest;
  reduce_columns<Combine>(x, y, half, stride, columns, identity);
  reduce_columns<Combine>(x + (half * stride), rest.data(), length - half, stride, columns,
                          identity);
  for_each_vector(columns, [&](Index at, Index count) {
    store(y + at, Combine(load(y + at, count), load(rest.data() + at, count)), count);
  });
}

/// Element `j` of each of `count` rows.
Vec column_of(const Real* rows, Index length, Index j, Index count) {
  Vec column{};
  for (Index i = 0; i < count; ++i) column[i] = rows[(i * length) + j];
  return column;
}

template <auto Combine, int IdentitySign>
void reduce_axis(const void* x, void* y, Around shape, Index columns) {
  constexpr Real identity = IdentitySign == 0 ? 0 : (IdentitySign > 0 ? infinity : -infinity);
  if (shape.inner == 1 && shape.length <= lanes / 4) {  // One row in each lane.
    for_each_vector(shape.outer, [=](Index first, Index count) {
      Vec total = splat(identity);
      for (Index j = 0; j < shape.length; ++j)
        total =
            Combine(total, column_of(reals(x) + (first * shape.length), shape.length, j, count));
      store(reals(y) + first, total, count);
    });
    return;
  }
  for (Index outer = 0; outer < shape.outer; ++outer) {
    const Real* from = reals(x) + (outer * shape.length * shape.inner);
    Real* to = reals(y) + (outer * shape.inner);
    if (shape.inner == 1) {
      *to = reduce_row<Combine>(from, shape.length, identity)[0];
      continue;
    }
    for (Index at = 0; at < columns; at += column_block) {
      reduce_columns<Combine>(from + at, to + at, shape.length, shape.inner,
                              std::min(column_block, columns - at), identity);
    }
  }
}

// A maximum of a row has the weight 1, and adding the other weights to that would round small ones
// away. They are all that its log-probability consists of, so the maxima are counted apart.
Vec below_maximum(Vec shifted, Vec weight) { return shifted == 0 ? Vec{} : weight; }
Vec log_of_total(Vec others, Vec maxima) { return log1p(others + (maxima - 1)); }

constexpr Index short_row = std::min<Index>(12, 2 * lanes);
constexpr Index short_rows_block = 64;
using ShortRows = std::array<std::array<Real, short_rows_block>, short_row>;

/// Softmax of the rows from `first` of a transposed block, in place. Each lane takes one row.
void softmax_in_lanes(ShortRows& columns, Index first, Index length, bool logarithm) {
  Vec top = splat(-infinity);
  for (Index j = 0; j < length; ++j) top = maximum(top, load(&columns[j][first]));
  Vec total{};
  Vec maxima{};
  for (Index j = 0; j < length; ++j) {
    const Vec shifted = load(&columns[j][first]) - top;
    const Vec weight = exp(shifted);
    total += logarithm ? below_maximum(shifted, weight) : weight;
    maxima += shifted == 0 ? splat(1) : Vec{};
    store(&columns[j][first], logarithm ? shifted : weight);
  }
  const Vec normaliser = logarithm ? log_of_total(total, maxima) : 1 / total;
  for (Index j = 0; j < length; ++j) {
    const Vec column = load(&columns[j][first]);
    store(&columns[j][first], logarithm ? column - normaliser : column * normaliser);
  }
}

/// Softmax of rows so short that each would spend its time waiting for sums across the lanes. Many
/// rows are transposed at once, since a vector that is loaded just after its elements were stored
/// must wait for them.
void short_softmax(const Real* x, Real* y, Index rows, Index length, bool logarithm) {
  alignas(vector_bytes) ShortRows columns;
  for (Index first = 0; first < rows; first += short_rows_block) {
    const Index count = std::min(short_rows_block, rows - first);
    for (Index j = 0; j < length; ++j) {
      store(&columns[j][round_up(count, lanes) - lanes], Vec{});
      for (Index i = 0; i < count; ++i) columns[j][i] = x[((first + i) * length) + j];
    }
    for (Index i = 0; i < count; i += lanes) softmax_in_lanes(columns, i, length, logarithm);
    for (Index j = 0; j < length; ++j) {
      for (Index i = 0; i < count; ++i) y[((first + i) * length) + j] = columns[j][i];
    }
  }
}

}  // namespace

ReduceKernel reduce(Reducer kind) {
  if (kind == Reducer::max) return reduce_axis<maximum, -1>;
  if (kind == Reducer::min) return reduce_axis<minimum, 1>;
  return reduce_axis<add, 0>;
}

void softmax(const void* x, void* y, Index rows, Index length, bool logarithm) {
  if (length <= short_row) {
    short_softmax(reals(x), reals(y), rows, length, logarithm);
    return;
  }
  for (Index row = 0; row < rows; ++row) {
    const Real* from = reals(x) + (row * length);
    Real* to = reals(y) + (row * length);
    const Real* next = row + 1 < rows ? from + length : from;
    const Vec top = reduce_row<larger>(from, length, -infinity);
    Vec maxima{};
    const Vec total =
        across<add>(reduce_run<add>(0, length, 0, [=, &maxima](Index at, Index count) {
          __builtin_prefetch(next + at);
          const Vec shifted = load(from + at, count) - top;
          const Vec weight = exp(shifted);
          if (logarithm) {
            maxima += (first_lanes(count) & (shifted == 0)) ? splat(1) : Vec{};
            return below_maximum(shifted, weight);
          }
          store(to + at, weight, count);
          return weight;
        }));
    const Vec normaliser = logarithm ? log_of_total(total, across<add>(maxima)) : 1 / total;
    for_each_vector(length, [=](Index at, Index count) {
      const Vec result = logarithm ? (load(from + at, count) - top) - normaliser
                                   : load(to + at, count) * normaliser;
      store(to + at, result, count);
    });
  }
}

}  // namespace troupe::kernels::real
