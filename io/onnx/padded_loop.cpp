#include "io/onnx/padded_loop.hpp"

#include "engine/ops/control.hpp"

namespace troupe::detail::onnx {
namespace {

Scanned add_while(const Value& condition, const Values& state, Subgraph body) {
  std::vector<Arg> operands{condition};
  for (const Value& value : state) operands.emplace_back(value, operands[0].where());
  const LoopLayout layout{.state = state.size(), .outputs = body.results.size() - 1 - state.size()};
  return add_loop(layout, operands, std::move(body));
}

Values step_on(const Subgraph& body, const Values& state) {
  Values captured;
  for (const Node* capture : body.captures) captured.push_back(handle_of(*capture));
  return body.apply(state, captured);
}

/// An axis to pad, of a value of the state or of an output.
struct PaddedAxis {
  std::size_t value;
  int axis;
};

Sizes greatest_lengths(const WhileLoop& loop, const std::vector<PaddedAxis>& axes) {
  const std::size_t carried = loop.state.size();
  Values initial = loop.state;
  for (const auto [value, axis] : axes)
    initial.push_back((value < carried ? size_along(initial[value], axis) : 0).value(initial[0]));

  SubgraphBuilder builder(loop.condition.graph());
  Values state;
  for (const Node* parameter : loop.body.parameters)
    state.push_back(builder.parameter(symbolic_of(*parameter)));
  const Values given = step_on(loop.body, state);
  Values results(given.begin(), given.begin() + 1 + std::ssize(state));
  for (const auto [value, axis] : axes) {
    const Value greatest = builder.parameter({i64});
    results.push_back(maximum(greatest, size_along(given[1 + value], axis).value(greatest)));
  }
  const Values last = add_while(loop.condition, initial, builder.finish(results)).state;
  Sizes lengths;
  for (const Value& length : std::span(last).subspan(carried)) lengths.emplace_back(length);
  return lengths;
}

/// Pads `x` along `axis` to the length `padded`, and returns the length that it had.
Value pad_axis(Value& x, int axis, const Size& padded) {
  const Size length = size_along(x, axis);
  Sizes after(x.rank());
  after[axis] = padded - length;
  x = pad_by(x, Sizes(x.rank()), after);
  return length.value(x);
}

/// Takes the lengths off the end of a padded state, and the padding off its values.
Values unpadded(Values state, std::size_t carried, const std::vector<PaddedAxis>& axes) {
  for (std::size_t i = carried; i < state.size(); ++i) {
    const auto [value, axis] = axes[i - carried];
    state[value] = slice_by(state[value], {{axis, 0, Size(state[i])}});
  }
  state.resize(carried);
  return state;
}

}  // namespace

LoopResults add_padded_loop(const WhileLoop& loop) {
  const std::size_t carried = loop.state.size();
  std::vector<PaddedAxis> axes;
  for (std::size_t value = 0; value < loop.padded_axes.size(); ++value) {
    for (const int axis : loop.padded_axes[value]) axes.push_back({value, axis});
  }
  Values initial = loop.state;
  Subgraph body = loop.body;
  if (!axes.empty()) {
    // Each padded axis has its true length beside it: in the state, or as a further output.
    const Sizes padded = greatest_lengths(loop, axes);
    SubgraphBuilder builder(loop.condition.graph());
    Values state;
    for (const Node* parameter : loop.body.parameters)
      state.push_back(builder.parameter(symbolic_of(*parameter)));
    for (std::size_t i = 0; i < axes.size() && axes[i].value < carried; ++i)
      state.push_back(builder.parameter({i64}));
    Values results = step_on(loop.body, unpadded(state, carried, axes));
    Values lengths;
    for (std::size_t i = 0; i < axes.size(); ++i)
      lengths.push_back(pad_axis(results[1 + axes[i].value], axes[i].axis, padded[i]));
    const auto of_outputs = lengths.begin() + std::ssize(state) - std::ssize(initial);
    results.insert(results.begin() + 1 + std::ssize(initial), lengths.begin(), of_outputs);
    results.insert(results.end(), of_outputs, lengths.end());
    body = builder.finish(results);
    for (std::size_t i = 0; initial.size() < state.size(); ++i) {
      const Value length = pad_axis(initial[axes[i].value], axes[i].axis, padded[i]);
      initial.push_back(length);
    }
  }

  const Scanned scanned = add_while(loop.condition, initial, std::move(body));
  LoopResults results{unpadded(scanned.state, carried, axes), {}};
  auto next = scanned.outputs.begin();
  for (std::size_t i = carried; i < loop.padded_axes.size(); ++i)
    results.outputs.push_back(sequence_of_rows(*next++));
  for (const auto [value, axis] : axes) {
    if (value >= carried) results.outputs[value - carried].lengths[axis] = *next++;
  }
  return results;
}

}  // namespace troupe::detail::onnx
