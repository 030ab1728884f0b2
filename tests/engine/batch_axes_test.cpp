#include <gmock/gmock.h>

#include <troupe/ops.hpp>

#include "engine/batching/axis_search.hpp"
#include "engine/graph/node.hpp"
#include "engine/graph/ports.hpp"
#include "engine/ops/size.hpp"
#include "engine/ops/sizes.hpp"
#include "engine/ops/view.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/ops.hpp"

namespace troupe::test {
namespace {

class BatchAxisSearch : public testing::Test {
 protected:
  using Values = std::vector<Value>;

  static Signature signature_of(const Values& inputs, const Values& outputs) {
    Signature signature;
    for (const Value& input : inputs) signature.inputs.push_back({input.name(), input});
    for (const Value& output : outputs)
      signature.outputs.push_back({"y" + std::to_string(signature.outputs.size()), output});
    return signature;
  }

  /// The axes as "1 0 -> 1", or else the obstacle.
  static std::string search(const Values& inputs, const Values& outputs) {
    const Signature signature = signature_of(inputs, outputs);
    const auto [axes, obstacle] = detail::find_row_axes(
        signature, detail::ports_of(signature.inputs), std::vector(inputs.size(), -1));
    std::string text;
    for (const int axis : axes.inputs) text += std::to_string(axis) + ' ';
    text += obstacle.empty() ? "->" : obstacle;
    for (const int axis : axes.outputs) text += ' ' + std::to_string(axis);
    return text;
  }

  void expect_obstacle(const Value& output, const std::string& op,
                       const std::string& reason) const {
    EXPECT_THAT(search({x}, {output}),
                testing::AllOf(testing::HasSubstr(": " + op), testing::HasSubstr(reason)));
  }

  Value ones(const Shape& shape) const { return graph.constant(Tensor::full({f32, shape}, 1)); }

  Graph graph;
  Value x = graph.input("x", f32, {any_dim, 4});
  Value words = graph.input("words", f32, {any_dim, any_dim, 4});
  detail::Size rows = detail::size_along(x, 0);
};

TEST_F(BatchAxisSearch, FollowsTheRowsToAnyAxisOfTheOutputs) {
  const Value hidden = softmax(matmul(x, graph.variable("w", Tensor::full({f32, {4, 3}}, 1))));
  EXPECT_EQ(search({x}, {mean(hidden, 1), transpose(hidden, {1, 0}), unsqueeze(x, 0)}),
            "0 -> 0 1 1");
  EXPECT_EQ(search({words}, {cumsum(words, 0)}), "1 -> 1");
}

TEST_F(BatchAxisSearch, NamesTheOpThatMixesRows) {
  expect_obstacle(x - mean(x, 0), "sum", "does not keep the rows apart");
  expect_obstacle(matmul(x, x, {.transpose_b = true}), "matmul", "does not keep the rows apart");
  expect_obstacle(slice(x, {{0, -1, -1000, -1}}), "slice", "does not keep the rows apart");
  expect_obstacle(probe(x, {}), "probe", "not a built-in op");
  expect_obstacle(dropout(x, 0.5, {1, graph.constant(scalar(std::int64_t{0}))}), "random_uniform",
                  "does not keep the rows apart");
  expect_obstacle(x + ones({8, 4}), "add", "pairs each row with a position");
  expect_obstacle(ones({4}), "the output \"y0\"", "no axis with one position for each row");
  expect_obstacle(reshape(x, {any_dim}), "the output \"y0\"", "one position for each row");
  EXPECT_THAT(search({x, graph.input("t", f32, {})}, {x}), testing::HasSubstr("t: f32[] has no"));
}

TEST_F(BatchAxisSearch, TakesTheNumberOfRowsAsASizeButNotAsData) {
  EXPECT_EQ(search({x}, {detail::filled(x, f32, {2, rows}, 0), full_like(x, 1)}), "0 -> 1 0");
  EXPECT_EQ(search({x}, {x * cast(gather(detail::shape_of(x), graph.constant(scalar(1))), f32)}),
            "0 -> 0");
  expect_obstacle(x / cast(rows.value(x), f32), "cast", "depends on the number of rows");
  expect_obstacle(cast(x, i64) + rows.value(x), "add", "depends on the number of rows");
  expect_obstacle(detail::positions_below(rows, x), "iota", "depends on the number of rows");
  expect_obstacle(detail::slice_by(ones({9, 4}), {{0, 0, rows}}), "slice", "number of rows");
  expect_obstacle(detail::filled(x, f32, {rows, rows}, 0), "expand", "number of rows");
  expect_obstacle(detail::expand_to(x, {1, rows}), "expand", "number of rows");
  expect_obstacle(detail::require_that(x, is_less(1, rows), "two rows"), "check", "number of rows");
}

TEST_F(BatchAxisSearch, FollowsRowsThatAReshapeMergesWithOtherAxes) {
  const detail::Sizes sizes = detail::sizes_of(words);
  const Value flat = softmax(reshape(words, {any_dim, 4}));
  EXPECT_EQ(search({words}, {cumsum(detail::reshape_to(flat, sizes), 1)}), "0 -> 0");
  EXPECT_EQ(search({words}, {cumsum(detail::reshape_to(flat, sizes), 0)}), "1 -> 1");
  EXPECT_EQ(search({words}, {detail::reshape_to(words, {sizes[0], -1, 8})}), "0 -> 0");
  // These have the right shapes, but each row gets elements of the others.
  expect_obstacle(detail::reshape_to(x, {4, rows}), "reshape_to", "does not keep the rows apart");
  const Value crossed = reshape(x, {any_dim}) + reshape(transpose(x, {1, 0}), {any_dim});
  expect_obstacle(reshape(crossed, {any_dim, 4}), "add", "does not keep the rows apart");
}

TEST_F(BatchAxisSearch, FindsTheRowsAtDifferentAxesOfTheInputsOfAScan) {
  const Value state = graph.input("state", f32, {1, any_dim, 4});
  const Value scale = graph.input("scale", f32, {any_dim});
  const auto step = [&](const Values& last, const Values& row) {
    const Value next = tanh(last[0] + row[0]) * unsqueeze(scale, 1);
    return Scanned{{next}, {next}};
  };
  const Scanned all = scan(step, {squeeze(state, 0)}, {words});
  EXPECT_EQ(search({words, state, scale}, {all.outputs[0], all.state[0]}), "1 1 0 -> 1 0");
}

TEST_F(BatchAxisSearch, RefusesControlFlowThatDependsOnTheRows) {
  const auto same = [&] { return Values{x}; };
  const auto summed = [&] { return Values{cumsum(x, 0)}; };
  const Value flag = greater(graph.variable("flag", scalar(1.F)), 0);
  EXPECT_EQ(search({x}, cond(flag, same, [&] { return Values{x * 2}; })), "0 -> 0");
  const auto turned = [&] { return Values{transpose(x, {1, 0})}; };
  expect_obstacle(cond(flag, same, turned)[0], "cond", "along the same axis");
  expect_obstacle(cond(flag, same, summed)[0], "cond", "cumsum");
  expect_obstacle(cond(less(rows.value(x), 2), same, same)[0], "cond", "condition depends");

  const auto twice = [](const Values& state) { return Values{state[0] + 1, state[1] * 2}; };
  const auto repeat = [&](const detail::Size& times) {
    return while_loop([&](const Values& state) { return less(state[0], times.value(x)); }, twice,
                      {graph.constant(scalar(std::int64_t{0})), x})[1];
  };
  EXPECT_EQ(search({x}, {repeat(3)}), "0 -> 0");
  expect_obstacle(repeat(rows), "while_loop", "number of steps depends");
  const auto add = [](const Values& sum, const Values& row) {
    return Scanned{{sum[0] + row[0]}, {sum[0]}};
  };
  expect_obstacle(scan(add, {ones({4})}, {x}).outputs[0], "scan", "a step for each row");
}

TEST_F(BatchAxisSearch, AxisNamesOnlyDecideWhatIsTriedFirst) {
  const Port port{"words", f32, words.shape(), {"time", "batch", ""}};
  const auto found = [&](const Value& y) {
    return detail::find_row_axes(signature_of({words}, {y}), {&port, 1}, std::vector{-1})
        .axes.inputs;
  };
  EXPECT_THAT(found(words * 2), testing::ElementsAre(1));
  EXPECT_THAT(found(cumsum(words, 1)), testing::ElementsAre(0));
}

TEST_F(BatchAxisSearch, TakesADeepModelWhoseLengthsBuildOnEachOther) {
  Value y = words;
  for (int i = 0; i < 2500; ++i) y = slice(pad(y, {0, 3, 0}, {0, 0, 0}), {{1, 1, 1000, 2}});
  EXPECT_EQ(search({words}, {y}), "0 -> 0");
}

TEST_F(BatchAxisSearch, GivesOutputShapesThatFollowFromThoseOfTheInputs) {
  const Value pairs = matmul(words, words, {.transpose_b = true});
  const Value halved = slice(words, {{1, 1, 6, 2}});
  const detail::OutputShapes shapes(signature_of({words}, {pairs, halved}), {{0}, {0, 0}},
                                    std::vector{1});
  const auto for_length = [&](std::int64_t length) {
    return shapes.for_inputs(std::vector{Tensor::full({f32, {2, length, 4}}, 0)});
  };
  EXPECT_THAT(for_length(5), testing::ElementsAre(Shape{2, 5, 5}, Shape{2, 2, 4}));
  EXPECT_THAT(for_length(20), testing::ElementsAre(Shape{2, 20, 20}, Shape{2, 3, 4}));
  EXPECT_FAILS(
      Errc::invalid_argument, "its axis 1",
      detail::OutputShapes(signature_of({words}, {probe(words, {})}), {{0}, {0}}, std::vector{1}));
}

}  // namespace
}  // namespace troupe::test
