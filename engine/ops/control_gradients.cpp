#include "engine/autodiff/backpropagate.hpp"
#include "engine/ops/control.hpp"
#include "engine/ops/random.hpp"
#include "engine/ops/view.hpp"

// The gradient of a branch or a loop is another branch or loop, whose sub-graph computes the
// original one again and differentiates that.
namespace troupe::detail {
namespace {

bool draws_numbers(const Subgraph& subgraph) {
  return std::ranges::any_of(subgraph.nodes(), [](const Node* node) {
    if (const auto* control = dynamic_cast<const ControlOp*>(node->op.get()))
      return std::ranges::any_of(control->subgraphs(), draws_numbers);
    return node->op && is_next_draw(*node->op);
  });
}

/// The gradients of the parameters of `subgraph`, and then those of its captures. `weights` has the
/// gradient of each of its results. Null stands for zero.
std::vector<Value> gradients_inside(const Subgraph& subgraph, std::span<const Value> arguments,
                                    std::span<const Value> captured,
                                    std::span<const Value> weights) {
  if (draws_numbers(subgraph))
    fail(Errc::no_gradient, "its gradient would not draw the same random numbers again");
  std::vector<Value> given;
  for (const std::span<const Value> values : {arguments, captured}) {
    for (const Value& value : values) given.push_back(value.graph().enter(value));
  }
  const std::vector<Value> results = subgraph.apply(std::span(given).first(arguments.size()),
                                                    std::span(given).last(captured.size()));
  return backpropagate(results, weights, given);
}

Value or_zeros(const Value& gradient, const Value& like) {
  return gradient ? require_same_shape("gradient", gradient, like) : full_like(like, 0);
}

std::vector<std::size_t> wanted_among(const TupleBackward& backward, std::size_t begin,
                                      std::size_t end) {
  std::vector<std::size_t> operands;
  for (std::size_t i = begin; i < end; ++i) {
    if (backward.is_wanted[i]) operands.push_back(i);
  }
  return operands;
}

/// The backward scan of a loop. Its state is the gradients of the loop's floating-point state,
/// followed by the running totals for the captures. Its sequences are the loop's history and
/// sequences, followed by the gradients of the stacked results that have one.
class BackwardScan {
 public:
  BackwardScan(const Loop& loop, const TupleBackward& backward)
      : loop_(loop),
        layout_(loop.layout()),
        backward_(backward),
        first_(layout_.first_state()),
        sequences_(wanted_among(backward, first_ + layout_.state, loop.own_operands())),
        captures_(wanted_among(backward, loop.own_operands(), backward.in.size())) {
    for (std::size_t i = 0; i < backward.out.size(); ++i) {
      if (i < layout_.state && is_floating(backward.out[i].dtype())) state_.push_back(i);
      if (i >= layout_.state && backward.gradients[i]) stacks_.push_back(i);
    }
  }

  std::vector<Value> run() const {
    if (backward_.out.size() < layout_.first_history() + layout_.state)
      fail(Errc::no_gradient, "a state of {} dimensions has no gradient", Shape::max_rank);
    std::vector<Value> initial;
    initial.reserve(state_.size() + captures_.size());
    for (const std::size_t i : state_)
      initial.push_back(or_zeros(backward_.gradients[i], backward_.out[i]));
    for (const std::size_t i : captures_) initial.push_back(full_like(backward_.in[i], 0));
    const std::span history = std::span(backward_.out).subspan(layout_.first_history());
    std::vector<Value> sequences(history.begin(), history.end());
    for (std::size_t i = first_ + layout_.state; i < loop_.own_operands(); ++i)
      sequences.push_back(backward_.in[i]);
    for (const std::size_t i : stacks_) sequences.push_back(backward_.gradients[i]);

    const Scanned found =
        scan(std::bind_front(&BackwardScan::step, this), initial, sequences, {!layout_.reverse});
    std::vector<Value> gradients(backward_.in.size());
    auto next = found.state.begin();
    for (const std::size_t i : state_) gradients[first_ + i] = *next++;
    for (const std::size_t i : captures_) gradients[i] = *next++;
    next = found.outputs.begin();
    for (const std::size_t i : sequences_) gradients[i] = reshape_like(*next++, backward_.in[i]);
    return gradients;
  }

 private:
  Scanned step(const std::vector<Value>& state, const std::vector<Value>& rows) const {
    const Subgraph& body = loop_.subgraphs()[0];
    const std::span arguments = std::span(rows).first(body.parameters.size());
    // The gradient of each of the loop's results in this step, the history included.
    std::vector<Value> given(backward_.out.size());
    for (std::size_t i = 0; i < state_.size(); ++i) given[state_[i]] = state[i];
    for (std::size_t i = 0; i < stacks_.size(); ++i) given[stacks_[i]] = rows[arguments.size() + i];
    std::vector<Value> weights(first_);
    std::copy_n(given.begin(), layout_.first_history(), std::back_inserter(weights));
    const std::vector<Value> inside = gradients_inside(
        body, arguments, std::span(backward_.in).subspan(loop_.own_operands()), weights);

    Scanned result;
    for (const std::size_t i : state_) {
      const Value gradient = or_zeros(inside[i], arguments[i]);
      const Value& of_history = given[layout_.first_history() + i];
      result.state.push_back(of_history ? gradient + of_history : gradient);
    }
    for (const std::size_t i : captures_) {
      const Value& total = state[result.state.size()];
      result.state.push_back(inside[i - first_] ? total + inside[i - first_] : total);
    }
    for (const std::size_t i : sequences_) result.outputs.push_back(or_zeros(inside[i], rows[i]));
    return result;
  }

  const Loop& loop_;
  const LoopLayout& layout_;
  const TupleBackward& backward_;
  std::size_t first_;
  // The operands whose gradients are wanted.
  std::vector<std::size_t> sequences_;
  std::vector<std::size_t> captures_;
  // The results that have gradients.
  std::vector<std::size_t> state_;
  std::vector<std::size_t> stacks_;
};

}  // namespace

std::vector<Value> Cond::gradients(const TupleBackward& backward) const {
  const std::vector<std::size_t> wanted = wanted_among(backward, 1, backward.in.size());
  const auto branch = [&](std::size_t number) {
    const Subgraph& subgraph = subgraphs()[number];
    const std::size_t first = first_capture(number);
    std::vector<Value> all(backward.in.size());
    std::ranges::copy(
        gradients_inside(subgraph, {},
                         std::span(backward.in).subspan(first, subgraph.captures.size()),
                         backward.gradients),
        all.begin() + static_cast<std::ptrdiff_t>(first));
    std::vector<Value> results;
    results.reserve(wanted.size());
    for (const std::size_t i : wanted) results.push_back(or_zeros(all[i], backward.in[i]));
    return results;
  };
  const std::vector<Value> found =
      cond(backward.in[0], [&] { return branch(0); }, [&] { return branch(1); });
  std::vector<Value> all(backward.in.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) all[wanted[i]] = found[i];
  return all;
}

std::vector<Value> Loop::gradients(const TupleBackward& backward) const {
  return BackwardScan(*this, backward).run();
}

}  // namespace troupe::detail
