#include <troupe/ops/control.hpp>

#include "engine/ops/internal.hpp"
#include "io/onnx/export/form.hpp"

// The forms of gathers and scatters, and of the ops that choose positions.
namespace troupe::detail::onnx {
namespace {

using kernels::Binary;

/// The order that moves `count` axes, starting at `first`, to the front of `rank` axes.
Dims axes_to_front(Index first, Index count, Index rank) {
  Dims order = counted_from(0, rank);
  std::rotate(order.begin(), order.begin() + first, order.begin() + first + count);
  return order;
}

/// Opset 17 cannot scatter by maximum or minimum. So this scans the updates along the axis, because
/// those at one position of the axis never go to the same element.
Value scatter_in_steps(const std::vector<Value>& in, const ScatterOptions& options) {
  const int axis = options.axis;
  const auto to_front = [axis](const Value& x, int count) {
    const Dims order = axes_to_front(axis, count, x.rank());
    return transpose(x, {order.begin(), order.end()});
  };
  // Scans the first `axes` axes of `rows`, which are the indices and the updates.
  const auto merged = [&](const auto& self, const Value& x, const std::vector<Value>& rows,
                          int axes) -> Value {
    if (axes > 0) {
      const auto step = [&](const std::vector<Value>& state, const std::vector<Value>& inner) {
        return Scanned{{self(self, state[0], inner, axes - 1)}};
      };
      return scan(step, {x}, rows).state[0];
    }
    const Value at = unsqueeze(rows[0], options.per_element ? axis : 0);
    const Value update = unsqueeze(rows[1], axis);
    const Value old = options.per_element ? gather_elements(x, at, axis) : gather(x, at, axis);
    const Value best =
        options.merge == Binary::maximum ? maximum(old, update) : minimum(old, update);
    return scatter(x, at, best, {axis, options.per_element, std::nullopt});
  };
  if (options.per_element)
    return merged(merged, in[0], {to_front(in[1], 1), to_front(in[2], 1)}, 1);
  return merged(merged, in[0], {in[1], to_front(in[2], in[1].rank())}, in[1].rank());
}

ResultNames scatter_form(const Export& e) {
  const Index axis = e.attributes.integer("axis");
  const bool is_per_element = e.attributes.flag("per_element");
  GraphWriter::Attributes attributes;
  if (const Index number = e.attributes.integer("merge"); number >= 0) {
    const auto merge = static_cast<Binary>(number);
    if (merge != Binary::add && merge != Binary::mul) {
      return e.rewritten([&](const std::vector<Value>& in) {
        return std::vector{scatter_in_steps(in, {static_cast<int>(axis), is_per_element, merge})};
      });
    }
    attributes.emplace_back("reduction", std::string(merge == Binary::add ? "add" : "mul"));
  }
  if (is_per_element) {
    attributes.emplace_back("axis", axis);
    return e.op("ScatterElements", e.in, attributes);
  }
  // ScatterND indexes the first axis.
  const int rank = e.operand(0).shape.rank();
  const Dims of_updates = axes_to_front(axis, e.operand(1).shape.rank(), e.operand(2).shape.rank());
  const std::string y =
      e.op("ScatterND",
           {e.moved(e.in[0], axes_to_front(axis, 1, rank)),
            e.op("Unsqueeze", {e.in[1], e.list({-1})}), e.moved(e.in[2], of_updates)},
           attributes);
  return e.moved(y, axes_to_front(1, axis, rank));
}

std::string true_positions_form(const Export& e) {
  return e.op("Squeeze", {e.op("NonZero", {e.in[0]}), e.list({0})});
}

/// troupe's op has room for the most boxes that it may choose, and fills the spare rows with -1.
std::string suppression_form(const Export& e) {
  const auto as_vector = [&](std::size_t i) { return e.op("Unsqueeze", {e.in[i], e.list({0})}); };
  const std::string most = as_vector(4);
  const std::string chosen =
      e.op("NonMaxSuppression", {e.in[0], e.in[1], most, as_vector(2), as_vector(3)},
           {{"center_point_box", e.attributes.integer("is_centred")}});
  const std::string lists = e.op("ReduceProd", {e.op("Shape", {e.in[1]}, {{"end", 2}})});
  const std::string spare =
      e.op("Sub", {e.op("Mul", {lists, most}), e.op("Shape", {chosen}, {{"end", 1}})});
  const std::string counts = e.op("Concat", {e.list({0, 0}), spare, e.list({0})}, {{"axis", 0}});
  return e.op("Pad", {chosen, counts, e.number(-1)});
}

}  // namespace

void add_indexing_forms(Forms& forms) {
  forms["gather"] = along_axis_form("Gather");
  forms["gather_elements"] = forms["cross_entropy"] = along_axis_form("GatherElements");
  forms["non_max_suppression"] = suppression_form;
  forms["scatter"] = scatter_form;
  forms["true_positions"] = true_positions_form;
}

}  // namespace troupe::detail::onnx
