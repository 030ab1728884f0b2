#include "engine/ops/control.hpp"

namespace troupe {
namespace detail {
namespace {

using Promise = ControlOp::Promise;

std::vector<Arg> with_captures(std::vector<Arg> operands, std::span<const Subgraph> subgraphs) {
  const std::source_location where = operands[0].where();
  for (const Subgraph& subgraph : subgraphs) {
    for (const Node* capture : subgraph.captures) operands.emplace_back(handle_of(*capture), where);
  }
  return operands;
}

/// Turns the symbols of an op's results into ties to its operands.
class Promises {
 public:
  explicit Promises(const std::vector<Arg>& operands) {
    for (std::size_t operand = 0; operand < operands.size(); ++operand) {
      const Symbolic given = symbolic_of(operands[operand]);
      for (int axis = 0; axis < given.rank(); ++axis)
        axes_.try_emplace(given.shape[axis].identity(), operand, axis);
    }
  }

  /// Notes that `value` has the shape of `operand` in every run that does not fail.
  void equate(const Symbolic& value, const Symbolic& operand) {
    for (int axis = 0; axis < value.rank(); ++axis)
      axes_.try_emplace(value.shape[axis].identity(), axes_.at(operand.shape[axis].identity()));
  }

  void add(const Symbolic& result) {
    Promise& promise = all.emplace_back(Promise{result.type(), {}});
    for (int axis = 0; axis < result.rank(); ++axis) {
      const Dim& length = result.shape[axis];
      const auto found = axes_.find(length.identity());
      if (!length.is_number() && !length.is_unknown() && found != axes_.end())
        promise.ties.push_back({axis, found->second.first, found->second.second});
    }
  }

  std::vector<Promise> all;

 private:
  std::map<std::pair<Index, const void*>, std::pair<std::size_t, int>> axes_;
};

void require_condition(std::string_view name, const Arg& beside, const TensorType& type) {
  if (type.dtype != boolean || !dims_agree(type.shape.size(), 1)) {
    reject(name, beside,
           make_error(mismatch_of(type.dtype, boolean), "the condition is {}, and not one boolean",
                      type));
  }
}

Symbolic stacked(const Dim& steps, Symbolic row) {
  row.shape.insert(row.shape.begin(), steps);
  return row;
}

/// The number of steps, as far as the graph knows it.
Dim steps_of(const LoopLayout& layout, const std::vector<Arg>& operands) {
  if (!layout.is_scan()) return Dim::unknown();
  Dim steps = symbolic_of(operands[layout.state]).shape[0];
  for (const Arg& sequence : std::span(operands).last(layout.sequences)) {
    const Dim length = symbolic_of(sequence).shape[0];
    if (length.is_number() && steps.is_number() && length != steps) {
      reject("scan", sequence,
             make_error(Errc::shape_mismatch, "its sequences have {} and {} rows", steps.number(),
                        length.number()));
    }
    if (length.is_number()) steps = length;
  }
  return steps;
}

void require_state(std::string_view name, const Arg& beside, std::size_t given,
                   std::size_t wanted) {
  if (given == wanted) return;
  reject(name, beside,
         make_error(Errc::invalid_argument, "its state has {} values, but a step gives {}", wanted,
                    given));
}

std::vector<Arg> as_arguments(const std::vector<Value>& values, std::source_location where) {
  std::vector<Arg> arguments;
  arguments.reserve(values.size());
  for (const Value& value : values) arguments.emplace_back(value, where);
  return arguments;
}

template <class Item>
std::vector<Item> joined(std::vector<Item> first, const std::vector<Item>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

ControlOp::ControlOp(std::string_view name, std::size_t own_operands,
                     std::vector<Subgraph> subgraphs, std::vector<Promise> promises,
                     Attributes attributes)
    : TupleOp(name, promises.size(), std::move(attributes)),
      own_operands_(own_operands),
      subgraphs_(std::move(subgraphs)),
      promises_(std::move(promises)) {}

std::size_t ControlOp::first_capture(std::size_t subgraph) const {
  std::size_t operand = own_operands_;
  for (std::size_t i = 0; i < subgraph; ++i) operand += subgraphs_[i].captures.size();
  return operand;
}

void ControlOp::infer_results(const Operands& /*in*/, std::span<TensorType> out) const {
  std::ranges::transform(promises_, out.begin(), &Promise::type);
}

void ControlOp::infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const {
  for (std::size_t i = 0; i < out.size(); ++i) {
    for (const auto [axis, operand, operand_axis] : promises_[i].ties)
      out[i].shape[axis] = in[operand].shape[operand_axis];
  }
}

Loop::Loop(const LoopLayout& layout, Subgraph body, std::vector<Promise> promises)
    : ControlOp(layout.is_scan() ? "scan" : "while_loop",
                layout.first_state() + layout.state + layout.sequences, {std::move(body)},
                std::move(promises), {{"state", layout.state}, {"reverse", layout.reverse}}),
      layout_(layout) {}

std::vector<Value> add_cond(const Arg& condition, Subgraph if_true, Subgraph if_false) {
  require_condition("cond", condition, condition.type());
  if (if_true.results.size() != if_false.results.size()) {
    reject("cond", condition,
           make_error(Errc::invalid_argument, "one branch gives {} values, and the other {}",
                      if_true.results.size(), if_false.results.size()));
  }
  std::vector branches{std::move(if_true), std::move(if_false)};
  const std::vector<Arg> operands = with_captures({condition}, branches);
  Promises promises(operands);
  for (std::size_t i = 0; i < branches[0].results.size(); ++i) {
    Symbolic result = symbolic_of(*branches[0].results[i]);
    const Symbolic other = symbolic_of(*branches[1].results[i]);
    if (result.dtype != other.dtype || result.rank() != other.rank()) {
      reject("cond", condition,
             make_error(mismatch_of(result.dtype, other.dtype),
                        "its result {} is {} in one branch, and {} in the other", i, result.type(),
                        other.type()));
    }
    for (int axis = 0; axis < result.rank(); ++axis) {
      if (result.shape[axis] != other.shape[axis]) result.shape[axis] = Dim::unknown();
    }
    promises.add(result);
  }
  return make_tuple<Cond>(operands, "cond", 1, std::move(branches), std::move(promises.all));
}

Scanned add_loop(const LoopLayout& layout, const std::vector<Arg>& operands, Subgraph body) {
  const std::string_view name = layout.is_scan() ? "scan" : "while_loop";
  const std::size_t first = layout.first_state();
  if (!layout.is_scan()) {
    require_condition(name, operands[0], operands[0].type());
    require_condition(name, operands[0], body.results[0]->type);
  }
  const Dim steps = steps_of(layout, operands);
  const std::vector<Arg> all = with_captures(operands, {&body, 1});
  Promises promises(all);
  for (std::size_t i = 0; i < layout.state; ++i) {
    const TensorType& type = body.parameters[i]->type;
    for (const TensorType& given : {operands[first + i].type(), body.results[first + i]->type}) {
      if (given.dtype == type.dtype && given.shape.is_compatible(type.shape)) continue;
      reject(name, operands[0],
             make_error(mismatch_of(given.dtype, type.dtype),
                        "value {} of its state is {}, but a step gives {}", i, type, given));
    }
    promises.add(symbolic_of(*body.parameters[i]));
    // An output often has the axes of the new state. It then keeps them even if there is no step.
    if (layout.is_scan()) promises.equate(symbolic_of(*body.results[i]), symbolic_of(operands[i]));
  }
  for (const Node* output : std::span(body.results).last(layout.outputs))
    promises.add(stacked(steps, symbolic_of(*output)));
  for (const Node* state : std::span(body.parameters).first(layout.state)) {
    // A state of the greatest rank has no history, and so no gradient.
    if (state->type.shape.rank() == Shape::max_rank) break;
    promises.add(stacked(steps, symbolic_of(*state)));
  }
  const std::vector<Value> results =
      make_tuple<Loop>(all, layout, std::move(body), std::move(promises.all));
  const auto outputs = results.begin() + static_cast<std::ptrdiff_t>(layout.state);
  return {{results.begin(), outputs},
          {outputs, outputs + static_cast<std::ptrdiff_t>(layout.outputs)}};
}

}  // namespace detail

using namespace detail;

std::vector<Value> cond(const Arg& condition, const std::function<std::vector<Value>()>& if_true,
                        const std::function<std::vector<Value>()>& if_false) {
  const SubgraphBuilder builder(condition.graph());
  Subgraph first = builder.finish(if_true());
  return add_cond(condition, std::move(first), builder.finish(if_false()));
}

Scanned scan(const std::function<Scanned(const std::vector<Value>& state,
                                         const std::vector<Value>& rows)>& step,
             const std::vector<Value>& initial, const std::vector<Value>& sequences,
             ScanOptions options, std::source_location where) {
  if (sequences.empty()) fail(Errc::invalid_argument, "scan needs at least one sequence");
  const std::vector<Arg> operands = as_arguments(joined(initial, sequences), where);
  const Graph scope = sequences[0].graph();
  SubgraphBuilder builder(scope, where);
  std::vector<Value> state;
  std::vector<Value> rows;
  for (const Arg& operand : operands) {
    if (operand.graph().impl() != scope.impl())
      reject("scan", operand,
             Error(Errc::invalid_argument, "its operands are of different graphs"));
    Symbolic type = symbolic_of(operand);
    if (state.size() < initial.size()) {
      state.push_back(builder.parameter(std::move(type)));
      continue;
    }
    if (type.rank() == 0)
      reject("scan", operand, Error(Errc::shape_mismatch, "a sequence cannot be a scalar"));
    type.shape.erase(type.shape.begin());
    rows.push_back(builder.parameter(std::move(type)));
  }
  const Scanned given = step(state, rows);
  require_state("scan", operands[0], given.state.size(), initial.size());
  return add_loop({initial.size(), sequences.size(), given.outputs.size(), options.reverse},
                  operands, builder.finish(joined(given.state, given.outputs)));
}

std::vector<Value> while_loop(
    const std::function<Value(const std::vector<Value>& state)>& condition,
    const std::function<std::vector<Value>(const std::vector<Value>& state)>& body,
    const std::vector<Value>& initial, std::source_location where) {
  const std::vector<Arg> operands = as_arguments(joined({condition(initial)}, initial), where);
  SubgraphBuilder builder(operands[0].graph(), where);
  std::vector<Value> state;
  state.reserve(initial.size());
  for (const Value& value : initial) state.push_back(builder.parameter(symbolic_of(value.type())));
  const std::vector<Value> next = body(state);
  require_state("while_loop", operands[0], next.size(), initial.size());
  return add_loop({.state = initial.size()}, operands,
                  builder.finish(joined({condition(next)}, next)))
      .state;
}

}  // namespace troupe
