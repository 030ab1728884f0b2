#include <gmock/gmock.h>

#include <troupe/autodiff.hpp>
#include <troupe/nn.hpp>
#include <troupe/ops.hpp>
#include <troupe/ops/control.hpp>

#include "engine/plan/interpreter.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/ops.hpp"
#include "tests/support/tensors.hpp"

// `cond`, `scan` and `while_loop` on the serial interpreter.
namespace troupe::test {
namespace {

using testing::ElementsAre;

class Control : public testing::Test {
 protected:
  using Values = std::vector<Value>;

  /// Also checks that optimising the plan changes no result.
  static std::vector<Tensor> run(const Feeds& feeds, const Values& fetches) {
    const auto run_with = [&](bool optimize) {
      detail::VariableTable variables;
      return detail::interpret(feeds, fetches, variables, {.optimize = optimize});
    };
    const std::vector<Tensor> plain = run_with(false);
    std::vector<Tensor> optimized = run_with(true);
    for (std::size_t i = 0; i < plain.size(); ++i)
      EXPECT_TRUE(is_near(optimized[i], plain[i], {1e-12, 1e-12})) << "fetch " << i;
    return optimized;
  }
  static Tensor run(const Feeds& feeds, const Value& fetch) { return run(feeds, Values{fetch})[0]; }

  /// Compares the gradient of `loss` for each floating-point feed with central differences.
  static void expect_gradients(const Value& loss, const Feeds& feeds) {
    constexpr double step = 1e-6;
    for (std::size_t fed = 0; fed < feeds.size(); ++fed) {
      const Tensor& at = feeds[fed].tensor;
      if (at.dtype() != f64) continue;
      std::vector<double> slopes(at.size());
      for (std::size_t i = 0; i < slopes.size(); ++i) {
        const auto moved = [&](double by) {
          std::vector<double> point = as_doubles(at);
          point[i] += by;
          Feeds nearby = feeds;
          nearby[fed].tensor = from_doubles(point, at.type());
          return evaluate(loss, nearby).item<double>();
        };
        slopes[i] = (moved(step) - moved(-step)) / (2 * step);
      }
      EXPECT_TRUE(is_near(run(feeds, gradients(loss, {feeds[fed].value})[0]),
                          from_doubles(slopes, at.type()), {1e-5, 1e-6}))
          << feeds[fed].value.name();
    }
  }

  /// The same for `loss`, and then for a function of all its gradients.
  static void expect_two_orders(const Value& loss, const Feeds& feeds) {
    expect_gradients(loss, feeds);
    SCOPED_TRACE("the second order");
    Values xs;
    for (const auto& [value, given] : feeds) {
      if (given.dtype() == f64) xs.push_back(value);
    }
    Value total = loss * 0;
    for (const Value& gradient : gradients(loss, xs)) total = total + sum(sin(gradient));
    expect_gradients(total, feeds);
  }

  Tensor drawn(const Shape& shape) { return random_tensor(random, {f64, shape}); }
  Value whole(std::int64_t number) const { return graph.constant(scalar(number)); }

  /// Applies `step` to `start` that many times, in a `while_loop`.
  Value repeat(const Value& times, const Value& start,
               const std::function<Value(const Value&)>& step) const {
    return while_loop([&](const Values& state) { return less(state[0], times); },
                      [&](const Values& state) { return Values{state[0] + 1, step(state[1])}; },
                      {whole(0), start})[1];
  }

  /// A recurrent layer, whose state starts as `h`.
  Scanned recur(ScanOptions options = {}) const {
    const auto step = [&](const Values& state, const Values& rows) {
      const Value next = tanh(matmul(state[0], w) + rows[0]);
      return Scanned{{next}, {next * rows[0]}};
    };
    return scan(step, {h}, {xs}, options);
  }

  Feeds sequence(std::int64_t steps, std::int64_t batch) {
    return {{xs, drawn({steps, batch, 2})}, {h, drawn({batch, 2})}, {w, drawn({2, 2})}};
  }

  std::mt19937 random{5};
  Graph graph;
  Value flag = graph.input("flag", boolean, {});
  Value count = graph.input("count", i64, {});
  Value v = graph.input("v", f64, {any_dim});
  Value xs = graph.input("xs", f64, {any_dim, any_dim, 2});
  Value h = graph.input("h", f64, {any_dim, 2});
  Value w = graph.input("w", f64, {2, 2});
};

TEST_F(Control, CondRunsOnlyTheChosenBranch) {
  const Value x = graph.input("x", f32, {});
  std::string taken;
  const Values both = cond(
      flag, [&] { return Values{tap(x, [&] { taken += 't'; }) + 1, x}; },
      [&] { return Values{tap(x, [&] { taken += 'f'; }) * 3, graph.constant(scalar(7.F))}; });
  const Value packed = both[0] * 10 + both[1];
  EXPECT_EQ(evaluate(packed, {{flag, scalar(true)}, {x, scalar(2.F)}}).item<float>(), 32);
  EXPECT_EQ(evaluate(packed, {{flag, scalar(false)}, {x, scalar(2.F)}}).item<float>(), 67);
  EXPECT_EQ(taken, "tf");
}

TEST_F(Control, ABranchThatWouldFailDoesNoHarmUntilItIsTaken) {
  const Value table = graph.constant(Tensor::full({f64, {3, 200}}, 1));
  const Value bytes = graph.constant(Tensor::full({u8, {5000}}, 4));
  const auto fine = [&] { return Values{sum(v)}; };
  const std::vector<std::function<Values()>> failing{
      [&] { return Values{sum(v + gather(v, whole(9)))}; },
      [&] { return Values{sum(reshape(v, {3, any_dim}))}; },
      [&] { return Values{cast(whole(1) / whole(0), f64)}; },
      [&] { return Values{sum(cast(bytes / graph.constant(Tensor::full({u8, {}}, 0)), f64))}; },
      [&] { return Values{sum(gather(table, whole(9)))}; }};
  for (const auto& branch : failing) {
    const Value y = cond(flag, branch, fine)[0];
    EXPECT_EQ(run({{flag, scalar(false)}, {v, tensor({1., 2.})}}, y).item<double>(), 3);
    EXPECT_THROW(evaluate(y, {{flag, scalar(true)}, {v, tensor({1., 2.})}}), Error);
  }
}

TEST_F(Control, BranchesMayGiveDifferentLengths) {
  const Value y =
      cond(flag, [&] { return Values{concat({v, v}, 0)}; }, [&] { return Values{-v}; })[0] + 1;
  EXPECT_THAT(as_doubles(run({{flag, scalar(true)}, {v, tensor({1., 2.})}}, y)),
              ElementsAre(2, 3, 2, 3));
  EXPECT_THAT(as_doubles(run({{flag, scalar(false)}, {v, tensor({1., 2.})}}, y)),
              ElementsAre(0, -1));
}

TEST_F(Control, ScanCarriesItsStateAndStacksItsOutputs) {
  const auto step = [](const Values& state, const Values& rows) {
    return Scanned{{state[0] * 10 + rows[0]}, {state[0], rows[0] * rows[1]}};
  };
  const Value zero = graph.constant(scalar(0.));
  const Feeds feeds{{v, tensor({1., 2., 3.})}};
  for (const bool reverse : {false, true}) {
    const Scanned y = scan(step, {zero}, {v, v + 1}, {.reverse = reverse});
    const std::vector<Tensor> got = run(feeds, {y.state[0], y.outputs[0], y.outputs[1]});
    EXPECT_EQ(got[0].item<double>(), reverse ? 321 : 123);
    EXPECT_TRUE(is_same(got[1], reverse ? tensor({32., 3., 0.}) : tensor({0., 1., 12.})));
    EXPECT_TRUE(is_same(got[2], tensor({2., 6., 12.})));
  }
}

TEST_F(Control, AStepMayGiveItsArgumentsAndOuterValuesUnchanged) {
  const Value outer = sum(v);
  const auto step = [&](const Values& state, const Values& rows) {
    return Scanned{{state[1], state[0], rows[0], outer}, {state[2], outer, whole(4), state[0]}};
  };
  const Scanned y = scan(step, {outer * 2, outer * 3, outer * 4, outer * 5}, {v});
  Values all = y.state;
  all.insert(all.end(), y.outputs.begin(), y.outputs.end());
  std::vector<double> flat;
  for (const Tensor& result : run({{v, tensor({3., -4., 2.})}}, all))
    std::ranges::copy(as_doubles(result), std::back_inserter(flat));
  EXPECT_THAT(flat, ElementsAre(3, 2, 2, 1, 4, 3, -4, 1, 1, 1, 4, 4, 4, 2, 3, 2));
}

TEST_F(Control, ScanMatchesItsStepsWrittenOut) {
  const Feeds feeds = sequence(4, 3);
  Value state = h;
  Values outputs;
  for (int step = 0; step < 4; ++step) {
    const Value row = gather(xs, whole(step));
    state = tanh(matmul(state, w) + row);
    outputs.push_back(unsqueeze(state * row, 0));
  }
  const Scanned y = recur();
  const std::vector<Tensor> got = run(feeds, {y.state[0], y.outputs[0], state, concat(outputs, 0)});
  EXPECT_TRUE(is_near(got[0], got[2], {1e-12, 1e-12}));
  EXPECT_TRUE(is_near(got[1], got[3], {1e-12, 1e-12}));
}

TEST_F(Control, ALoopOfNoStepsGivesItsInitialState) {
  const Feeds feeds = sequence(0, 3);
  const Scanned y = recur();
  const Values slopes = gradients(sum(y.state[0]) + sum(y.outputs[0]), {h, w, xs});
  const std::vector<Tensor> got =
      run(feeds, {y.state[0], y.outputs[0], slopes[0], slopes[1], slopes[2]});
  EXPECT_TRUE(is_same(got[0], feeds[1].tensor));
  EXPECT_EQ(got[1].shape(), Shape({0, 3, 2}));
  EXPECT_TRUE(is_same(got[2], Tensor::full({f64, {3, 2}}, 1)));
  EXPECT_TRUE(is_same(got[3], Tensor::full({f64, {2, 2}}, 0)));
  EXPECT_EQ(got[4].shape(), Shape({0, 3, 2}));

  const Value squared = repeat(count, v, [](const Value& x) { return x * x; });
  expect_two_orders(sum(sin(squared)), {{count, scalar(std::int64_t{0})}, {v, drawn({2})}});
}

TEST_F(Control, TheOutputsOfNoStepsHaveTheShapeThatAStepWouldGive) {
  const Value rows = graph.input("rows", f64, {any_dim, any_dim});
  const auto step = [&](const Values& /*state*/, const Values& row) {
    return Scanned{.outputs = {row[0] + v, concat({row[0], v}, 0)}};
  };
  const std::vector<Tensor> got =
      run({{rows, drawn({0, 3})}, {v, drawn({3})}}, scan(step, {}, {rows}).outputs);
  EXPECT_EQ(got[0].shape(), Shape({0, 3}));
  EXPECT_EQ(got[1].shape(), Shape({0, 6}));
}

TEST_F(Control, ALoopWorksOnAnEmptyBatch) {
  const Scanned y = recur();
  const Value slope = gradients(sum(y.outputs[0]), {w})[0];
  const std::vector<Tensor> got = run(sequence(6, 0), {y.outputs[0], slope});
  EXPECT_EQ(got[0].shape(), Shape({6, 0, 2}));
  EXPECT_TRUE(is_same(got[1], Tensor::full({f64, {2, 2}}, 0)));
}

TEST_F(Control, WhileLoopRunsUntilItsConditionFails) {
  const auto collatz = [](const Values& state) {
    const Value half = state[0] / 2;
    const Values next = cond(
        equal(half * 2, state[0]), [&] { return Values{half}; },
        [&] { return Values{state[0] * 3 + 1}; });
    return Values{next[0], state[1] + 1};
  };
  const Value steps = while_loop([](const Values& state) { return greater(state[0], 1); }, collatz,
                                 {count, whole(0)})[1];
  EXPECT_EQ(run({{count, scalar(std::int64_t{27})}}, steps).item<std::int64_t>(), 111);
  EXPECT_EQ(run({{count, scalar(std::int64_t{1})}}, steps).item<std::int64_t>(), 0);
}

TEST_F(Control, TheStateOfAWhileLoopMayGrowButThenHasNoGradient) {
  const Value grown = repeat(count, v, [](const Value& x) {
    return concat({x, sum(slice(x, {{.begin = -2}}), 0, {.keep_dims = true})}, 0);
  });
  const Feeds feeds{{count, scalar(std::int64_t{5})}, {v, tensor({1., 1.})}};
  EXPECT_THAT(as_doubles(run(feeds, grown)), ElementsAre(1, 1, 2, 3, 5, 8, 13));
  const Value slope = gradients(sum(grown), {v})[0];
  EXPECT_FAILS(Errc::shape_mismatch, "the loop has no gradient", evaluate(slope, feeds));
  // A single step gives no two rows of the history that differ.
  EXPECT_FAILS(Errc::shape_mismatch, "the loop has no gradient",
               evaluate(slope, {{count, scalar(std::int64_t{1})}, feeds[1]}));
}

TEST_F(Control, CondHasGradients) {
  const Value shared = sin(h);
  const Values y = cond(
      flag, [&] { return Values{matmul(shared, w) * h, shared}; },
      [&] { return Values{exp(shared), concat({h, h}, 0)}; });
  for (const bool chosen : {true, false}) {
    expect_two_orders(sum(sin(y[0])) + sum(square(y[1])),
                      {{flag, scalar(chosen)}, {h, drawn({2, 2})}, {w, drawn({2, 2})}});
  }
}

TEST_F(Control, ScanHasGradientsInBothDirections) {
  for (const bool reverse : {false, true}) {
    const Scanned y = recur({.reverse = reverse});
    expect_two_orders(sum(sin(y.state[0])) + sum(cos(cumsum(y.outputs[0], 0))), sequence(3, 2));
    expect_gradients(sum(y.state[0]), sequence(2, 1));
    expect_gradients(sum(y.outputs[0]), sequence(1, 2));
  }
}

TEST_F(Control, AValueThatAScanUsesInEveryRoleGetsAllItsGradients) {
  const auto step = [&](const Values& state, const Values& rows) {
    return Scanned{
        {state[1] + 1, sin(state[0] * rows[0]) * v, state[2] + 1, v},
        {rows[0] * rows[1] * cast(state[2], f64), state[3], stop_gradient(state[0] * 0)}};
  };
  const Scanned y = scan(step, {v, v, whole(1), v * 2}, {v, v});
  expect_two_orders(sum(y.state[0] * y.state[1] * y.state[3]) + sum(y.outputs[0]) +
                        sum(sin(y.outputs[1])) + sum(y.outputs[2]),
                    {{v, drawn({3})}});
}

TEST_F(Control, WhileLoopHasGradients) {
  const Value y = repeat(count, h, [&](const Value& x) { return tanh(matmul(x, w)) + h; });
  // Six steps outgrow the room that a loop first takes for its history.
  expect_two_orders(sum(sin(y)),
                    {{count, scalar(std::int64_t{6})}, {h, drawn({3, 2})}, {w, drawn({2, 2})}});
}

TEST_F(Control, NestedOpsHaveGradients) {
  const auto inner = [&](const Values& state, const Values& rows) {
    const Values next = cond(
        greater(sum(rows[0]), 0), [&] { return Values{sin(state[0] + matmul(rows[0], w))}; },
        [&] {
          return Values{repeat(count, state[0], [&](const Value& x) { return cos(x * h); })};
        });
    return Scanned{next, {sum(next[0] * rows[0])}};
  };
  const auto outer = [&](const Values& state, const Values& rows) {
    return scan(inner, state, rows, {.reverse = true});
  };
  const Scanned y = scan(outer, {h}, {xs});
  const Feeds feeds{{xs, tensor({.3, .4, -.5, .2, -.6, -.1, .9, -.2}, {2, 2, 2})},
                    {h, drawn({1, 2})},
                    {w, drawn({2, 2})},
                    {count, scalar(std::int64_t{2})}};
  const Value loss = sum(y.state[0]) + sum(sin(y.outputs[0]));
  expect_gradients(loss, feeds);
  expect_gradients(sum(sin(gradients(loss, {w})[0])), {feeds[2], feeds[0], feeds[1], feeds[3]});
}

TEST_F(Control, AStepMayTakeAGradient) {
  // Newton's method for the square roots of `v`.
  const Value root = repeat(whole(8), v, [&](const Value& x) {
    const Value error = square(x) - v;
    return x - error / gradients(sum(error), {x})[0];
  });
  const Feeds feeds{{v, tensor({4., 9.})}};
  EXPECT_TRUE(is_near(run(feeds, root), tensor({2., 3.})));
  EXPECT_TRUE(is_near(run(feeds, gradients(sum(root), {v})[0]), tensor({1. / 4, 1. / 6})));
}

TEST_F(Control, AStepMayCreateVariablesWhichGetGradients) {
  const Value rows = graph.input("rows", f32, {any_dim, 1, 2});
  std::optional<nn::Dense> dense;
  const auto step = [&](const Values& state, const Values& row) {
    dense.emplace(graph.scope("dense"), 2, 2);
    return Scanned{{tanh((*dense)(state[0] + row[0]))}};
  };
  Value state = graph.constant(Tensor::full({f32, {1, 2}}, 0.5));
  const Value looped = sum(scan(step, {state}, {rows}).state[0]);
  for (int i = 0; i < 3; ++i) state = tanh((*dense)(state + gather(rows, whole(i))));

  const Feeds feeds{{rows, random_tensor(random, {f32, {3, 1, 2}})}};
  const Values got = gradients(looped, graph.trainable_variables());
  const Values wanted = gradients(sum(state), graph.trainable_variables());
  ASSERT_EQ(got.size(), 2);
  for (std::size_t i = 0; i < got.size(); ++i)
    EXPECT_TRUE(is_near(evaluate(got[i], feeds), evaluate(wanted[i], feeds)));
}

TEST_F(Control, AValueThatAStepCapturesCanBeFed) {
  const Value scale = sum(w);
  const Value y = repeat(whole(2), v, [&](const Value& x) { return x * scale; });
  EXPECT_TRUE(is_same(run({{v, tensor({1., 2.})}, {scale, scalar(3.)}}, y), tensor({9., 18.})));
}

TEST_F(Control, MistakesInAGraphAreNamed) {
  const auto gives = [](const Values& values) { return [values] { return values; }; };
  EXPECT_FAILS(Errc::type_mismatch, "the condition is i64[]", cond(count, gives({v}), gives({v})));
  EXPECT_FAILS(Errc::shape_mismatch, "not one boolean", cond(less(w, 0), gives({v}), gives({v})));
  EXPECT_FAILS(Errc::invalid_argument, "one branch gives 1 values, and the other 2",
               cond(flag, gives({v}), gives({v, v})));
  EXPECT_FAILS(Errc::shape_mismatch, "f64[?] in one branch, and f64[2, 2] in the other",
               cond(flag, gives({v}), gives({w})));
  EXPECT_FAILS(Errc::invalid_argument, "another graph",
               cond(flag, gives({v}), gives({Graph().input("v", f64, {2})})));
  EXPECT_FAILS(Errc::invalid_argument, "null", cond(flag, gives({v}), gives({Value()})));

  const auto steps_to = [](const Values& state) {
    return [state](const Values& /*state*/, const Values& /*rows*/) { return Scanned{state}; };
  };
  EXPECT_FAILS(Errc::invalid_argument, "at least one sequence", scan(steps_to({w}), {w}, {}));
  EXPECT_FAILS(Errc::shape_mismatch, "cannot be a scalar", scan(steps_to({w}), {w}, {count}));
  EXPECT_FAILS(Errc::shape_mismatch, "2 and 4 rows",
               scan(steps_to({}), {}, {w, concat({w, w}, 0)}));
  EXPECT_FAILS(Errc::invalid_argument, "its state has 1 values, but a step gives 0",
               scan(steps_to({}), {w}, {v}));
  EXPECT_FAILS(Errc::type_mismatch, "control_test.cpp", scan(steps_to({count}), {w}, {v}));

  EXPECT_FAILS(Errc::shape_mismatch,
               "value 1 of its state is f64[2, 2], but a step gives f64[4, 2]",
               repeat(count, w, [](const Value& x) { return concat({x, x}, 0); }));
  EXPECT_FAILS(Errc::type_mismatch, "not one boolean",
               while_loop([](const Values& state) { return state[0]; }, std::identity(), {count}));
}

TEST_F(Control, MistakesInARunAreNamed) {
  const Feeds feeds{{v, drawn({3})}, {h, drawn({2, 2})}, {count, scalar(std::int64_t{2})}};
  const auto doubles = [](const Values& state, const Values& rows) {
    return Scanned{{concat({state[0], state[0]}, 0)}, {rows[0]}};
  };
  EXPECT_FAILS(Errc::shape_mismatch, "3 and 2 rows",
               evaluate(scan(doubles, {v}, {v, h}).outputs[0], feeds));
  EXPECT_FAILS(Errc::shape_mismatch, "value 0 of its state is f64[3], but a step gives f64[6]",
               evaluate(scan(doubles, {v}, {v}).state[0], feeds));
  const auto same = [&] { return Values{v}; };
  EXPECT_FAILS(Errc::shape_mismatch, "the condition is bool[3]",
               evaluate(cond(less(v, 0), same, same)[0], feeds));
  EXPECT_FAILS(Errc::shape_mismatch, "add",
               evaluate(repeat(count, v, [&](const Value& x) { return x + sum(h, 1); }), feeds));

  Value leaked;
  repeat(count, v, [&](const Value& x) { return leaked = x * 2; });
  EXPECT_FAILS(Errc::invalid_argument, "outside that step", evaluate(leaked, feeds));
}

}  // namespace
}  // namespace troupe::test
