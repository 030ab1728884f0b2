#pragma once

#include "kernels/device/elements/functions.hpp"

// Work along one axis of `[outer, length, inner]`.
namespace troupe::kernels::device {

/// The offset at which line `i` starts. A line is the `length` elements at one position of `[outer,
/// inner]`.
constexpr Index line_start(Index i, Index length, Index inner) {
  return (i / inner * length * inner) + (i % inner);
}

template <Element T>
  requires(!Half<T>)
TROUPE_HOST_DEVICE void compute(const Reduce& reduce, const Arguments& arguments, Index i) {
  const Around& shape = reduce.shape;
  const Index outer = i / shape.inner / reduce.parts;
  // An offset and not a pointer, because an empty operand is null, and nothing may be added to a
  // null pointer.
  const Index line = (outer * shape.length * shape.inner) + (i % shape.inner);
  T total = identity<T>(reduce.reducer);
  for (Index at = i / shape.inner % reduce.parts; at < shape.length; at += reduce.parts) {
    T term = input<T>(arguments, 0)[line + (at * shape.inner)];
    if constexpr (std::floating_point<T>) {
      if (reduce.exponentiates) term = std::exp(term - input<T>(arguments, 1)[outer]);
    }
    total = combine(reduce.reducer, total, term);
  }
  output<T>(arguments)[i] = total;
}

template <std::floating_point T>
TROUPE_HOST_DEVICE void compute(const Softmax& softmax, const Arguments& arguments, Index i) {
  const Index row = i / softmax.length;
  T top = identity<T>(Reducer::max);
  T total = 0;
  if (softmax.length > Softmax::short_row) {
    top = input<T>(arguments, 1)[row];
    total = input<T>(arguments, 2)[row];
  } else {  // For a short row, each thread reduces the row itself, to save two launches.
    const T* x = input<T>(arguments, 0) + (row * softmax.length);
    for (Index j = 0; j < softmax.length; ++j) top = combine(Reducer::max, top, x[j]);
    for (Index j = 0; j < softmax.length; ++j) total += std::exp(x[j] - top);
  }
  const T shifted = input<T>(arguments, 0)[i] - top;
  output<T>(arguments)[i] =
      softmax.logarithm ? shifted - std::log(total) : std::exp(shifted) / total;
}

template <Element T>
TROUPE_HOST_DEVICE void compute(const Argmax& argmax, const Arguments& arguments, Index i) {
  const Around& shape = argmax.shape;
  const T* line = input<T>(arguments, 0) + line_start(i, shape.length, shape.inner);
  Index best = 0;
  T top = line[0];
  for (Index at = 1; at < shape.length; ++at) {
    if (!beats(line[at * shape.inner], top)) continue;
    best = at;
    top = line[at * shape.inner];
  }
  output<Index>(arguments)[i] = best;
}

template <Number T>
TROUPE_HOST_DEVICE void compute(const RunningSum& sum, const Arguments& arguments, Index i) {
  const Around& shape = sum.shape;
  const Index first = line_start(i, shape.length, shape.inner);
  T total = 0;
  for (Index step = 0; step < shape.length; ++step) {
    const Index at = first + ((sum.reverse ? shape.length - 1 - step : step) * shape.inner);
    if (sum.decays && step > 0) total = wrapping_mul(input<T>(arguments, 1)[at], total);
    total = wrapping_add(total, input<T>(arguments, 0)[at]);
    output<T>(arguments)[at] = total;
  }
}

/// The offset in the source of element `i` of a gather's result, or -1 if its index is out of
/// range.
constexpr Index locate(const Lookup& lookup, const Arguments& arguments, Index i) {
  const Index inner = lookup.source.inner;
  const Index row = i / inner;
  const Index index = input<Index>(arguments, 1)[lookup.per_element ? i : row % lookup.count];
  if (!lookup.takes(index)) {
    refuse(arguments, index);
    return -1;
  }
  return (((row / lookup.count * lookup.source.length) + lookup.position(index)) * inner) +
         (i % inner);
}

template <Element T>
TROUPE_HOST_DEVICE void compute(const Gather& gather, const Arguments& arguments, Index i) {
  const Index from = locate(gather.lookup, arguments, i);
  output<T>(arguments)[i] = from < 0 ? T{0} : input<T>(arguments, 0)[from];
}

template <Element T>
TROUPE_HOST_DEVICE void compute(const Scatter& scatter, const Arguments& arguments, Index i) {
  const Lookup& lookup = scatter.lookup;
  const Index first = line_start(i, lookup.count, lookup.source.inner);
  for (Index step = 0; step < lookup.count; ++step) {
    const Index from = first + (step * lookup.source.inner);
    const Index to = locate(lookup, arguments, from);
    if (to < 0) return;
    const T update = input<T>(arguments, 0)[from];
    T& target = output<T>(arguments)[to];
    target = scatter.merge ? apply(*scatter.merge, target, update) : update;
  }
}

template <Number T>
TROUPE_HOST_DEVICE void compute(const Multiply& product, const Arguments& arguments, Index i) {
  const Index column = i % product.columns;
  const Index row = i / product.columns % product.rows;
  const Index item = i / product.columns / product.rows;
  const T* a = input<T>(arguments, 0) + (item * product.a_stride) +
               (product.transpose_a ? row : row * product.depth);
  const T* b = input<T>(arguments, 1) + (item * product.b_stride) +
               (product.transpose_b ? column * product.depth : column);
  const Index a_step = product.transpose_a ? product.rows : 1;
  const Index b_step = product.transpose_b ? 1 : product.columns;
  T total = 0;
  for (Index k = 0; k < product.depth; ++k)
    total = wrapping_add(total, wrapping_mul(a[k * a_step], b[k * b_step]));
  output<T>(arguments)[i] = total;
}

}  // namespace troupe::kernels::device
