#pragma once

#include <troupe/dtype.hpp>

#include "kernels/core/arithmetic.hpp"

// Kernels on the bits of integers.
namespace troupe::kernels {

/// A shift by a negative count, or by all of a type's bits or more, shifts every bit out. A right
/// shift of a signed integer keeps its sign.
enum class Bitwise : std::uint8_t { both, either, differing, shift_left, shift_right };

/// Null unless `dtype` is an integer type.
BinaryKernel bitwise(Bitwise kind, DType dtype);

/// How codes below `radix` are packed. Each `group_size` of them are the digits of a number, from
/// the least significant on. The numbers follow one another without gaps, lowest bit first.
struct CodePacking {
  Index radix = 2;
  Index group_size = 1;
  Index group_bits = 1;  ///< At most 63.
};

// `packed` must have room for all the groups of the `count` codes, the last of which may be short.
void pack_codes(const CodePacking& packing, const std::uint8_t* codes, Index count,
                std::uint8_t* packed, Index packed_bytes);
void unpack_codes(const CodePacking& packing, const std::uint8_t* packed, std::uint8_t* codes,
                  Index count);

}  // namespace troupe::kernels
