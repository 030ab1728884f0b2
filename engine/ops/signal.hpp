#pragma once

#include "engine/ops/size.hpp"

// Ops on signals, which are floating-point `[..., length, parts]`. `parts` is 1 for real numbers,
// and 2 for complex ones.
namespace troupe::detail {

struct FourierOptions {
  bool is_inverse = false;    ///< The result is not divided by the length.
  bool is_one_sided = false;  ///< Keeps only the first `length / 2 + 1` frequencies.
};

/// The discrete Fourier transform of each signal, as `[..., frequencies, 2]`.
Value fourier_transform(const Arg& signals, FourierOptions options = {});

/// Each stretch of `length` positions that starts at a multiple of `step` and lies inside its
/// signal, as `[..., frames, length, parts]`. There must be at least one.
Value frames_of(const Arg& signals, const Size& length, const Size& step);
/// The i64 `[frames, length]` positions that the op "frames" reads, from its second operand.
Value places_in_frames(const Value& sizes);

}  // namespace troupe::detail
