#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <ranges>
#include <string_view>
#include <vector>

#include <troupe/ops/image.hpp>
#include <troupe/ops/layout.hpp>

#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::detail {

/// The parameters of a built-in op by name, as in `{{"axis", 1}, {"stride", std::array{2, 2}}}`.
/// The planner compares them to find duplicate ops, and the ONNX exporter reads them.
class Attributes {
 public:
  /// A number, a boolean, an enum or a list of integers. A `double` is stored as its bits.
  struct Entry {
    template <class Part>
    Entry(std::string_view its_name, const Part& value) : name(its_name) {
      if constexpr (std::ranges::range<Part>) {
        numbers.assign(value.begin(), value.end());
      } else if constexpr (std::floating_point<Part>) {
        numbers = {std::bit_cast<Index>(static_cast<double>(value))};
      } else {
        numbers = {static_cast<Index>(value)};
      }
    }

    std::string_view name;
    Dims numbers;
  };

  Attributes() = default;
  Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

  /// These attributes and one more.
  Attributes with(Entry entry) && {
    entries_.push_back(std::move(entry));
    return std::move(*this);
  }

  const std::vector<Entry>& entries() const { return entries_; }
  const Dims& list(std::string_view name) const {
    const auto found = std::ranges::find(entries_, name, &Entry::name);
    if (found == entries_.end()) fail(Errc::not_found, "the op has no attribute \"{}\"", name);
    return found->numbers;
  }
  Index integer(std::string_view name) const { return list(name).at(0); }
  bool flag(std::string_view name) const { return integer(name) != 0; }
  double real(std::string_view name) const { return std::bit_cast<double>(integer(name)); }
  Size2d pair(std::string_view name) const { return {list(name).at(0), list(name).at(1)}; }

 private:
  std::vector<Entry> entries_;
};

// Options with many fields, to attributes and back. Ops are channels-last, so `layout` is left out.

inline Attributes attributes_of(const ConvOptions& options) {
  return {{"stride", options.stride},
          {"padding", options.padding},
          {"dilation", options.dilation},
          {"groups", options.groups}};
}

inline ConvOptions conv_options_of(const Attributes& attributes) {
  return {.stride = attributes.pair("stride"),
          .padding = attributes.pair("padding"),
          .dilation = attributes.pair("dilation"),
          .groups = attributes.integer("groups")};
}

inline Attributes attributes_of(const PoolOptions& options) {
  return {{"window", options.window},
          {"stride", options.stride.value_or(options.window)},
          {"padding", options.padding},
          {"ceil_mode", options.ceil_mode},
          {"count_padding", options.count_padding}};
}

inline PoolOptions pool_options_of(const Attributes& attributes) {
  return {.window = attributes.pair("window"),
          .stride = attributes.pair("stride"),
          .padding = attributes.pair("padding"),
          .ceil_mode = attributes.flag("ceil_mode"),
          .count_padding = attributes.flag("count_padding")};
}

inline Attributes attributes_of(const std::vector<Slice>& slices) {
  const auto column = [&](auto field) {
    Dims numbers;
    for (const Slice& slice : slices) numbers.push_back(slice.*field);
    return numbers;
  };
  return {{"axes", column(&Slice::axis)},
          {"begins", column(&Slice::begin)},
          {"ends", column(&Slice::end)},
          {"steps", column(&Slice::step)}};
}

inline std::vector<Slice> slices_of(const Attributes& attributes) {
  std::vector<Slice> slices;
  for (std::size_t i = 0; const Index axis : attributes.list("axes")) {
    slices.push_back({static_cast<int>(axis), attributes.list("begins")[i],
                      attributes.list("ends")[i], attributes.list("steps")[i]});
    ++i;
  }
  return slices;
}

}  // namespace troupe::detail
