#include "engine/ops/lowering.hpp"

#include "engine/ops/builtin.hpp"
#include "kernels/core/bad_operand.hpp"
#include "kernels/device/backend.hpp"

namespace troupe::detail {

void Lowering::Launch::refuse(Index value) const {
  if (const auto* gather = std::get_if<device::Gather>(&kernel.work))
    kernels::refuse_index(value, gather->lookup.source.length);
  if (const auto* scatter = std::get_if<device::Scatter>(&kernel.work))
    kernels::refuse_index(value, scatter->lookup.source.length);
  kernels::refuse_divisor();
}

Lowering::Buffer Lowering::scratch(Index elements) {
  const Buffer buffer{Buffer::Kind::scratch, scratch_bytes, elements * size_of(setup_->out.dtype)};
  scratch_bytes += kernels::round_up(buffer.bytes, device::Backend::alignment);
  return buffer;
}

void Lowering::add(const device::Kernel& kernel, std::vector<Buffer> in, Buffer out) {
  if (kernel.elements > 0) launches.push_back({kernel, std::move(in), out});
}

void Lowering::add_elementwise(const device::Work& work, std::size_t operands) {
  std::vector<Buffer> in(operands);
  for (std::size_t i = 0; i < operands; ++i) in[i] = operand(i);
  add({setup_->out.dtype, setup_->out.shape.size(), work}, std::move(in));
}

void Lowering::add_copy(const Shape& shape, const kernels::Strides& from_strides, Buffer from,
                        Buffer to) {
  const device::Copy copy{{shape.dims(), {from_strides, strides(shape)}}};
  add({setup_->out.dtype, shape.size(), copy}, {from}, to);
}

void Lowering::add_product(const device::Kernel& kernel, Buffer first, Buffer second, Buffer out) {
  if (setup_->in[0].bytes() > 0 && setup_->in[1].bytes() > 0)
    return add(kernel, {first, second}, out);
  // cuBLAS and cuDNN refuse empty operands.
  add({kernel.dtype, kernel.elements, device::Fill{}}, {}, out);
}

void Lowering::add_reduction(kernels::Reducer reducer, kernels::Around shape, Buffer x, Buffer out,
                             std::optional<Buffer> shift) {
  constexpr Index longest_share = 64;
  // A warp's threads read at the same time, which is fastest from contiguous memory.
  constexpr Index warp = 32;
  Index parts = 1;
  if (shape.length > longest_share)
    parts = std::max(kernels::ceil_div(shape.length, longest_share), warp / shape.inner);
  const Index elements = shape.outer * parts * shape.inner;
  const Buffer partial = parts == 1 ? out : scratch(elements);
  add({setup_->out.dtype, elements, device::Reduce{reducer, shape, parts, shift.has_value()}},
      shift ? std::vector{x, *shift} : std::vector{x}, partial);
  if (parts > 1) add_reduction(reducer, {shape.outer, parts, shape.inner}, partial, out);
}

void Lowering::add_epilogue() {
  const Fusion& fusion = setup_->context->fusion;
  if (fusion.ops().empty() && !fusion.map) return;
  device::ApplyEpilogue epilogue{.columns = setup_->out.shape[-1], .map = fusion.map};
  std::vector<Buffer> in;
  for (const auto [kind, number] : fusion.ops()) {
    epilogue.post_ops.at(epilogue.count++) = kind;
    in.push_back(number < 0 ? result() : operand(number));
  }
  add({setup_->out.dtype, setup_->out.shape.size(), epilogue}, std::move(in));
}

}  // namespace troupe::detail
