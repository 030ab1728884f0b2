#pragma once

#include <vector>

#include <troupe/op.hpp>

#include "kernels/device/kernel.hpp"

namespace troupe::detail {

namespace device = kernels::device;

/// The kernels that compute one op on a device, in order, before any memory has an address.
class Lowering {
 public:
  /// The op's result, one of the operands that it reads, or some of its scratch memory.
  struct Buffer {
    enum class Kind : std::uint8_t { result, operand, scratch };

    Kind kind = Kind::result;
    kernels::Index at = 0;     ///< The operand's number, or the offset in the scratch memory.
    kernels::Index bytes = 0;  ///< The size, for scratch memory.
  };
  struct Launch {
    device::Kernel kernel;
    std::vector<Buffer> in;
    Buffer out;

    /// The launch's arguments, once memory has addresses. `operand(i)` must give the memory of the
    /// op's operand `i`.
    template <class Operand>
    device::Arguments bind(Operand operand, device::Span result, void* scratch) const {
      const auto span = [&](const Buffer& buffer) -> device::Span {
        if (buffer.kind == Buffer::Kind::scratch)
          return {kernels::advance(scratch, buffer.at), buffer.bytes};
        return buffer.kind == Buffer::Kind::result ? result : operand(buffer.at);
      };
      device::Arguments arguments{.out = span(out)};
      for (std::size_t i = 0; i < in.size(); ++i) arguments.in.at(i) = span(in[i]);
      return arguments;
    }
    /// Throws the error that the op would throw on the CPU for `value`, which this kernel refused.
    [[noreturn]] void refuse(kernels::Index value) const;
  };

  explicit Lowering(const KernelSetup& setup) : setup_(&setup) {}

  static Buffer result() { return {}; }
  static Buffer operand(std::size_t number) {
    return {Buffer::Kind::operand, static_cast<kernels::Index>(number)};
  }
  /// Reserves scratch memory for that many elements of the result's type.
  Buffer scratch(kernels::Index elements);

  /// Adds a launch of `kernel`, unless the kernel has no elements.
  void add(const device::Kernel& kernel, std::vector<Buffer> in, Buffer out = result());
  /// Adds `work` with one element for each element of the op's result, in the result's type. Its
  /// inputs are the op's first `operands` operands.
  void add_elementwise(const device::Work& work, std::size_t operands);
  /// Adds a copy that reads `from` with `strides`, and writes `to` as a dense array of that shape.
  void add_copy(const Shape& shape, const kernels::Strides& strides, Buffer from, Buffer to);
  /// Adds a matrix product or a convolution. If either of the op's first two operands is empty, it
  /// fills `out` with zeros instead.
  void add_product(const device::Kernel& kernel, Buffer first, Buffer second,
                   Buffer out = result());
  /// Adds a reduction, in as many passes as it takes to keep each thread's part short. With
  /// `shift`, it reduces `exp(x - shift)`.
  void add_reduction(kernels::Reducer reducer, kernels::Around shape, Buffer x, Buffer out,
                     std::optional<Buffer> shift = {});
  /// Adds a kernel that applies the op's `Fusion` to its result, if anything was fused.
  void add_epilogue();

  std::vector<Launch> launches;
  kernels::Index scratch_bytes = 0;

 private:
  const KernelSetup* setup_;
};

}  // namespace troupe::detail
