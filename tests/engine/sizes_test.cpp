// Ops whose sizes are operands, against the same ops with fixed sizes.
#include <gtest/gtest.h>

#include <numeric>

#include <troupe/autodiff.hpp>

#include "engine/graph/node.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/selection.hpp"
#include "engine/plan/interpreter.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

using detail::Size;
using detail::Sizes;

class SizedOps : public testing::Test {
 protected:
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  }

  /// An input whose axes are all open.
  Value fed(const Tensor& contents) {
    const Shape open(detail::Dims(contents.shape().rank(), any_dim));
    feeds.push_back({graph.input(std::to_string(feeds.size()), contents.dtype(), open), contents});
    return feeds.back().value;
  }
  Size fed_size(std::int64_t number) { return Size(fed(scalar(number))); }

  /// Computes `value` with its kernels divided as for many threads.
  Tensor in_pieces(const Value& value) const {
    detail::VariableTable variables;
    return detail::interpret(feeds, {value}, variables, {.threads_per_op = 7}).at(0);
  }

  /// Compares the two ways to build an op, in its result and its first two derivatives.
  void expect_same(const Tensor& x, const std::function<Value(const Value&)>& sized,
                   const std::function<Value(const Value&)>& fixed) {
    const auto derivatives = [](const Value& operand, const Value& y) {
      const Value first = gradients(sum(sin(y)), std::vector{operand}).at(0);
      return std::array{y, first, gradients(sum(square(first)), std::vector{operand}).at(0)};
    };
    const Value open = fed(x);
    const Value closed = graph.constant(x);
    const std::array got = derivatives(open, sized(open));
    const std::array wanted = derivatives(closed, fixed(closed));
    for (std::size_t i = 0; i < got.size(); ++i)
      EXPECT_TRUE(is_near(evaluate(got.at(i), feeds), evaluate(wanted.at(i)))) << i;
    feeds.clear();
    graph = Graph();
  }

  Tensor random_matrix() { return random_tensor(random, {f32, {between(0, 5), between(1, 5)}}); }

  std::mt19937 random{3};
  Graph graph;
  Feeds feeds;
};

TEST_F(SizedOps, ArithmeticStaysANumberWhereTheGraphCanTell) {
  const Size rows = detail::size_along(fed(random_matrix()), 0);
  EXPECT_FALSE(rows.is_number());
  EXPECT_EQ((rows + 3) - rows, 3);
  EXPECT_EQ((rows * 6) % 3, 0);
  EXPECT_EQ(lesser(rows + 2, rows), rows);
  EXPECT_EQ(is_less(rows, 0), 0);
  EXPECT_FAILS(Errc::invalid_argument, "64 bits", Size(Slice().end) + 1);
}

TEST_F(SizedOps, SlicesMatchThoseWithFixedBounds) {
  for (int trial = 0; trial < 40; ++trial) {
    const Slice bounds{static_cast<int>(between(0, 1)), between(-6, 6), between(-6, 6),
                       between(1, 3) * (trial % 2 == 0 ? 1 : -1)};
    expect_same(
        random_matrix(),
        [&](const Value& x) {
          return detail::slice_by(x, {{bounds.axis, fed_size(bounds.begin), fed_size(bounds.end),
                                       fed_size(bounds.step)}});
        },
        [&](const Value& x) { return slice(x, {bounds}); });
  }
}

TEST_F(SizedOps, PaddingBroadcastsAndConcatenationsMatchThoseOfFixedShapes) {
  for (int trial = 0; trial < 10; ++trial) {
    const std::int64_t before = between(0, 2);
    const std::int64_t after = between(0, 2);
    const Tensor matrix = random_matrix();
    expect_same(
        matrix,
        [&](const Value& x) {
          return detail::pad_by(x, {fed_size(before), 1}, {0, fed_size(after)}, 2);
        },
        [&](const Value& x) { return pad(x, {before, 1}, {0, after}, 2); });
    expect_same(
        matrix,
        [&](const Value& x) { return detail::expand_to(x, {fed_size(before), fed_size(1), 1}); },
        [&](const Value& x) { return broadcast_to(x, detail::with_rows(before, x.shape())); });
    const auto joined = [&](const Value& x) {
      return concat({x, slice(exp(x), {{0, before}}), -x}, 0);
    };
    expect_same(matrix, joined, joined);
  }
}

TEST_F(SizedOps, AProductByScatteringHasAGradientAtZeros) {
  const Value factors = fed(tensor({2.F, 3.F, 0.F, 5.F, 0.F, 0.F}));
  const Value start = fed(tensor({7.F, 1.F, 1.F}));
  const Value products = detail::scatter(start, fed(tensor<std::int64_t>({0, 0, 1, 1, 2, 2})),
                                         factors, {.merge = kernels::Binary::mul});
  const std::vector<Value> found = gradients(sum(products), std::vector{factors, start});
  EXPECT_TRUE(is_same(evaluate(found[0], feeds), tensor({21.F, 14.F, 5.F, 0.F, 0.F, 0.F})));
  EXPECT_TRUE(is_same(evaluate(found[1], feeds), tensor({6.F, 0.F, 0.F})));
}

TEST_F(SizedOps, RefuseBadSizesInTheRun) {
  const Value x = fed(tensor({1.F, 2.F}));
  const auto run = [&](const Value& y) { return evaluate(y, feeds); };
  EXPECT_FAILS(Errc::invalid_argument, "step", run(detail::slice_by(x, {{.step = fed_size(0)}})));
  EXPECT_FAILS(Errc::invalid_argument, "negative", run(detail::pad_by(x, {fed_size(-1)}, {0})));
  EXPECT_FAILS(Errc::shape_mismatch, "negative", run(detail::expand_to(x, {fed_size(-1)})));
  EXPECT_FAILS(Errc::shape_mismatch, "broadcast", run(detail::expand_to(x, {fed_size(3)})));
  EXPECT_FAILS(Errc::shape_mismatch, "no 3 elements",
               run(detail::top_positions(x, 0, fed_size(3), true)));
}

TEST_F(SizedOps, ACheckFailsOnlyTheRunsThatBreakIt) {
  const Value x = fed(tensor({1.F, 2.F}));
  const Size length = detail::size_along(x, 0);
  EXPECT_TRUE(is_same(evaluate(detail::require_that(x, is_equal(length, 2), "two"), feeds),
                      tensor({1.F, 2.F})));
  EXPECT_FAILS(Errc::shape_mismatch, "three",
               evaluate(detail::require_that(x, is_equal(length, 3), "three"), feeds));
  // A plan must not drop the check of a size that it knows.
  EXPECT_FAILS(Errc::shape_mismatch, "four",
               evaluate(require_that(Size(9), is_equal(length, 4), "four").value(x), feeds));
}

TEST_F(SizedOps, ConcatenationAndPaddingGiveTheSameInPiecesThatEndInsideARow) {
  const Tensor whole = random_tensor(random, {f32, {3, 1001, 67}});
  const Value x = fed(whole);
  const auto part = [&](std::int64_t begin, std::int64_t end) {
    return slice(x, {{1, begin, end}});
  };
  EXPECT_TRUE(is_same(
      in_pieces(concat({part(0, 700), part(5, 5), part(700, 1000), part(1000, 1001)}, 1)), whole));
  const Value padded = pad(x, {1, 2, 0}, {0, 3, 1}, 9);
  EXPECT_TRUE(is_same(in_pieces(padded), evaluate(padded, feeds)));
  const Value spread = gradients(sum(square(slice(x, {{1, 3, -1, 2}}))), std::vector{x}).at(0);
  EXPECT_TRUE(is_same(in_pieces(spread), evaluate(spread, feeds)));
}

TEST_F(SizedOps, TruePositionsAreFoundInEveryBlock) {
  for (const std::int64_t length : {0, 1, 4096, 60'001}) {
    const Tensor x = random_tensor(random, {f32, {length}});
    detail::Dims wanted;
    for (std::int64_t i = 0; i < length; ++i) {
      if (x.values<float>()[i] > 0.5) wanted.push_back(i);
    }
    EXPECT_TRUE(is_same(in_pieces(detail::true_positions(greater(fed(x), 0.5))),
                        tensor(wanted, {std::ssize(wanted)})));
  }
}

// The boxes are unit squares in a row, and two boxes in the same place suppress one another.
TEST_F(SizedOps, SuppressionChoosesTheBestBoxOfEachPlaceInOrder) {
  constexpr std::int64_t count = 1500;
  constexpr std::int64_t places = 200;
  std::vector<float> corners;
  for (std::int64_t box = 0; box < count; ++box) {
    const auto left = static_cast<float>(box % places);
    corners.insert(corners.end(), {0, left, 1, left + 1});
  }
  const Tensor scores = random_tensor(random, {f32, {1, 2, count}});
  detail::Dims wanted;
  for (std::int64_t kind = 0; kind < 2; ++kind) {
    const std::span own = scores.values<float>().subspan(kind * count, count);
    detail::Dims order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](std::int64_t box) { return own[box]; });
    std::set<std::int64_t> taken;
    for (const std::int64_t box : order) {
      if (own[box] > -0.5 && taken.insert(box % places).second)
        wanted.insert(wanted.end(), {0, kind, box});
    }
  }
  const Value chosen = detail::non_max_suppression(fed(tensor(corners, {1, count, 4})), fed(scores),
                                                   {.most = fed_size(Slice().end),
                                                    .most_overlap = fed(scalar(0.5F)),
                                                    .least_score = fed(scalar(-0.5F))});
  EXPECT_TRUE(is_same(in_pieces(chosen), tensor(wanted, {std::ssize(wanted) / 3, 3})));
}

}  // namespace
}  // namespace troupe::test
