#include "io/onnx/call.hpp"

// Ops whose result's shape depends on their operands' elements. They are computed while tracing.

namespace troupe::detail::onnx {
namespace {

Dims nonzero_positions(const std::vector<double>& values) {
  Dims positions;
  for (Index i = 0; i < std::ssize(values); ++i) {
    if (values[i] != 0) positions.push_back(i);
  }
  return positions;
}

Results nonzero(const Call& call) {
  const Shape shape = call[0].rank() == 0 ? Shape{1} : call[0].shape();
  const Dims found = nonzero_positions(call.reals(0));
  const Index count = std::ssize(found);
  Dims steps;  // `strides` would not do, since it gives 0 for an axis of length 1.
  for (int axis = 0; axis < shape.rank(); ++axis)
    steps.push_back(around(shape, axis, axis + 1).inner);
  return {call.table({shape.rank(), count}, [&](Index i) {
    const auto axis = static_cast<int>(i / count);
    return found[i % count] / steps[axis] % shape[axis];
  })};
}

Results compressed(const Call& call) {
  const Value kept = call.constant(nonzero_positions(call.reals(1)));
  if (call.find("axis") == nullptr)
    return {gather(reshape(call[0], {call[0].shape().size()}), kept)};
  return {gather(call[0], kept, call.axis(0, call[0].rank()))};
}

struct Box {
  Box(const double* numbers, bool is_centred) {
    for (int i = 0; i < 2; ++i) {
      const auto first = static_cast<float>(numbers[i]);
      const auto second = static_cast<float>(numbers[i + 2]);
      low[i] = is_centred ? first - (second / 2) : std::min(first, second);
      high[i] = is_centred ? first + (second / 2) : std::max(first, second);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// The intersection over the union.
  float overlap(const Box& other) const {
    float shared = 1;
    for (int i = 0; i < 2; ++i)
      shared *= std::max(0.F, std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]));
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  std::array<float, 2> low{};
  std::array<float, 2> high{};
};

Results suppress_overlaps(const Call& call) {
  const Shape shape = call[1].shape();  // Images, classes, boxes.
  require(shape.rank() == 3 && call[0].shape() == Shape{shape[0], shape[2], 4},
          "its boxes and scores do not match");
  const std::vector<double> corners = call.reals(0);
  const std::vector<double> scores = call.reals(1);
  const Index most = call.has(2) ? call.integer(2) : 0;
  const double most_overlap = call.has(3) ? call.real(3) : 0;
  const double least_score = call.has(4) ? call.real(4) : -std::numeric_limits<double>::infinity();
  const bool is_centred = call.integer("center_point_box", 0) != 0;
  Dims chosen;
  for (Index first = 0; first < std::ssize(scores); first += shape[2]) {
    const Index image = first / shape[2] / shape[1];
    Dims candidates;
    for (Index i = 0; i < shape[2]; ++i) {
      if (scores[first + i] > least_score) candidates.push_back(i);
    }
    std::ranges::stable_sort(candidates, std::greater(),
                             [&](Index i) { return scores[first + i]; });
    std::vector<Box> kept;
    for (const Index i : candidates) {
      const Box box(&corners[4 * ((image * shape[2]) + i)], is_centred);
      if (std::ssize(kept) >= most) break;
      call.budget.spend_time(5 * static_cast<double>(kept.size()));
      if (std::ranges::any_of(kept,
                              [&](const Box& other) { return box.overlap(other) > most_overlap; }))
        continue;
      kept.push_back(box);
      chosen.insert(chosen.end(), {image, first / shape[2] % shape[1], i});
    }
  }
  return {call.constant(tensor(chosen, {std::ssize(chosen) / 3, 3}))};
}

}  // namespace

void add_selection(Converters& all) {
  all["Compress"] = {compressed, "axis", 1};
  all["NonMaxSuppression"] = {suppress_overlaps, "center_point_box", 0};
  all["NonZero"] = {nonzero, "", 0};
}

}  // namespace troupe::detail::onnx
