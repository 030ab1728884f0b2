#include "engine/tensor/storage.hpp"
#include "io/onnx/export/form.hpp"

// The forms of the ops that rearrange elements, or that turn shapes into values.
namespace troupe::detail::onnx {
namespace {

/// The target of a reshape or a broadcast: the shape of the second operand if there is one, and
/// otherwise the attribute.
std::string target_shape(const Export& e) {
  return e.in.size() == 2 ? e.shape(1) : e.list(e.attributes.list("shape"));
}

/// Without "allowzero", ONNX takes a 0 in the target to mean the operand's own length.
std::string reshaped(const Export& e, const std::string& target) {
  return e.op("Reshape", {e.in[0], target}, {{"allowzero", 1}});
}

/// ONNX and Python clamp the ends of a backward slice differently, and troupe follows Python. So a
/// backward slice is written as a reversal of its axis, followed by a forward slice.
std::string slice_form(const Export& e) {
  const auto sliced = [&](const std::string& x, const std::vector<Slice>& slices) {
    if (slices.empty()) return x;
    const auto column = [&](auto field) {
      Dims values;
      for (const Slice& slice : slices) values.push_back(slice.*field);
      return e.list(values);
    };
    return e.op("Slice", {x, column(&Slice::begin), column(&Slice::end), column(&Slice::axis),
                          column(&Slice::step)});
  };
  constexpr Index lowest = -std::numeric_limits<Index>::max();
  std::vector<Slice> reversals;
  std::vector<Slice> forward = slices_of(e.attributes);
  for (Slice& slice : forward) {
    if (slice.step > 0) continue;
    reversals.push_back({.axis = slice.axis, .begin = -1, .end = lowest, .step = -1});
    slice = {slice.axis, -1 - slice.begin, -1 - slice.end, -std::max(slice.step, lowest)};
  }
  return sliced(sliced(e.in[0], reversals), forward);
}

std::string pad_form(const Export& e) {
  Dims counts = e.attributes.list("before");
  std::ranges::copy(e.attributes.list("after"), std::back_inserter(counts));
  const Tensor value = from_element_bits(e.result(0).dtype, e.attributes.integer("value"));
  return e.op("Pad", {e.in[0], e.list(counts), e.writer.add_tensor(value)});
}

Form axis_operand_form(const char* name) {
  return
      [name](const Export& e) { return e.op(name, {e.in[0], e.list(e.attributes.list("axis"))}); };
}

}  // namespace

void add_shaping_forms(Forms& forms) {
  forms["concat"] = along_axis_form("Concat");
  forms["flatten"] = along_axis_form("Flatten");
  forms["pad"] = pad_form;
  forms["slice"] = slice_form;
  forms["squeeze"] = axis_operand_form("Squeeze");
  forms["unsqueeze"] = axis_operand_form("Unsqueeze");

  using E = const Export&;
  forms["broadcast_to"] = [](E e) { return e.op("Expand", {e.in[0], target_shape(e)}); };
  forms["iota"] = [](E e) { return e.op("Range", {e.number(0), e.in[0], e.number(1)}); };
  forms["reshape"] = [](E e) { return reshaped(e, target_shape(e)); };
  forms["reshape_to"] = [](E e) { return reshaped(e, e.in[1]); };
  forms["shape_of"] = [](E e) { return e.shape(0); };
  forms["transpose"] = [](E e) { return e.moved(e.in[0], e.attributes.list("order")); };
}

}  // namespace troupe::detail::onnx
