#include "kernels/cpu/indexing.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/core/bad_operand.hpp"
#include "kernels/core/bytes.hpp"
#include "kernels/core/dispatch.hpp"
#include "kernels/core/scalar.hpp"

namespace troupe::kernels {
namespace {

Index checked(const Lookup& lookup, Index index) {
  if (!lookup.takes(index)) refuse_index(index, lookup.source.length);
  return lookup.position(index);
}

/// Calls `visit(source offset, result offset, count)` for each run that a lookup moves.
template <class Visit>
void for_each_picked(const Lookup& lookup, const Index* indices, Range rows, Visit visit) {
  const Index inner = lookup.source.inner;
  if (rows.size() <= 0) return;
  Index base = rows.begin / lookup.count * lookup.source.length;
  for (Index row = rows.begin, place = row % lookup.count; row < rows.end; ++row, ++place) {
    if (place == lookup.count) {
      place = 0;
      base += lookup.source.length;
    }
    if (!lookup.per_element) {
      visit((base + checked(lookup, indices[place])) * inner, row * inner, inner);
      continue;
    }
    if (inner == 1) {
      visit(base + checked(lookup, indices[row]), row, 1);
      continue;
    }
    for (Index i = 0; i < inner; ++i) {
      const Index at = (row * inner) + i;
      visit(((base + checked(lookup, indices[at])) * inner) + i, at, 1);
    }
  }
}

template <class T>
void copy_run(const T* from, Index from_step, T* to, Index to_step, Index count) {
  if (to_step == 1 && from_step == 1) {
    std::copy_n(from, count, to);
  } else if (to_step == 1 && from_step == 0) {
    std::fill_n(to, count, *from);
  } else {
#pragma GCC unroll 4
    for (Index i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }
}

template <class T>
void copy_along_runs(const Walk<2>& walk, const T* from, T* to, Index to_first, Range range) {
  walk.for_each_run(range, [=, from_step = walk.step(0), to_step = walk.step(1)](
                               Walk<2>::Position at, Index count) {
    copy_run(from + at[0], from_step, to + (at[1] - to_first), to_step, count);
  });
}

// Starting a run of so few elements, such as a pixel's colours, costs more than copying them. Such
// runs are copied across instead: the first element of many runs, then the second, and so on.
constexpr Index short_run = 6;

template <class T>
void copy_across_runs(const Walk<2>& walk, const T* from, T* to, Index to_first, Range runs) {
  constexpr Index cached_runs = 512;
  const Walk<2> starts = walk.run_starts();
  for (Index first = runs.begin; first < runs.end; first += cached_runs) {
    for (Index i = 0; i < walk.run_length(); ++i) {
      copy_along_runs(starts, from + (i * walk.step(0)), to, to_first - (i * walk.step(1)),
                      {first, std::min(first + cached_runs, runs.end)});
    }
  }
}

}  // namespace

void copy_strided(DType dtype, const Walk<2>& walk, const void* from, void* to, Range range,
                  Index to_first) {
  visit_element_size(dtype, [&]<class T>(T) {
    const T* source = static_cast<const T*>(from);
    T* target = static_cast<T*>(to);
    const Index length = std::max<Index>(1, walk.run_length());
    const Range whole_runs{ceil_div(range.begin, length), range.end / length};
    if (length > short_run || whole_runs.size() < short_run) {
      copy_along_runs(walk, source, target, to_first, range);
      return;
    }
    copy_along_runs(walk, source, target, to_first, {range.begin, whole_runs.begin * length});
    copy_across_runs(walk, source, target, to_first, whole_runs);
    copy_along_runs(walk, source, target, to_first, {whole_runs.end * length, range.end});
  });
}

void gather(const Lookup& lookup, const void* source, const Index* indices, void* result,
            Range rows) {
  visit_element_size(lookup.dtype, [&]<class T>(T) {
    for_each_picked(lookup, indices, rows, [=](Index from, Index to, Index count) {
      const T* first = static_cast<const T*>(source) + from;
      T* target = static_cast<T*>(result) + to;
      if (count == 1) {  // A call of memmove would take longer.
        *target = *first;
      } else {
        std::copy_n(first, count, target);
      }
    });
  });
}

void scatter_add(const Lookup& lookup, const void* result, const Index* indices, void* source) {
  visit_dtype(lookup.dtype, [&]<class T>(T zero) {
    const Around shape = lookup.source;
    T* sums = static_cast<T*>(source);
    std::fill_n(sums, shape.outer * shape.length * shape.inner, zero);
    const Range rows{0, shape.outer * lookup.count};
    for_each_picked(lookup, indices, rows, [=](Index to, Index from, Index count) {
      const T* terms = static_cast<const T*>(result) + from;
      for (Index i = 0; i < count; ++i) sums[to + i] = wrapping_add(sums[to + i], terms[i]);
    });
  });
}

void scatter(const Lookup& lookup, const void* result, const Index* indices, void* source,
             BinaryKernel merge) {
  const Index bytes = size_of(lookup.dtype);
  const Range rows{0, lookup.source.outer * lookup.count};
  for_each_picked(lookup, indices, rows, [=](Index to, Index from, Index count) {
    void* old = advance(source, to * bytes);
    const void* fresh = advance(result, from * bytes);
    if (merge != nullptr) {
      merge({old}, {fresh}, old, count);
    } else {
      std::memcpy(old, fresh, count * bytes);
    }
  });
}

void top_positions(DType dtype, const void* x, Index* y, Around shape, Index count, bool largest,
                   Range lines, Index* scratch) {
  visit_dtype(dtype, [&]<class T>(T) {
    for (Index at = lines.begin; at < lines.end; ++at) {
      const auto first = [&](Index length) {
        return (at / shape.inner * length * shape.inner) + (at % shape.inner);
      };
      const T* line = static_cast<const T*>(x) + first(shape.length);
      const auto is_below = [&](Index i, Index j) {
        const T a = line[i * shape.inner];
        const T b = line[j * shape.inner];
        return a < b || (std::isnan(b) && !std::isnan(a));
      };
      std::iota(scratch, scratch + shape.length, 0);
      std::partial_sort(scratch, scratch + count, scratch + shape.length, [&](Index i, Index j) {
        if (is_below(i, j)) return !largest;
        return is_below(j, i) ? largest : i < j;
      });
      for (Index i = 0; i < count; ++i) y[first(count) + (i * shape.inner)] = scratch[i];
    }
  });
}

void argmax(DType dtype, const void* x, Index* y, Around shape, Range range) {
  visit_dtype(dtype, [&]<class T>(T) {
    for (Index at = range.begin; at < range.end; ++at) {
      const T* line = static_cast<const T*>(x) + (at / shape.inner * shape.length * shape.inner) +
                      (at % shape.inner);
      Index best = 0;
      for (Index i = 1; i < shape.length && !std::isnan(line[best * shape.inner]); ++i) {
        const T value = line[i * shape.inner];
        if (value > line[best * shape.inner] || std::isnan(value)) best = i;
      }
      y[at] = best;
    }
  });
}

void cumulative_sum(DType dtype, const void* x, void* y, Around shape, bool reverse) {
  visit_dtype(dtype, [&]<class T>(T) {
    const Index step = reverse ? -shape.inner : shape.inner;
    for (Index outer = 0; outer < shape.outer; ++outer) {
      Index at = ((outer * shape.length) + (reverse ? shape.length - 1 : 0)) * shape.inner;
      for (Index i = 0; i < shape.length; ++i, at += step) {
        const T* from = static_cast<const T*>(x) + at;
        T* to = static_cast<T*>(y) + at;
        for (Index j = 0; j < shape.inner; ++j) {
          to[j] = i == 0 ? from[j] : wrapping_add(to[j - step], from[j]);
        }
      }
    }
  });
}

}  // namespace troupe::kernels
