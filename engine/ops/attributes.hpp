#pragma once

#include <bit>
#include <concepts>
#include <ranges>
#include <vector>

#include <troupe/ops/image.hpp>
#include <troupe/ops/layout.hpp>

#include "engine/tensor/shapes.hpp"

namespace troupe::detail {

/// The parameters of a built-in op, such as an axis or a stride, as one list of integers. The
/// planner compares these lists to find duplicate ops, and the ONNX exporter reads the parameters
/// back from them. The call of `make_attributes` in an op's constructor shows their order.
using Attributes = std::vector<Index>;

/// Joins numbers and lists of numbers into one list. A `double` is stored as its bits.
template <class... Parts>
Attributes make_attributes(const Parts&... parts) {
  Attributes numbers;
  const auto add = [&]<class Part>(const Part& part) {
    if constexpr (std::ranges::range<Part>) {
      numbers.insert(numbers.end(), part.begin(), part.end());
    } else if constexpr (std::floating_point<Part>) {
      numbers.push_back(std::bit_cast<Index>(part));
    } else {
      numbers.push_back(static_cast<Index>(part));
    }
  };
  (add(parts), ...);
  return numbers;
}

// Options with many fields, to attributes and back. Ops are channels-last, so `layout` is left out.

inline Attributes attributes_of(const ConvOptions& options) {
  return make_attributes(options.stride, options.padding, options.dilation, options.groups);
}

inline ConvOptions conv_options_of(const Attributes& list) {
  return {.stride = {list[0], list[1]},
          .padding = {list[2], list[3]},
          .dilation = {list[4], list[5]},
          .groups = list[6]};
}

inline Attributes attributes_of(const PoolOptions& options) {
  return make_attributes(options.window, options.stride.value_or(options.window), options.padding,
                         options.ceil_mode, options.count_padding);
}

inline PoolOptions pool_options_of(const Attributes& list) {
  return {.window = {list[0], list[1]},
          .stride = Size2d{list[2], list[3]},
          .padding = {list[4], list[5]},
          .ceil_mode = list[6] != 0,
          .count_padding = list[7] != 0};
}

inline Attributes attributes_of(const std::vector<Slice>& slices) {
  Attributes list;
  for (const Slice& s : slices) list = make_attributes(list, s.axis, s.begin, s.end, s.step);
  return list;
}

inline std::vector<Slice> slices_of(const Attributes& list) {
  std::vector<Slice> slices;
  for (std::size_t i = 0; i < list.size(); i += 4)
    slices.push_back({static_cast<int>(list[i]), list[i + 1], list[i + 2], list[i + 3]});
  return slices;
}

}  // namespace troupe::detail
