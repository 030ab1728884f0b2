// What a graph claims of its values in symbols, against what runs of it give.
#include <gtest/gtest.h>

#include <map>

#include "engine/graph/node.hpp"
#include "engine/ops/size.hpp"
#include "engine/ops/sizes.hpp"
#include "engine/plan/interpreter.hpp"
#include "tests/support/random_graph.hpp"

namespace troupe::test {
namespace {

using detail::Size;

/// Computes an expression, as `to_string` prints it, for the shapes of some feeds.
class PrintedExpression {
 public:
  PrintedExpression(std::string_view text, const Feeds& feeds) : rest_(text), feeds_(feeds) {}

  std::int64_t sum() {
    std::int64_t total = 0;
    for (bool has_term = true; has_term; has_term = skip(" + ")) {
      std::int64_t product = factor();
      while (skip("*")) product *= factor();
      total += product;
    }
    return total;
  }

 private:
  bool skip(std::string_view word) {
    const bool is_next = rest_.starts_with(word);
    if (is_next) rest_.remove_prefix(word.size());
    return is_next;
  }

  template <class Combine>
  std::int64_t arguments(Combine combine) {
    std::int64_t result = sum();
    while (skip(", ")) result = combine(result, sum());
    skip(")");
    return result;
  }

  std::int64_t factor() {
    if (skip("min(")) return arguments([](auto a, auto b) { return std::min(a, b); });
    if (skip("max(")) return arguments([](auto a, auto b) { return std::max(a, b); });
    if (skip("quotient(")) return arguments(std::divides());
    if (skip("broadcast(")) return arguments([](auto a, auto b) { return a == 1 ? b : a; });
    for (const auto& [input, fed] : feeds_) {
      for (int axis = 0; axis < input.rank(); ++axis) {
        if (skip(input.name() + "[" + std::to_string(axis) + "]")) return fed.shape()[axis];
      }
    }
    std::size_t digits = 0;
    const std::int64_t number = std::stoll(std::string(rest_), &digits);
    rest_.remove_prefix(digits);
    return number;
  }

  std::string_view rest_;
  const Feeds& feeds_;
};

class SymbolicClaims : public testing::Test {
 protected:
  /// Runs `roots` and every value that they come from, without optimising, since an optimised plan
  /// would itself take its results from the symbols.
  void check(const std::vector<Value>& roots, const Feeds& feeds) {
    std::vector<const detail::Node*> nodes;
    nodes.reserve(roots.size());
    for (const Value& root : roots) nodes.push_back(&detail::node_of(root));
    std::vector<Value> values;
    for (const detail::Node* node : detail::ancestry(nodes)) {
      if (node->kind == detail::Node::Kind::op && node->type != TensorType{u8, {0}})
        values.push_back(detail::handle_of(*node));
    }
    detail::VariableTable variables;
    const std::vector<Tensor> results =
        detail::interpret(feeds, values, variables, {.optimize = false});
    std::map<std::pair<std::int64_t, const void*>, std::int64_t> seen;
    const auto expect = [&](const detail::Dim& claimed, std::int64_t real) {
      if (claimed.is_unknown()) return;
      const std::string text = to_string(claimed);
      EXPECT_EQ(seen.try_emplace(claimed.identity(), real).first->second, real) << text;
      EXPECT_TRUE(real >= 0 || !claimed.is_never_negative()) << text;
      if (text.find('?') != std::string::npos) return;
      EXPECT_EQ(PrintedExpression(text, feeds).sum(), real) << text;
      expressions += claimed.is_number() ? 0 : 1;
    };
    for (std::size_t i = 0; i < values.size(); ++i) {
      SCOPED_TRACE(values[i].name());
      const detail::Symbolic claimed = detail::symbolic_of(values[i]);
      for (int axis = 0; axis < claimed.rank(); ++axis)
        expect(claimed.shape[axis], results[i].shape()[axis]);
      if (!claimed.elements) continue;
      for (std::size_t at = 0; const double real : as_doubles(results[i])) {
        // A bound that means "to the end" is too large for a double.
        if (std::abs(real) < 0x1p53)
          expect(claimed.elements->at(at), static_cast<std::int64_t>(real));
        ++at;
      }
    }
  }

  int expressions = 0;
};

/// A random graph of ops that change the shapes of matrices, by sizes that come from shapes.
class RandomShapes {
 public:
  explicit RandomShapes(unsigned seed) : random_(seed) {
    for (const char* name : {"x", "y"}) {
      values.push_back(graph_.input(name, f32, {any_dim, any_dim}));
      feeds.push_back({values.back(), random_tensor(random_, {f32, {pick(6), pick(6)}})});
    }
    while (values.size() < 9) values.push_back(random_op());
  }

  std::vector<Value> values;
  Feeds feeds;

 private:
  int pick(int count) { return static_cast<int>(random_() % count); }
  Value any() { return values[pick(static_cast<int>(values.size()))]; }

  Size any_length() {
    if (pick(3) == 0) return pick(4);
    const Value lengths = pad(detail::shape_of(any()), {1}, {0}, 2);
    return Size(slice(lengths, {{0, pick(3), -4, -3}}));
  }

  Size any_size() {
    const Size a = any_length();
    const Size b = any_length();
    const std::array<Size, 6> all{a,     a - b,        -1 - a,
                                  a / 2, lesser(a, b), choose(is_less(a, b), a, Slice().end)};
    return all.at(pick(6));
  }

  Value random_op() {
    const Value x = any();
    const int axis = pick(2);
    const detail::Sizes lengths = detail::sizes_of(x);
    switch (pick(8)) {
      case 0:
        return detail::pad_by(x, {any_length(), 0}, {pick(2), pick(2) == 0 ? any_length() : 0});
      case 1: return concat({x, x}, axis);
      case 2: return detail::reshape_to(x, {lengths[1], lengths[0]});
      case 3: return detail::expand_to(sum(x, 0, {.keep_dims = true}), {any_length(), 1});
      case 4:
        return cast(detail::top_positions(x, axis, lesser(any_length(), lengths[axis]), true), f32);
      case 5: return detail::slice_by(x, {{axis, 0, any_length()}});
      default:
        return detail::slice_by(
            x, {{axis, any_size(), any_size(), std::array{1, 1, 2, -1, -3}.at(pick(5))}});
    }
  }

  std::mt19937 random_;
  Graph graph_;
};

TEST_F(SymbolicClaims, HoldInRandomGraphsWithGradients) {
  for (unsigned seed = 1; seed < 20; seed += 2) {
    SCOPED_TRACE(seed);
    const RandomGraph random(seed);
    check(random.fetches, random.feeds);
  }
  EXPECT_GT(expressions, 50);
}

TEST_F(SymbolicClaims, HoldWhereSizesAreComputedFromShapes) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    RandomShapes random(seed);
    Value total = sum(random.values[0]) + sum(random.values[1]);
    for (const Value& value : random.values) total = total + sum(value);
    std::vector<Value> roots = gradients(total, std::vector{random.values[0], random.values[1]});
    roots.push_back(total);
    check(roots, random.feeds);
  }
  EXPECT_GT(expressions, 3000);
}

}  // namespace
}  // namespace troupe::test
