#pragma once

#include "engine/ops/size.hpp"
#include "kernels/cpu/bits.hpp"

// Ops on the bits of elements.
namespace troupe::detail {

/// The operands are integers of one type, and broadcast.
Value bitwise(kernels::Bitwise kind, const Arg& a, const Arg& b);

/// The bits of each element of `x` as `dtype`, which must have the same size.
Value bit_cast(const Arg& x, DType dtype);

/// The elements of `dtype` whose bytes each row of the u8 matrix `bytes` holds.
Value from_bytes(const Arg& bytes, DType dtype);

/// Packs the last axis of the u8 `codes` into as few `words`, u8 or u32, as hold them.
Value pack_codes(const Arg& codes, const kernels::CodePacking& packing, DType words);
/// The opposite of `pack_codes`, for a last axis of `count` codes.
Value unpack_codes(const Arg& words, const kernels::CodePacking& packing, const Size& count);

}  // namespace troupe::detail
