#include "kernels/cpu/bits.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "kernels/core/dispatch.hpp"

namespace troupe::kernels {
namespace {

template <class T, class Function>
void combine_bits(Run a, Run b, void* y, Index count) {
  for (Index i = 0; i < count; ++i) {
    static_cast<T*>(y)[i] =
        static_cast<T>(Function()(static_cast<const T*>(a.data)[a.repeats ? 0 : i],
                                  static_cast<const T*>(b.data)[b.repeats ? 0 : i]));
  }
}

// `T` is unsigned, so a negative count is a large one.
struct ShiftLeft {
  template <class T>
  T operator()(T x, T count) const {
    return count < 8 * sizeof(T) ? static_cast<T>(std::uint64_t{x} << count) : 0;
  }
};

struct ShiftRight {
  template <class T>
  T operator()(T x, T count) const {
    return count < 8 * sizeof(T) ? static_cast<T>(x >> count) : 0;
  }
};

struct ShiftSignedRight {
  template <class T>
  T operator()(T x, T count) const {
    return static_cast<T>(static_cast<std::make_signed_t<T>>(x) >>
                          std::min<T>(count, (8 * sizeof(T)) - 1));
  }
};

/// Calls `visit(byte, shift, done, width)` for each byte that the `count` bits from `first` on
/// touch. It has `width` of them, from its bit `shift` on, and `done` came before.
template <class Visit>
void for_each_byte(Index first, Index count, Visit visit) {
  for (Index done = 0; done < count;) {
    const Index shift = (first + done) % 8;
    const Index width = std::min(8 - shift, count - done);
    visit((first + done) / 8, shift, done, width);
    done += width;
  }
}

}  // namespace

BinaryKernel bitwise(Bitwise kind, DType dtype) {
  if (!is_integer(dtype)) return nullptr;
  return visit_element_size(dtype, [&]<class T>(T) -> BinaryKernel {
    switch (kind) {
      case Bitwise::both: return combine_bits<T, std::bit_and<>>;
      case Bitwise::either: return combine_bits<T, std::bit_or<>>;
      case Bitwise::differing: return combine_bits<T, std::bit_xor<>>;
      case Bitwise::shift_left: return combine_bits<T, ShiftLeft>;
      case Bitwise::shift_right: break;
    }
    return is_unsigned(dtype) ? combine_bits<T, ShiftRight> : combine_bits<T, ShiftSignedRight>;
  });
}

void pack_codes(const CodePacking& packing, const std::uint8_t* codes, Index count,
                std::uint8_t* packed, Index packed_bytes) {
  std::fill_n(packed, packed_bytes, 0);
  for (Index first = 0, bit = 0; first < count;
       first += packing.group_size, bit += packing.group_bits) {
    std::uint64_t number = 0;
    for (Index i = std::min(count, first + packing.group_size); i-- > first;)
      number = (number * packing.radix) + codes[i];
    for_each_byte(bit, packing.group_bits, [&](Index byte, Index shift, Index done, Index width) {
      packed[byte] |= static_cast<std::uint8_t>(((number >> done) & ((1U << width) - 1)) << shift);
    });
  }
}

void unpack_codes(const CodePacking& packing, const std::uint8_t* packed, std::uint8_t* codes,
                  Index count) {
  for (Index first = 0, bit = 0; first < count;
       first += packing.group_size, bit += packing.group_bits) {
    std::uint64_t number = 0;
    for_each_byte(bit, packing.group_bits, [&](Index byte, Index shift, Index done, Index width) {
      number |= ((std::uint64_t{packed[byte]} >> shift) & ((1U << width) - 1)) << done;
    });
    const Index last = std::min(count, first + packing.group_size) - 1;
    for (Index i = first; i < last; ++i, number /= packing.radix)
      codes[i] = static_cast<std::uint8_t>(number % packing.radix);
    // A division is slow, and the only digit of a group needs none.
    codes[last] = static_cast<std::uint8_t>(
        std::cmp_less(number, packing.radix) ? number : number % packing.radix);
  }
}

}  // namespace troupe::kernels
