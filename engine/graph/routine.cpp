#include "engine/graph/routine.hpp"

#include <troupe/autodiff.hpp>

namespace troupe::detail {
namespace {

/// The routine that differentiates result `index` of `forward`. It takes the operands of `forward`,
/// followed by the gradient of that result. It gives one gradient for each operand, which is null
/// unless the operand is floating point.
Routine backward_of(std::shared_ptr<const Routine> forward, std::size_t index,
                    const std::vector<Value>& like) {
  Routine backward{.name = "gradient"};
  for (const Value& operand : like) backward.results.push_back(operand.type());
  backward.build = [forward = std::move(forward), index](const Graph& graph,
                                                         const std::vector<Value>& all) {
    std::vector<Value> operands(all.begin(), all.end() - 1);
    const Value y = forward->build(graph, operands).at(index);
    std::vector<Value> floating = operands;
    std::erase_if(floating, [](const Value& x) { return !is_floating(x.dtype()); });
    const std::vector<Value> found = gradients(y, floating, all.back());
    auto next = found.begin();
    for (Value& x : operands) x = is_floating(x.dtype()) ? *next++ : Value();
    return operands;
  };
  return backward;
}

}  // namespace

Value RoutineResult::gradient(const Backward& backward, std::size_t operand) const {
  std::call_once(has_backward_, [&] {
    backward_ = std::make_shared<const Routine>(backward_of(routine_, index_, backward.in));
  });
  std::vector<Arg> operands;
  operands.reserve(backward.in.size() + 1);
  for (const Value& value : backward.in) operands.emplace_back(value, std::source_location());
  operands.emplace_back(backward.gradient, std::source_location());
  return apply_op(std::make_shared<const RoutineResult>(backward_, operand), operands);
}

std::vector<Value> call_routine(Routine routine, const std::vector<Arg>& operands) {
  const auto shared = std::make_shared<const Routine>(std::move(routine));
  std::vector<Value> results(shared->results.size());
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = apply_op(std::make_shared<const RoutineResult>(shared, i), operands);
  return results;
}

}  // namespace troupe::detail
