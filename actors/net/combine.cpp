#include "actors/net/combine.hpp"

#include "engine/tensor/storage.hpp"
#include "kernels/cpu/convert.hpp"

namespace troupe::detail {
namespace {

// The running totals of this many elements stay in the nearest cache.
constexpr kernels::Index combined_at_once = 1024;

kernels::Binary binary_for(ReduceOp reduction) {
  if (reduction == ReduceOp::min) return kernels::Binary::minimum;
  return reduction == ReduceOp::max ? kernels::Binary::maximum : kernels::Binary::add;
}

struct Summand {
  Tensor elements;
  Tensor weight{};  // A scalar, or null.
};

/// Leaves out the ranks that have no rows. Their tensors are means over nothing, and so may be NaN,
/// which a weight of 0 would not remove.
std::vector<Summand> summands_of(std::span<const Payload> parts) {
  double rows = 0;
  for (const Payload& part : parts)
    rows += part.numbers.empty() ? 0 : static_cast<double>(part.numbers[0]);
  std::vector<Summand> summands;
  for (const Payload& part : parts) {
    const Tensor& elements = part.tensors.at(0);
    if (rows == 0) {
      summands.push_back({elements});
    } else if (const auto own = static_cast<double>(part.numbers.at(0)); own > 0) {
      summands.push_back({elements, Tensor::full({elements.dtype(), {}}, own / rows)});
    }
  }
  return summands;
}

/// The same range of elements in each of several tensors.
struct ElementRange {
  std::byte* in(const Tensor& tensor) const {
    return static_cast<std::byte*>(mutable_data(tensor)) + first_byte;
  }

  /// Returns the address of the result. That is `buffer`, or the summand's own memory if there is
  /// only one and it has no weight.
  const std::byte* merge_in_pairs(std::span<const Summand> all, std::byte* buffer) const {
    if (all.size() > 1) {
      alignas(64) std::array<std::byte, combined_at_once * sizeof(double)> scratch;
      const std::byte* first = merge_in_pairs(all.first(all.size() / 2), buffer);
      merge({first}, {merge_in_pairs(all.subspan(all.size() / 2), scratch.data())}, buffer, length);
      return buffer;
    }
    if (!all[0].weight) return in(all[0].elements);
    multiply({in(all[0].elements)}, {mutable_data(all[0].weight), true}, buffer, length);
    return buffer;
  }

  kernels::BinaryKernel merge;
  kernels::BinaryKernel multiply;
  kernels::Index first_byte = 0;
  kernels::Index length = 0;
};

}  // namespace

void combine(std::span<const Payload> parts, ReduceOp reduction, kernels::Isa isa,
             const Tensor& total) {
  if (is_half(total.dtype())) {
    std::vector<Payload> wide_parts(parts.begin(), parts.end());
    for (Payload& part : wide_parts) part.tensors.at(0) = part.tensors.at(0).cast(f32);
    const Tensor wide = allocate_tensor({f32, total.shape()});
    combine(wide_parts, reduction, isa, wide);
    kernels::cast(f32, total.dtype())(mutable_data(wide), mutable_data(total), total.size());
    return;
  }
  const kernels::Arithmetic& arithmetic = kernels::arithmetic(isa, total.dtype());
  const std::vector<Summand> summands = summands_of(parts);
  const Tensor count = Tensor::full({total.dtype(), {}}, static_cast<double>(parts.size()));
  const kernels::Index width = size_of(total.dtype());
  const kernels::FlushDenormals flush;
  ElementRange range{arithmetic.binary(binary_for(reduction)),
                     arithmetic.binary(kernels::Binary::mul)};
  for (kernels::Index begin = 0; begin < total.size(); begin += combined_at_once) {
    range.first_byte = begin * width;
    range.length = std::min(combined_at_once, total.size() - begin);
    std::byte* out = range.in(total);
    if (const std::byte* merged = range.merge_in_pairs(summands, out); merged != out)
      std::copy_n(merged, range.length * width, out);
    if (reduction == ReduceOp::mean) {
      arithmetic.binary(kernels::Binary::div)({out}, {mutable_data(count), true}, out,
                                              range.length);
    }
  }
}

}  // namespace troupe::detail
