#pragma once

#include "engine/ops/builtin.hpp"
#include "kernels/cpu/indexing.hpp"

// The kernel of an elementwise op whose operands broadcast.
namespace troupe::detail {

// For a run of so few elements, calling the kernel function costs more than copying them.
inline constexpr Index short_run = 6;

/// For broadcasts whose contiguous runs are very short. It expands a block of each operand in
/// scratch memory, and then calls `kernel` once for the whole block.
template <class Function, std::size_t... I>
Kernel expanding_kernel(const KernelSetup& setup, Function kernel, double cost,
                        std::index_sequence<I...>) {
  constexpr Index block = 512;
  constexpr Index block_bytes = block * size_of(f64);
  const Shape& shape = setup.out.shape;
  const std::array walks{kernels::Walk<2>(
      shape.dims(), {broadcast_strides(setup.in[I].shape, shape.rank()), strides(shape)})...};
  const std::array dtypes{setup.in[I].dtype...};
  const std::array is_whole{(setup.in[I].shape.size() == shape.size())...};
  const auto blocks = [=, bytes = size_of(setup.out.dtype)](const KernelCall& call, Range range) {
    for (Index first = range.begin; first < range.end; first += block) {
      const Range part{first, std::min(first + block, range.end)};
      const auto expanded = [&](std::size_t i) -> const void* {
        if (is_whole[i]) return advance(call.input_data(i), first * size_of(dtypes[i]));
        void* room = advance(call.scratch(), static_cast<Index>(i) * block_bytes);
        kernels::copy_strided(dtypes[i], walks[i], call.input_data(i), room, part, first);
        return room;
      };
      kernel(kernels::Run{expanded(I)}..., advance(call.output_data(), first * bytes), part.size());
    }
  };
  Kernel whole = split(setup, shape.size(), 4 * cost, blocks, element_grain);
  whole.scratch_bytes = sizeof...(I) * block_bytes;
  return whole;
}

/// A kernel that calls `kernel(runs..., output, count)` for each contiguous run of the operands'
/// broadcast.
template <class Function, std::size_t... I>
Kernel broadcast_kernel(const KernelSetup& setup, Function kernel,
                        std::index_sequence<I...> operands) {
  constexpr std::size_t count = sizeof...(I);
  const Shape& shape = setup.out.shape;
  const Index size = shape.size();
  const kernels::Walk<count + 1> walk(
      shape.dims(), {broadcast_strides(setup.in[I].shape, shape.rank())..., strides(shape)});
  const std::array<Index, count + 1> bytes{size_of(setup.in[I].dtype)..., size_of(setup.out.dtype)};
  const std::array<bool, count> repeats{(walk.step(I) == 0)...};
  const double cost = memory_cost(size * (bytes[I] + ... + bytes[count]));
  const auto run = [=](const KernelCall& call, const std::array<Index, count + 1>& at, Index n) {
    kernel(kernels::Run{advance(call.input_data(I), at[I] * bytes[I]), repeats[I]}...,
           advance(call.output_data(), at[count] * bytes[count]), n);
  };
  if (((setup.in[I].shape.size() == size || setup.in[I].shape.size() == 1) && ...)) {
    const auto one_run = [=](const KernelCall& call, Range range) {
      run(call, {(repeats[I] ? 0 : range.begin)..., range.begin}, range.size());
    };
    return split(setup, size, cost, one_run, element_grain);
  }
  if (walk.run_length() <= short_run) return expanding_kernel(setup, kernel, cost, operands);
  const auto many_runs = [=](const KernelCall& call, Range range) {
    walk.for_each_run(range, [&](const auto& at, Index n) { run(call, at, n); });
  };
  return split(setup, size, cost, many_runs, element_grain);
}

}  // namespace troupe::detail
