#include <algorithm>
#include <array>
#include <span>

#include "kernels/cpu/real/real.hpp"

// Layer norm and RMS norm, and their gradients.
namespace troupe::kernels::real {
namespace {

/// The mean of `term(offset, count)` over a row, in every lane.
template <class Term>
[[gnu::always_inline]] inline Vec mean_over(Index length, Term term) {
  // A long row is summed in parts, which keeps the rounding error small.
  constexpr Index part_length = 256 * lanes;
  Vec total{};
  for (Index at = 0; at < length;) {
    const Index end = std::min(length, at + part_length);
    Vec even{};  // Two chains hide each other's latency.
    Vec odd{};
    for (; at + (2 * lanes) <= end; at += 2 * lanes) {
      even += term(at, lanes);
      odd += term(at + lanes, lanes);
    }
    for (; at < end; at += lanes) {
      const Index count = std::min(lanes, end - at);
      even += first_lanes(count) ? term(at, count) : Vec{};
    }
    total += even + odd;
  }
  return across<add>(total) / static_cast<Real>(length);
}

/// One row of `x`, with the statistics that normalise it.
struct NormalizedRow {
  /// The elements before `scale` and `bias`.
  Vec operator()(Index at, Index count) const { return (load(x + at, count) - centre) * factor; }

  const Real* x;
  Vec centre;
  Vec factor;
};

/// Calls `visit(row, offset)` for each of `rows`. Every step of a row waits for the one before, so
/// each step is done for several rows in turn, which lets the processor overlap them.
template <class Visit>
[[gnu::always_inline]] inline void for_each_normalized(const Normalization& norm, Range rows,
                                                       Visit visit) {
  constexpr Index together = 4;
  const Index length = norm.length;
  std::array<NormalizedRow, together> all;
  for (Index first = rows.begin; first < rows.end; first += together) {
    const std::span some(all.data(), std::min(together, rows.end - first));
    const Real* x = reals(norm.x) + (first * length);
    for (NormalizedRow& row : some) {
      const auto element = [x](Index at, Index count) { return load(x + at, count); };
      row.x = x;
      row.centre = norm.centres ? mean_over(length, element) : Vec{};
      x += length;
    }
    for (NormalizedRow& row : some) {
      const Vec variance = mean_over(length, [&](Index at, Index count) {
        const Vec centred = load(row.x + at, count) - row.centre;
        return centred * centred;
      });
      row.factor = splat(1 / std::sqrt(variance[0] + static_cast<Real>(norm.epsilon)));
    }
    for (const NormalizedRow& row : some) visit(row, row.x - reals(norm.x));
  }
}

inline Vec scaled(Vec x, const Real* scale, Index at, Index count) {
  return scale == nullptr ? x : x * load(scale + at, count);
}

}  // namespace

void normalize(const Normalization& norm, Range rows, void* y) {
  const Real* const scale = reals(norm.scale);
  const Real* const bias = reals(norm.bias);
  for_each_normalized(norm, rows, [=, length = norm.length](NormalizedRow row, Index offset) {
    for_each_vector(length, [=](Index at, Index count) {
      const Vec result = scaled(row(at, count), scale, at, count);
      store(reals(y) + offset + at, bias == nullptr ? result : result + load(bias + at, count),
            count);
    });
  });
}

void normalize_gradient(const Normalization& norm, Range rows,
                        const NormalizationGradients& gradients) {
  const Index length = norm.length;
  const Real* const scale = reals(norm.scale);
  Real* const dscale = reals(gradients.dscale);
  Real* const dbias = reals(gradients.dbias);
  if (dscale != nullptr) std::fill_n(dscale, length, 0);
  if (dbias != nullptr) std::fill_n(dbias, length, 0);
  for_each_normalized(norm, rows, [&](NormalizedRow row, Index offset) {
    const Real* const dy = reals(gradients.dy) + offset;
    for_each_vector(length, [=](Index at, Index count) {
      const Vec incoming = load(dy + at, count);
      if (dscale != nullptr)
        store(dscale + at, multiply_add(incoming, row(at, count), load(dscale + at, count)), count);
      if (dbias != nullptr) store(dbias + at, incoming + load(dbias + at, count), count);
    });
    if (gradients.dx == nullptr) return;
    Real* const dx = reals(gradients.dx) + offset;
    const auto inner = [=](Index at, Index count) {
      return scaled(load(dy + at, count), scale, at, count);
    };
    const Vec shift = norm.centres ? mean_over(length, inner) : Vec{};
    const Vec slope =
        mean_over(length, [=](Index at, Index count) { return inner(at, count) * row(at, count); });
    for_each_vector(length, [=](Index at, Index count) {
      store(dx + at, (inner(at, count) - shift - (row(at, count) * slope)) * row.factor, count);
    });
  });
}

}  // namespace troupe::kernels::real
