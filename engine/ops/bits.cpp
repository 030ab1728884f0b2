#include "engine/ops/bits.hpp"

#include <cstring>

#include "engine/ops/broadcast_kernel.hpp"

namespace troupe::detail {
namespace {

class BitwiseOp final : public Elementwise {
 public:
  explicit BitwiseOp(kernels::Bitwise kind)
      : Elementwise("bitwise", {{"kind", kind}}), kind_(kind) {}

  TensorType infer(const Operands& in) const override {
    if (kernels::bitwise(kind_, in.common_dtype()) == nullptr) refuse_dtype(in[0]);
    return {in[0].dtype, broadcast(in[0].shape, in[1].shape)};
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    return broadcast_kernel(setup, kernels::bitwise(kind_, setup.out.dtype),
                            std::make_index_sequence<2>{});
  }

 private:
  kernels::Bitwise kind_;
};

Kernel copy_of_bytes(const KernelSetup& setup) {
  const auto copy = [](const KernelCall& call, Range bytes) {
    std::memcpy(advance(call.output_data(), bytes.begin), advance(call.input_data(0), bytes.begin),
                bytes.size());
  };
  return split(setup, setup.out.bytes(), memory_cost(2 * setup.out.bytes()), copy, element_grain);
}

class BitCast final : public Elementwise {
 public:
  explicit BitCast(DType dtype) : Elementwise("bit_cast", {{"dtype", dtype}}), dtype_(dtype) {}

  TensorType infer(const Operands& in) const override {
    if (size_of(in[0].dtype) != size_of(dtype_))
      fail(Errc::type_mismatch, "the elements of {} do not have the size of {}", in[0], dtype_);
    return {dtype_, in[0].shape};
  }
  HalfSupport half_support() const override { return HalfSupport::stored; }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override { return copy_of_bytes(setup); }

  Value gradient(const Backward& /*backward*/, std::size_t /*operand*/) const override {
    return {};
  }

 private:
  DType dtype_;
};

/// A matrix of bytes as a matrix of wider elements.
class FromBytes final : public Builtin {
 public:
  explicit FromBytes(DType dtype) : Builtin("from_bytes", {{"dtype", dtype}}), dtype_(dtype) {}

  TensorType infer(const Operands& in) const override {
    in.require_rank(0, 2);
    const Index bytes = in[0].shape[1];
    const auto each = static_cast<Index>(size_of(dtype_));
    if (in[0].dtype != u8 || bytes == any_dim || bytes % each != 0)
      fail(Errc::type_mismatch, "the rows of {} are not the bytes of some {}", in[0], dtype_);
    return {dtype_, with_dim(in[0].shape, 1, bytes / each)};
  }
  HalfSupport half_support() const override { return HalfSupport::stored; }
  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return from.axis == 0 ? 0 : -1;
  }

  Kernel prepare(const KernelSetup& setup) const override { return copy_of_bytes(setup); }
  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    lowering.add_copy(setup.out.shape, strides(setup.out.shape), Lowering::operand(0),
                      Lowering::result());
  }

 private:
  DType dtype_;
};

/// Packs if its result is of `words`, and otherwise unpacks. Its second operand is the length of
/// the result's last axis, which must fit that of the first.
class Repacking final : public Builtin {
 public:
  Repacking(const kernels::CodePacking& packing, std::optional<DType> words)
      : Builtin(words ? "pack_codes" : "unpack_codes",
                {{"radix", packing.radix},
                 {"group_size", packing.group_size},
                 {"dtype", words.value_or(u8)}},
                {.data = 1, .sizes = 1}),
        packing_(packing),
        words_(words) {}

  TensorType infer(const Operands& in) const override {
    if (in[0].dtype != u8 && (words_ || in[0].dtype != u32)) refuse_dtype(in[0]);
    const auto length = in.sizes(1);
    return {words_.value_or(u8),
            with_dim(in[0].shape, in[0].shape.rank() - 1, length ? length->front() : any_dim)};
  }
  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    return from.axis < in[0].rank() - 1 ? from.axis : -1;
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    out[0].shape.back() = broadcast_elements(in[1], {}).front();
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    const Index from = setup.in[0].shape[-1] * size_of(setup.in[0].dtype);
    const Index to = setup.out.shape[-1] * size_of(setup.out.dtype);
    const auto repack = [=, this](const KernelCall& call, Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        const auto* x = static_cast<const std::uint8_t*>(call.input_data(0)) + (row * from);
        auto* y = static_cast<std::uint8_t*>(call.output_data()) + (row * to);
        words_ ? kernels::pack_codes(packing_, x, from, y, to)
               : kernels::unpack_codes(packing_, x, y, to);
      }
    };
    const Index rows = setup.out.bytes() / to;
    return split(setup, rows, 3 * static_cast<double>(rows * std::max(from, to)), repack);
  }

 private:
  kernels::CodePacking packing_;
  std::optional<DType> words_;
};

Size words_for(const Size& count, const kernels::CodePacking& packing, DType words) {
  return divide_up(divide_up(count, packing.group_size) * packing.group_bits, 8 * size_of(words));
}

}  // namespace

Value bitwise(kernels::Bitwise kind, const Arg& a, const Arg& b) {
  return make<BitwiseOp>({a, b}, kind);
}

Value bit_cast(const Arg& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  // Kernels rely on a boolean's byte being 0 or 1.
  return dtype == boolean ? not_equal(bit_cast(x, u8), 0) : make<BitCast>({x}, dtype);
}

Value from_bytes(const Arg& bytes, DType dtype) {
  if (dtype == u8 || dtype == boolean) return bit_cast(bytes, dtype);
  return make<FromBytes>({bytes}, dtype);
}

Value pack_codes(const Arg& codes, const kernels::CodePacking& packing, DType words) {
  return make<Repacking>({codes, words_for(size_along(codes, -1), packing, words).value(codes)},
                         packing, words);
}

Value unpack_codes(const Arg& words, const kernels::CodePacking& packing, const Size& count) {
  const Size fits = is_at_most(0, count) * is_at_most(count, Index{1} << 56) *
                    is_equal(words_for(count, packing, words.dtype()), size_along(words, -1));
  const Size checked =
      require_that(count, fits, "its count of codes does not take the words that it was given");
  return make<Repacking>({words, checked.value(words)}, packing, std::nullopt);
}

}  // namespace troupe::detail
