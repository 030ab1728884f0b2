#include "tests/io/onnx/written_model.hpp"

// Branches and loops, written as If, Scan and Loop.
namespace troupe::test {
namespace {

class OnnxExportOfControl : public WrittenGraph {
 protected:
  using Values = std::vector<Value>;

  Value repeat(const Value& times, const Value& start,
               const std::function<Value(const Value&)>& step) const {
    return while_loop([&](const Values& state) { return less(state[0], times); },
                      [&](const Values& state) { return Values{state[0] + 1, step(state[1])}; },
                      {graph.constant(whole(0)), start})[1];
  }
};

TEST_F(OnnxExportOfControl, BranchesMayGiveOuterValuesAndOtherLengths) {
  const Value x = input("x", f32, {any_dim});
  const Value flag = input("flag", boolean, {1, 1});
  const Value weight = graph.variable("weight", scalar(3.F));
  const Values y = cond(
      flag, [&] { return Values{concat({x, x}, 0), exp(x), x, x}; },
      [&] { return Values{x * weight, x, -x, graph.constant(drawn({2}))}; });
  const OnnxModel model = expect_same_answers(
      {y[0], y[2], y[3]}, {{{"x", drawn({3})}, {"flag", tensor({true}, {1, 1})}},
                           {{"x", drawn({4})}, {"flag", tensor({false}, {1, 1})}}});
  EXPECT_EQ(model.ops().at("If"), 1);
  EXPECT_FALSE(model.ops().contains("Exp"));
}

TEST_F(OnnxExportOfControl, ScansGoBothWays) {
  const Value xs = input("xs", f32, {any_dim, any_dim, 3});
  const nn::Dense dense(graph.scope("dense"), 3, 3);
  const auto step = [&](const Values& state, const Values& rows) {
    const Value next = tanh(dense(state[0]) + rows[0]);
    return Scanned{{next, state[0]}, {exp(next), next * rows[1], rows[0]}};
  };
  const Value first = sum(xs, 0);
  const Scanned forward = scan(step, {first, first}, {xs, sum(xs, {1, 2})});
  const Scanned backward = scan(step, {first, -first}, {xs, xs}, {.reverse = true});
  const Value last = scan(step, {first, first}, {xs, xs}, {.reverse = true}).state[1];
  const auto stateless = [](const Values& /*state*/, const Values& rows) {
    return Scanned{{}, {cumsum(rows[0], 0)}};
  };
  const OnnxModel model =
      expect_same_answers({forward.state[0], forward.outputs[1], backward.outputs[1],
                           backward.outputs[2], last, scan(stateless, {}, {xs}).outputs[0]},
                          {{{"xs", drawn({4, 2, 3})}}, {{"xs", drawn({1, 5, 3})}}});
  EXPECT_EQ(model.ops().at("Scan"), 4);
  EXPECT_EQ(to_string(model.outputs()[2]), "y2: f32[batch, axis_1_of_xs, 3]");
}

TEST_F(OnnxExportOfControl, AScanMayTakeNoStep) {
  const Value xs = input("xs", f32, {any_dim, 2});
  const auto step = [](const Values& state, const Values& rows) {
    return Scanned{{state[0] + rows[0]}, state};
  };
  const Scanned y = scan(step, {graph.constant(drawn({2}))}, {xs});
  expect_same_answers({y.state[0], y.outputs[0]}, {{{"xs", drawn({0, 2})}}});
}

TEST_F(OnnxExportOfControl, TheStateOfALoopMayGrow) {
  const Value x = input("x", f32, {any_dim});
  const Value limit = input("limit", f32, {1});
  const Value grown = while_loop(
      [&](const Values& state) { return less(sum(abs(state[0])), limit); },
      [&](const Values& state) { return Values{concat({state[0] * 1.5, x}, 0)}; }, {x})[0];
  const OnnxModel model =
      expect_same_answers({grown}, {{{"x", drawn({2})}, {"limit", tensor({20.F})}},
                                    {{"x", drawn({3})}, {"limit", tensor({0.F})}}});
  EXPECT_EQ(model.ops().at("Loop"), 1);
}

TEST_F(OnnxExportOfControl, NestedOpsSeeEveryGraphAroundThem) {
  const Value xs = input("xs", f32, {any_dim, any_dim, 2});
  const Value times = input("times", i64, {});
  const Value weight = graph.variable("weight", drawn({2}));
  const auto outer = [&](const Values& first, const Values& sequences) {
    const auto inner = [&](const Values& state, const Values& rows) {
      const auto refine = [&](const Value& x) { return cos(x * weight + first[0] - rows[0]); };
      const Values next = cond(
          greater(sum(rows[0]), 0), [&] { return Values{repeat(times, state[0], refine)}; },
          [&] { return state; });
      return Scanned{next, next};
    };
    return scan(inner, first, sequences, {.reverse = true});
  };
  const Scanned y = scan(outer, {weight}, {xs});
  expect_same_answers({y.state[0], y.outputs[0]},
                      {{{"xs", drawn({3, 4, 2})}, {"times", whole(2)}},
                       {{"xs", drawn({2, 1, 2})}, {"times", whole(0)}}});
}

// A gradient reads the history of its loop, which a loop then gives as further outputs.
TEST_F(OnnxExportOfControl, ALoopGivesItsHistoryToItsGradient) {
  const Value xs = input("xs", f32, {any_dim, 2});
  const Value start = input("start", f32, {2});
  const Value times = input("times", i64, {});
  const auto step = [](const Values& state, const Values& rows) {
    return Scanned{{sin(state[0]) * rows[0]}};
  };
  const Value scanned = scan(step, {start}, {xs}, {.reverse = true}).state[0];
  const Value looped = repeat(times, start, [](const Value& x) { return cos(x); });
  expect_same_answers(gradients(sum(scanned * looped), {xs, start}),
                      {{{"xs", drawn({3, 2})}, {"start", drawn({2})}, {"times", whole(2)}}});
}

TEST_F(OnnxExportOfControl, NamesWhatAStepCannotWrite) {
  const Scratch scratch;
  const Value x = input("x", f32, {});
  const Value times = input("times", i64, {});
  Value inside;
  const Value y = repeat(times, x, [&](const Value& state) { return inside = tap(state, [] {}); });
  const auto write = [&](const Value& output) {
    write_onnx(scratch / "a.onnx", {{{"x", x}, {"times", times}}, {{"y", output}}});
  };
  EXPECT_FAILS(Errc::unsupported, "no ONNX form for probe", write(y));
  EXPECT_FAILS(Errc::invalid_argument, "inside a step of a loop", write(inside));
}

}  // namespace
}  // namespace troupe::test
