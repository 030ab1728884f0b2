#include <gtest/gtest.h>

#include "engine/plan/compiler.hpp"
#include "engine/plan/interpreter.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/random_op.hpp"

namespace troupe::test {
namespace {

constexpr unsigned random_ops = 150 * RandomOp::kinds;

bool is_refusal(const std::exception_ptr& error) {
  return is_error(error, Errc::shape_mismatch) || is_error(error, Errc::invalid_argument);
}

TEST(ShapeRules, GiveWhatTheHeadersSayOrRefuseWhereTheGraphIsBuilt) {
  std::array<unsigned, RandomOp::kinds> refused{};
  for (unsigned seed = 0; seed < random_ops; ++seed) {
    RandomOp op(seed);
    Feeds feeds;
    Value result;
    const std::exception_ptr error = thrown_by([&] { result = op.build(Graph(), false, feeds); });
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + op.text);
    if (!op.wanted) {
      EXPECT_TRUE(is_refusal(error));
      ++refused.at(seed % RandomOp::kinds);
    } else if (error) {
      ADD_FAILURE() << is_error(error, Errc::failed).message();
    } else {
      EXPECT_EQ(to_string(result.shape()), to_string(Shape(*op.wanted)));
      EXPECT_EQ(to_string(evaluate(result, feeds).type()), to_string(result.type()));
    }
  }
  // Each kind is tried on both sides of its rule.
  EXPECT_GT(std::ranges::min(refused), 5);
  EXPECT_LT(std::ranges::max(refused), 100);
}

TEST(ShapeRules, WithOpenDimensionsPromiseNothingFalseAndChangeNoResult) {
  for (unsigned seed = 0; seed < random_ops; ++seed) {
    RandomOp op(seed);
    Feeds feeds;
    Value result;
    Tensor got;
    const std::exception_ptr error =
        thrown_by([&] { got = evaluate(result = op.build(Graph(), true, feeds), feeds); });
    SCOPED_TRACE("seed " + std::to_string(seed) + ": " + op.text);
    if (!op.wanted) {
      EXPECT_TRUE(is_refusal(error));
    } else if (error) {
      ADD_FAILURE() << is_error(error, Errc::failed).message();
    } else {
      EXPECT_TRUE(result.shape().is_compatible(Shape(*op.wanted))) << to_string(result.shape());
      Feeds closed;
      EXPECT_TRUE(is_same(got, evaluate(op.build(Graph(), false, closed), closed)));
    }
  }
}

/// Each test makes graphs that invite one pass, among them near misses that it must leave alone.
class Passes : public testing::Test {
 protected:
  using Values = std::vector<Value>;

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random); }
  Value any_of(const Values& values) { return values[random() % values.size()]; }
  Value fixed(const Shape& shape) { return graph.constant(random_tensor(random, {f32, shape})); }

  Value fed(const Shape& shape) {
    const Value input = graph.input(std::to_string(feeds.size()), f32, shape);
    feeds.push_back({input, random_tensor(random, input.type())});
    return input;
  }

  /// An op that keeps a square shape. There are few, and some differ only in a setting, in a
  /// constant or in the order of their operands.
  Value square_op(const Value& a, const Value& b) {
    const int axis = between(0, 1);
    const std::int64_t side = a.shape()[0];
    switch (between(0, 7)) {
      case 0: return a - b;
      case 1: return softmax(a, axis);
      case 2: return cumsum(a, axis) / side;
      case 3: return a * (axis == 0 ? 0.0 : -0.0);
      case 4: return a + reshape(mean(b, 0), axis == 0 ? Shape{side, 1} : Shape{1, side});
      case 5: return slice(pad(a, {1, 0}, {0, 0}, axis), {{0, 0, side}});
      case 6: return transpose(a, {1, 0});
      default: return cast(cast(a * 4, axis == 0 ? i32 : f64), f32) / 4;
    }
  }

  /// Adds ops, each on any of the `values` before it.
  Values grown(Values values, int ops) {
    for (; ops > 0; --ops) {
      const Value a = any_of(values);
      values.push_back(square_op(a, any_of(values)));
    }
    return values;
  }

  /// What a run of a plan with one block did.
  struct Outcome {
    std::vector<Tensor> results;
    std::size_t steps = 0;
    std::size_t ops = 0;  ///< A group has several, and fused ops do not count.
    std::int64_t arena_bytes = 0;
    const void* first_constant = nullptr;
  };

  Outcome outcome_of(const Values& fetches, const detail::PlanOptions& options) const {
    std::vector<const detail::Node*> inputs;
    std::vector<Tensor> tensors;
    for (const auto& [input, tensor] : feeds) {
      inputs.push_back(&detail::node_of(input));
      tensors.push_back(tensor);
    }
    std::vector<const detail::Node*> outputs;
    for (const Value& fetch : fetches) outputs.push_back(&detail::node_of(fetch));
    Outcome outcome;
    const auto measure = [&](const detail::BoundBlock& block) {
      outcome.ops = outcome.steps = block.steps.size();
      for (const detail::Step& step : block.steps) outcome.ops += step.followers.size();
      outcome.arena_bytes = block.arena_bytes;
      if (!block.constants.empty()) outcome.first_constant = block.constants[0].data;
    };
    detail::VariableTable variables;
    outcome.results =
        detail::interpret(detail::compile({inputs, outputs}, options), tensors, variables, measure);
    return outcome;
  }

  /// `took_effect(optimized, plain)` must hold for most seeds, or the comparison shows nothing.
  void expect_no_bit_changes(
      unsigned seeds, const std::function<Values()>& make,
      const std::function<bool(const Outcome&, const Outcome&)>& took_effect) {
    const std::vector<kernels::Isa> isas = supported_isas();
    unsigned effects = 0;
    for (unsigned seed = 0; seed < seeds; ++seed) {
      random.seed(seed);
      graph = Graph();
      feeds.clear();
      const Values fetches = make();
      const kernels::Isa isa = isas[seed % isas.size()];
      const detail::PlanOptions plain{.isa = isa, .optimize = false};
      const detail::PlanOptions optimized{.isa = isa, .threads_per_op = between(1, 3)};
      const Outcome wanted = outcome_of(fetches, plain);
      const Outcome got = outcome_of(fetches, optimized);
      for (std::size_t i = 0; i < got.results.size(); ++i)
        EXPECT_TRUE(is_same(got.results[i], wanted.results[i]))
            << "seed " << seed << ", fetch " << i;
      if (took_effect(got, wanted)) ++effects;
    }
    EXPECT_GT(effects, seeds / 2);
  }

  static bool has_fewer_ops(const Outcome& optimized, const Outcome& plain) {
    return optimized.ops < plain.ops;
  }

  std::mt19937 random;
  Graph graph;
  Feeds feeds;
};

TEST_F(Passes, FoldingChangesNoBit) {
  const auto make = [&] {
    // Results of over 64 KiB are folded only once they prove to be needed.
    const int side = between(0, 7) == 0 ? 130 : between(2, 9);
    const Values constants = grown({fixed({side, side}), fixed({side, side})}, between(2, 8));
    return Values{fed({side, side}) * constants.back(), any_of(constants)};
  };
  expect_no_bit_changes(
      100, make, [](const Outcome& optimized, const Outcome&) { return optimized.steps == 1; });
}

TEST_F(Passes, MergingChangesNoBit) {
  const auto make = [&] {
    const int side = between(2, 9);
    const Values inputs{fed({side, side}), fed({side, side})};
    Values all;
    for (int chain = 0; chain < 12; ++chain) all.push_back(grown(inputs, 2).back());
    return all;
  };
  expect_no_bit_changes(100, make, has_fewer_ops);
}

TEST_F(Passes, PackingChangesNoBit) {
  const std::byte* given = nullptr;
  const auto make = [&] {
    const int depth = between(1, 15);  // Too few channels for Winograd's method.
    const int width = between(8, 70);
    const int form = between(0, 3);
    const std::array<Shape, 4> shapes{
        {{depth, width}, {width, depth}, {width, depth}, {between(1, 3), 3, depth, width}}};
    const Tensor elements = random_tensor(random, {f32, shapes.at(form)});
    given = elements.bytes().data();
    const Value weights = graph.constant(elements);
    const Value x = fed({between(1, 2), between(3, 6), between(3, 6), depth});
    if (form == 3) return Values{conv2d(x, weights, {.stride = {between(1, 2), 1}})};
    if (form == 2) return Values{matmul(x, transpose(weights, {1, 0}))};
    return Values{matmul(x, weights, {.transpose_b = form == 1})};
  };
  expect_no_bit_changes(100, make, [&](const Outcome& optimized, const Outcome&) {
    return optimized.first_constant != given;
  });
}

TEST_F(Passes, FusingChangesNoBit) {
  const auto make = [&] {
    // In a square, a bias of the rows has as many elements as one of the columns.
    const int rows = between(1, 20);
    const int width = between(0, 1) == 0 ? rows : between(1, 40);
    const int depth = between(1, 15);
    const Value x = fed({1, 1, rows, depth});
    Values chain{between(0, 1) == 0 ? matmul(x, fed({depth, width}))
                                    : conv2d(x, fed({1, 3, depth, width}), {.padding = {0, 1}})};
    const std::array<Shape, 6> shapes{
        {{width}, {1, width}, {width}, {rows, width}, {rows, 1}, Shape()}};
    for (int stages = between(1, 9); stages > 0; --stages) {
      const Value y = chain.back();
      const Value other = fed(shapes.at(between(0, 5)));
      const Values next{y + other, other + y, y * other, other * y, y - other,
                        other - y, relu(y),   relu(y),   tanh(y),   y + y};
      chain.push_back(any_of(next));
    }
    return between(0, 3) == 0 ? Values{chain.back(), any_of(chain)} : Values{chain.back()};
  };
  expect_no_bit_changes(300, make, has_fewer_ops);
}

TEST_F(Passes, GroupingChangesNoBit) {
  const auto make = [&] {
    const int side = between(91, 120);  // Over 32 KiB.
    const Values values = grown({tanh(fed({side, side}))}, between(4, 12));
    return Values{sin(values.back()) + any_of(values), any_of(values)};
  };
  expect_no_bit_changes(40, make, [](const Outcome& optimized, const Outcome&) {
    return optimized.steps < optimized.ops;
  });
}

TEST_F(Passes, ReusingBuffersChangesNoBit) {
  const auto make = [&] {
    // Each op takes the one before, so none is merged, and any earlier one, so lifetimes differ.
    const int side = between(2, 30);
    Values values{fed({side, side})};
    for (int ops = between(6, 30); ops > 0; --ops)
      values.push_back(square_op(values.back(), any_of(values)));
    return Values{values.back(), any_of(values)};
  };
  expect_no_bit_changes(100, make, [](const Outcome& optimized, const Outcome& plain) {
    return 2 * optimized.arena_bytes < plain.arena_bytes;
  });
}

}  // namespace
}  // namespace troupe::test
