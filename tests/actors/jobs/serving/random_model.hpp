#pragma once

#include <numeric>
#include <random>

#include <troupe/ops.hpp>
#include <troupe/signature.hpp>

#include "engine/ops/size.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {

/// Builds a small model whose ops work along axes that are drawn at random, so that it may or may
/// not keep some axis apart. All fixed lengths are 1 or 2. Ops that mix up axes of an input
/// therefore still find shapes that fit, and give wrong answers instead of failing.
class RandomModel {
 public:
  explicit RandomModel(std::mt19937& random) : random_(random) {
    for (int count = 1 + below(2); count > 0; --count) {
      std::vector<std::int64_t> lengths(2 + below(2), 2);
      for (int open = 1 + below(2); open > 0; --open) lengths[below(lengths.size())] = any_dim;
      const std::string name = "x" + std::to_string(count);
      values_.push_back(graph.input(name, f64, Shape(lengths)));
      signature.inputs.push_back({name, values_.back()});
    }
    for (int ops = 2 + below(4); ops > 0; --ops) values_.push_back(next_after(values_.back(), 0));
    signature.outputs = {{"y", values_.back()}, {"z", earlier()}};
  }

  Graph graph;
  Signature signature;

 private:
  using Values = std::vector<Value>;

  int below(std::size_t count) { return static_cast<int>(random_() % count); }
  Value earlier() { return values_[below(values_.size())]; }
  Value constant(const Shape& shape) {
    return graph.constant(random_tensor(random_, {f64, shape}));
  }
  detail::Size any_size() {
    const Value of = earlier();
    return detail::size_along(of, below(of.rank()));
  }
  template <class Item>
  std::vector<Item> shuffled(std::vector<Item> items) {
    for (std::size_t i = 1; i < items.size(); ++i) std::swap(items[i], items[below(i + 1)]);
    return items;
  }

  /// Draws ops until one accepts `x`. Branches and loops are drawn only at a small `depth`.
  Value next_after(const Value& x, int depth) {
    for (;;) {
      try {
        const int kind = below(depth < 2 ? 8 : 7);
        const Value y = kind < 4 ? arithmetic(x) : kind < 7 ? from_sizes(x) : control(x, depth + 1);
        if (y.rank() >= 1 && y.rank() <= 4) return y;
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): another op is drawn.
      }
    }
  }

  Value transposed(const Value& x) {
    std::vector<int> order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    return transpose(x, shuffled(order));
  }

  Value arithmetic(const Value& x) {
    const int axis = below(x.rank());
    std::vector<std::int64_t> counts(x.rank());
    counts[axis] = 1;
    const Value other = earlier();
    const bool choice = below(2) == 0;
    const std::int64_t length = 1 + below(2);
    switch (below(20)) {
      case 0: return tanh(x) + other;
      case 1: return x * constant(choice ? Shape{length} : Shape{length, 1});
      case 2: return mean(x, axis, {.keep_dims = choice});
      case 3: return x - max(x, axis, {.keep_dims = true});
      case 4: return softmax(x, axis);
      case 5: return cumsum(x, axis);
      case 6: return transposed(x);
      case 7: return matmul(x, other, {.transpose_a = choice, .transpose_b = length == 1});
      case 8: return matmul(constant({2, 2}), x, {.transpose_b = choice});
      case 9: return concat({x, choice ? other : x}, axis);
      case 10: return slice(x, {choice ? Slice{axis, -1, -100, -1} : Slice{axis, 0, length}});
      case 11: return slice(pad(x, counts, std::vector<std::int64_t>(x.rank())), {{axis, 0, -1}});
      case 12: return gather(x, argmax(other, below(other.rank())), axis);
      case 13: return gather_elements(x, argmax(x, axis, {.keep_dims = true}), below(x.rank()));
      case 14: return x + random_uniform_like(x, {1, graph.constant(scalar(std::int64_t{0}))});
      case 15: return layer_norm(x, constant({2}), constant({2}), {.axis = axis});
      case 16: return attention(x, choice ? x : other, other, {.causal = length == 1});
      case 17: return attention(x, x, x, {.mask = other, .layout = HeadLayout::time_first});
      case 18: return recurrent(x, other);
      default: return choice ? unsqueeze(x, axis) : flatten(x, axis);
    }
  }

  Value recurrent(const Value& x, const Value& other) {
    const Value projected = matmul(x, constant({2, 8}));
    const RecurrentResult result =
        lstm(projected, constant({2, 8}),
             {.hidden = other.rank() == 2 ? other : Value(), .time_major = below(2) == 0});
    return below(2) == 0 ? result.output : result.cell;
  }

  Value from_sizes(const Value& x) {
    const int axis = below(x.rank());
    detail::Sizes sizes = detail::sizes_of(x);
    const detail::Size size = any_size();
    const Value other = earlier();
    switch (below(11)) {
      case 0: return detail::reshape_to(x, shuffled(sizes));
      case 1: sizes[axis] = -1; return detail::reshape_to(x, shuffled(sizes));
      case 2: return detail::reshape_to(cumsum(flatten(x, axis), below(2)), sizes);
      case 3: return detail::reshape_to(reshape(x, {any_dim}) + reshape(other, {any_dim}), sizes);
      case 4: return detail::reshape_to(x, shuffled<detail::Size>({size, -1}));
      case 5: return x + detail::filled(x, f64, shuffled(sizes), 1);
      case 6: return x * cast(argmax(x, axis, {.keep_dims = true}) + size.value(x), f64);
      case 7: return x + cast(detail::positions_below(size, x), f64);
      case 8: return x + detail::slice_by(constant({9}), {{0, 0, size}});
      case 9: return detail::slice_by(x, {{axis, 0, size}});
      default: sizes[axis] = size; return detail::expand_to(x, sizes);
    }
  }

  Value control(const Value& x, int depth) {
    const auto step = [&](const Value& from) {
      return Values{below(4) == 0 ? transposed(from) : next_after(from, depth)};
    };
    const Value count = any_size().value(x);
    const Value other = earlier();
    switch (below(4)) {
      case 0: return cond(less(count, 3), [&] { return step(x); }, [&] { return step(x); })[0];
      case 1:
        return cond(less(sum(other), 0), [&] { return step(x); }, [&] { return Values{x}; })[0];
      case 2:
        return while_loop(
            [&](const Values& state) { return less(state[1], minimum(count, 3)); },
            [&](const Values& state) { return Values{step(state[0])[0], state[1] + 1}; },
            {x, graph.constant(scalar(std::int64_t{0}))})[0];
      default: break;
    }
    const Scanned all =
        scan([&](const Values& state,
                 const Values& rows) { return Scanned{{step(state[0])[0] + rows[0]}, {state[0]}}; },
             {x}, {other});
    return below(2) == 0 ? all.state[0] : all.outputs[0];
  }

  std::mt19937& random_;
  Values values_;
};

}  // namespace troupe::test
