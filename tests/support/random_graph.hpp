#pragma once

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>
#include <troupe/optim.hpp>

#include "tests/support/tensors.hpp"

namespace troupe::test {

/// A random graph of ops on square matrices, with gradients and an update.
class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed), side_(seed % 4 == 0 ? 130 : 1 + pick(24)) {
    const TensorType square{f32, {side_, side_}};
    const Value x = graph.input("x", f32, {any_dim, side_});
    feeds = {{x, random_tensor(random_, square)}};
    const std::vector<Variable> variables{graph.variable("a", random_tensor(random_, square)),
                                          graph.variable("b", random_tensor(random_, square))};
    values_ = {x, variables[0], variables[1], graph.constant(random_tensor(random_, square))};
    for (int count = 5 + pick(40); count > 0; --count) values_.push_back(random_op());

    const Value loss = mean(values_.back() * any()) + mean(any());
    fetches = gradients(loss, variables);
    fetches.push_back(
        optim::Optimizer(graph.scope("adam"), variables, optim::Adam{}).apply(fetches));
    for (int count = pick(4); count >= 0; --count) fetches.push_back(any());
  }

  Graph graph;
  Feeds feeds;
  std::vector<Value> fetches;

 private:
  int pick(int count) { return static_cast<int>(random_() % count); }
  Value any() { return values_[pick(static_cast<int>(values_.size()))]; }

  Value random_op() {
    const Value a = any();
    const Value b = any();
    const Shape square{side_, side_};
    switch (pick(14)) {
      case 0: return tanh(a + b);
      case 1: return a * sigmoid(b);
      case 2: return maximum(a, -b);
      case 3: return softmax(a, pick(2));
      case 4: return transpose(a, {1, 0});
      case 5: return a - mean(b, pick(2), {.keep_dims = true});
      case 6: return where(less(a, b), sin(a), b);
      case 7: return sin(matmul(a, b, {pick(2) == 0, pick(2) == 0}));
      case 8: return tanh(relu(matmul(a, b) + max(any(), 0)));
      case 9: return tanh(matmul(relu(a), b));
      case 10: return slice(concat({a, b}, 1), {{.axis = 1, .step = 2}});
      case 11: return dropout(a, 0.2, {random_(), graph.constant(scalar(std::int64_t{3}))});
      case 12: return gather(a, argmax(b, 1));
      default: break;
    }
    const Value filter = graph.constant(random_tensor(random_, {f32, {3, 3, 1, 5}}));
    const Value maps = relu(conv2d(reshape(a, {1, side_, side_, 1}), filter, {.padding = {1, 1}}));
    const Value pooled =
        max_pool2d(maps, {.window = {3, 3}, .stride = Size2d{1, 1}, .padding = {1, 1}});
    return reshape(mean(pooled, 3), square);
  }

  std::mt19937 random_;
  std::int64_t side_;
  std::vector<Value> values_;
};

}  // namespace troupe::test
