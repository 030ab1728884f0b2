#include <troupe/ops/control.hpp>

#include "engine/ops/internal.hpp"
#include "io/onnx/export/form.hpp"

// The forms of gathers and scatters.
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

}  // namespace

void add_indexing_forms(Forms& forms) {
  forms["gather"] = along_axis_form("Gather");
  forms["gather_elements"] = forms["cross_entropy"] = along_axis_form("GatherElements");
  forms["scatter"] = scatter_form;
}

}  // namespace troupe::detail::onnx
