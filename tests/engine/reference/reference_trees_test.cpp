#include <cmath>

#include <troupe/troupe.hpp>

#include "engine/ops/tree_ensemble.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

using detail::TreeEnsemble;

bool passes_test(const TreeEnsemble& trees, const TreeEnsemble::Node& node, double x) {
  using enum TreeEnsemble::Test;
  if (std::isnan(x) && node.missing_is_true) return true;
  switch (node.test) {
    case at_most: return x <= node.threshold;
    case below: return x < node.threshold;
    case at_least: return x >= node.threshold;
    case above: return x > node.threshold;
    case equal: return x == node.threshold;
    case unequal: return x != node.threshold;
    default:
      return std::count(trees.members.begin() + node.members.begin,
                        trees.members.begin() + node.members.end, x) > 0;
  }
}

/// The sums of a plain walk, for trees in which node `i` has the votes `2 * i` and `2 * i + 1`.
Tensor walked_sums(const TreeEnsemble& trees, const Tensor& x) {
  const std::int64_t rows = x.shape()[0];
  std::vector<float> sums(rows * trees.targets);
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::span features = x.values<float>().subspan(row * x.shape()[1]);
    for (std::int64_t at : trees.roots) {
      while (trees.nodes[at].test != TreeEnsemble::Test::leaf) {
        const TreeEnsemble::Node& node = trees.nodes[at];
        at = passes_test(trees, node, features[node.feature]) ? node.if_true : node.if_false;
      }
      for (const TreeEnsemble::Vote& vote : std::span(trees.votes).subspan(2 * at, 2))
        sums[(row * trees.targets) + vote.target] += static_cast<float>(vote.weight);
    }
  }
  return tensor(sums, {rows, trees.targets});
}

TEST(TreeEnsemble, GivesTheBitsOfAPlainWalkOnAnyNumberOfThreads) {
  std::mt19937 random(7);
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(random() % limit);
  };
  const auto number = [&] {
    return std::array{-INFINITY, -2.F, -1.F, -0.F, 0.F, 1.F, std::nextafter(1.F, 2.F),
                      INFINITY,  NAN}[below(9)];
  };
  for (const std::int64_t count : {1, 13, 700}) {
    // Each branch leads to earlier nodes, so trees share nodes, and vary in depth.
    TreeEnsemble trees{.targets = 3};
    for (int i = 0; i < 20; ++i) trees.members.push_back(number());
    for (std::int64_t i = 0; i < 200; ++i) {
      TreeEnsemble::Node& node = trees.nodes.emplace_back();
      if (i > 0 && below(5) > 0) {
        const std::int64_t first = below(15);
        node = {static_cast<TreeEnsemble::Test>(below(7)),
                below(2) == 0,
                below(5),
                number(),
                below(i),
                below(i),
                {first, first + below(6)}};
      }
      for (int j = 0; j < 2; ++j) trees.votes.push_back({i, below(3), std::sin(below(1000))});
    }
    for (std::int64_t i = 0; i < count; ++i) trees.roots.push_back(below(200));

    const Graph graph;
    const Value x = graph.input("x", f32, {any_dim, 5});
    const Value y = detail::tree_ensemble(x, trees);
    for (const int threads : {1, 3}) {
      const Runtime runtime({.threads = threads});
      const Session session(runtime, graph);
      for (const std::int64_t rows : {0, 1, 8, 301}) {
        const Tensor given = Tensor::generate<float>(
            {rows, 5}, [&](std::span<float> out) { std::ranges::generate(out, number); });
        EXPECT_TRUE(is_same(session.run({{x, given}}, y), walked_sums(trees, given)))
            << count << " trees, " << rows << " rows";
      }
    }
  }
}

TEST(TreeEnsemble, TakesATreeOfAnyDepthButNoCycle) {
  constexpr std::int64_t depth = 100'000;
  TreeEnsemble trees{.roots = {0}, .votes = {{depth, 0, 1}, {depth + 1, 0, 2}}};
  for (std::int64_t i = 0; i < depth; ++i)
    trees.nodes.push_back(
        {TreeEnsemble::Test::above, false, 0, static_cast<double>(i), i + 1, depth + 1});
  trees.nodes.resize(depth + 2);
  const Value x = Graph().constant(tensor({1e6, 5e4}, {2, 1}));
  EXPECT_TRUE(is_same(evaluate(detail::tree_ensemble(x, trees)), tensor({1.0, 2.0}, {2, 1})));
  trees.nodes[depth - 1].if_false = 7;
  EXPECT_FAILS(Errc::bad_format, "cycle", detail::tree_ensemble(x, trees));
}

}  // namespace
}  // namespace troupe::test
