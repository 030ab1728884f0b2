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

/// A slice whose second operand has the begin, the end and the step for each axis in turn.
std::string sized_slice_form(const Export& e) {
  const Dims& axes = e.attributes.list("axes");
  const auto column = [&](Index first) {
    Dims positions;
    for (Index i = 0; i < std::ssize(axes); ++i) positions.push_back((3 * i) + first);
    return e.op("Gather", {e.in[1], e.list(positions)});
  };
  const Symbolic known = symbolic_of(*e.node.inputs[1]);
  bool is_forward = known.elements.has_value();
  for (std::size_t i = 0; is_forward && i < axes.size(); ++i)
    is_forward = (*known.elements)[(3 * i) + 2].is_never_negative();
  const std::string begins = column(0);
  std::string ends = column(1);
  const std::string steps = column(2);
  if (!is_forward) {
    // A backward slice that begins before the axis is empty in troupe, but ONNX moves its begin to
    // the first element. Such a slice is made to end there too.
    const std::string zero = e.number(0, i64);
    const std::string lengths = e.op("Gather", {e.shape(0), e.list(axes)});
    const std::string is_empty =
        e.op("And", {e.op("Less", {steps, zero}), e.op("Less", {begins, e.op("Neg", {lengths})})});
    ends = e.op("Where", {is_empty, zero, e.op("Min", {ends, lengths})});
  }
  return e.op("Slice", {e.in[0], begins, ends, e.list(axes), steps});
}

/// ONNX and Python clamp the ends of a backward slice differently, and troupe follows Python. So a
/// backward slice is written as a reversal of its axis, followed by a forward slice.
std::string slice_form(const Export& e) {
  if (e.in.size() == 2) return sized_slice_form(e);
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
  const Tensor value = from_element_bits(e.result(0).dtype, e.attributes.integer("value"));
  if (e.in.size() == 2) return e.op("Pad", {e.in[0], e.in[1], e.writer.add_tensor(value)});
  Dims counts = e.attributes.list("before");
  std::ranges::copy(e.attributes.list("after"), std::back_inserter(counts));
  return e.op("Pad", {e.in[0], e.list(counts), e.writer.add_tensor(value)});
}

Form axis_operand_form(const char* name) {
  return
      [name](const Export& e) { return e.op(name, {e.in[0], e.list(e.attributes.list("axis"))}); };
}

}  // namespace

void add_shaping_forms(Forms& forms) {
  forms["concat"] = along_axis_form("Concat");
  forms["expand"] = plain_form("Expand");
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
