#include "engine/ops/signal.hpp"

#include <numbers>

#include "engine/ops/half.hpp"
#include "engine/ops/internal.hpp"
#include "io/onnx/layout.hpp"

// Fourier transforms, and the windows and the mel filters that go with them.

namespace troupe::detail::onnx {
namespace {

/// Cuts each signal to `length`, or adds zeros up to it.
Value with_length(const Value& x, const Size& length) {
  Sizes after(x.rank());
  after.end()[-2] = length - size_along(x, -2);
  return pad_or_crop(x, Sizes(x.rank()), after);
}

/// The real signals of that `length` whose spectra begin with `half`.
Value from_one_side(const Value& half, const Size& length) {
  const Value spectra =
      require_that(with_length(half, (length / 2) + 1), is_equal(size_along(half, -1), 2),
                   "the inverse of a one-sided transform takes complex numbers");
  // Each frequency but the first and the middle one stands for its conjugate too, whose share of
  // the result's real part is the same.
  const Value bins = unsqueeze(positions_below((length / 2) + 1, half), 1);
  const Value has_conjugate = minimum(greater(bins, 0), less(2 * bins, length.value(half)));
  const Value doubled = spectra * (cast(has_conjugate, half.dtype()) + 1);
  return slice(fourier_transform(with_length(doubled, length), {.is_inverse = true}), {{-1, 0, 1}});
}

/// Transforms the last axis but one.
Value transformed_signals(const Call& call, const Value& x) {
  const bool is_inverse = call.integer("inverse", 0) != 0;
  const bool is_one_sided = call.integer("onesided", 0) != 0;
  Size length = size_along(x, -2);
  if (is_inverse && is_one_sided) length = 2 * (length - 1);
  if (call.has(1)) length = size_from(call, call[1]);
  length = require_that(length, is_less(0, length), "its length must be positive");
  if (!is_inverse) return fourier_transform(with_length(x, length), {.is_one_sided = is_one_sided});
  const Value y = is_one_sided ? from_one_side(x, length)
                               : fourier_transform(with_length(x, length), {.is_inverse = true});
  return y / cast_unrounded(length.value(y), y.dtype());
}

Results discrete_fourier_transform(const Call& call) {
  const Value x = call[0];
  const int rank = x.rank();
  require(rank >= 2,
          "its input needs an axis for the signal, and one for real and imaginary parts");
  const AxisList axis(
      {call.has(2) ? size_from(call, call[2]) : call.integer("axis", call.opset < 20 ? 1 : -2)},
      rank);
  const Sizes is_axis = axis.mask();
  const Value checked = require_that(x, 1 - is_axis.back(), "its axis cannot be the last");
  if (const auto known = axis.known())
    return {move_axis(transformed_signals(call, move_axis(checked, known->front(), -2)), -2,
                      known->front())};
  Sizes lengths = sizes_of(x);
  Sizes around = axis.lengths_around(std::span(lengths).first(rank - 1));
  around.push_back(lengths.back());
  const Value y =
      move_axis(transformed_signals(call, move_axis(reshape_to(checked, around), 1, 2)), 2, 1);
  for (int i = 0; i < rank - 1; ++i) lengths[i] = choose(is_axis[i], size_along(y, 1), lengths[i]);
  lengths.back() = size_along(y, -1);
  return {reshape_to(y, lengths)};
}

Results short_time_fourier_transform(const Call& call) {
  // PyTorch leaves out the last axis of a real signal, and ONNX Runtime accepts that.
  const Value x = call[0].rank() == 2 ? unsqueeze(call[0], 2) : call[0];
  require(x.rank() == 3 && (!call.has(2) || call[2].rank() == 1),
          "its signal must have 3 axes, and its window 1");
  Size length = call.has(2) ? size_along(call[2], 0) : size_along(x, 1);
  if (call.has(3)) length = size_from(call, call[3]);
  Value frames = frames_of(x, length, size_from(call, call[1]));
  if (call.has(2)) {
    frames = frames * unsqueeze(require_that(call[2], is_equal(size_along(call[2], 0), length),
                                             "its window must be as long as a frame"),
                                1);
  }
  return {fourier_transform(frames, {.is_one_sided = call.integer("onesided", 1) != 0})};
}

/// The window `first - second * cos(angle) + third * cos(2 * angle)`, over one turn.
Results cosine_window(const Call& call, double first, double second, double third = 0) {
  const Size given = size_from(call, call[0]);
  const Size size = require_that(given, is_at_most(0, given), "its size is negative");
  const Size period = greater_of(1, call.integer("periodic", 1) != 0 ? size : size - 1);
  const Value angles = cast(positions_below(size, call[0]), f64) * (2 * std::numbers::pi) /
                       cast(period.value(call[0]), f64);
  return {cast(first - second * cos(angles) + third * cos(2 * angles),
               call.dtype("output_datatype", f32))};
}

Results hamming_window(const Call& call) {
  if (call.opset < 29) return cosine_window(call, 25. / 46, 21. / 46);
  return cosine_window(call, call.real("alpha", 0.54), call.real("beta", 0.46));
}

// The corners of the triangles are rounded down to whole bins, as in the standard's reference code.
Results mel_weights(const Call& call) {
  const Size filters = size_from(call, call[0]);
  const Size length = size_from(call, call[1]);
  const Size rate = size_from(call, call[2]);
  const Value low =
      require_that(cast(reshape(call[3], {}), f64),
                   is_at_most(0, filters) * is_at_most(0, length) * is_less(0, rate),
                   "its counts cannot be negative, and its sample rate must be positive");
  const auto real = [&](const Size& size) { return cast(size.value(low), f64); };
  const auto counted = [&](const Size& count) { return cast(positions_below(count, low), f64); };
  // Mels are proportional to `log1p(hertz / 700)`, and only their even spacing matters.
  const Value first = log1p(low / 700);
  const Value step = (log1p(cast(reshape(call[4], {}), f64) / 700) - first) / real(filters + 2);
  const auto corners = [&](int which) {
    const Value hertz = 700 * expm1((counted(filters) + which) * step + first);
    // An edge that is exactly on a bin must not fall below it through the logarithm's rounding.
    return apply_unary(kernels::Unary::floor, real(length + 1) * hertz / real(rate) + 1e-9);
  };
  const Value left = corners(0);
  const Value centre = corners(1);
  const Value right = corners(2);
  const Value bins = unsqueeze(counted((length / 2) + 1), 1);
  const Value slope = where(less(bins, centre), (bins - left) / maximum(centre - left, 1),
                            (right - bins) / maximum(right - centre, 1));
  return {
      cast(where(equal(bins, centre), 1, maximum(slope, 0)), call.dtype("output_datatype", f32))};
}

}  // namespace

void add_signal(Converters& all) {
  constexpr std::string_view window = "output_datatype periodic";
  all["BlackmanWindow"] = {[](const Call& call) { return cosine_window(call, 0.42, 0.5, 0.08); },
                           window};
  all["DFT"] = {discrete_fourier_transform, "axis inverse onesided"};
  all["HammingWindow"] = {hamming_window, "alpha beta output_datatype periodic"};
  all["HannWindow"] = {[](const Call& call) { return cosine_window(call, 0.5, 0.5); }, window};
  all["MelWeightMatrix"] = {mel_weights, "output_datatype", 0};
  all["STFT"] = {short_time_fourier_transform, "onesided", 1};
}

}  // namespace troupe::detail::onnx
