#include "engine/plan/control_run.hpp"

#include <cstring>

#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

bool holds(const Register& condition) {
  if (condition.type.shape.size() != 1)
    fail(Errc::shape_mismatch, "the condition is {}, and not one boolean", condition.type);
  return *static_cast<const bool*>(condition.data);
}

}  // namespace

ControlRun::ControlRun(const Plan& plan, const Stage& stage, std::span<Register> registers)
    : plan_(plan), stage_(stage), registers_(registers) {
  if (const auto* loop = dynamic_cast<const Loop*>(stage.control)) {
    loop_ = &loop->layout();
    state_.resize(loop_->state);
    stacks_.resize(stage.results.size());
  }
}

int ControlRun::begin(WorkingMemory& memory) {
  body_ = stage_.first_body;
  if (loop_ == nullptr) return body_ += holds(operand(0)) ? 0 : 1;
  begin_loop();
  return begin_step(memory);
}

int ControlRun::advance(WorkingMemory& memory) {
  if (loop_ != nullptr) {
    end_step(memory);
    return begin_step(memory);
  }
  for (std::size_t i = 0; i < stage_.results.size(); ++i) {
    if (stage_.results[i] >= 0) give(i, registers_[body().results[i]]);
  }
  release_locals();
  return -1;
}

void ControlRun::begin_loop() {
  step_ = 0;
  for (std::size_t i = 0; i < state_.size(); ++i) state_[i] = operand(loop_->first_state() + i);
  if (!loop_->is_scan()) {
    goes_on_ = holds(operand(0));
    return;
  }
  steps_ = operand(state_.size()).type.shape[0];
  for (std::size_t i = 1; i < loop_->sequences; ++i) {
    if (const Index rows = operand(state_.size() + i).type.shape[0]; rows != steps_)
      fail(Errc::shape_mismatch, "its sequences have {} and {} rows", steps_, rows);
  }
}

int ControlRun::begin_step(WorkingMemory& memory) {
  if (loop_->is_scan() ? step_ == steps_ : !goes_on_) {
    end_loop(memory);
    return -1;
  }
  const Subgraph& subgraph = stage_.control->subgraphs()[0];
  for (std::size_t i = 0; i < state_.size(); ++i) {
    const TensorType& declared = subgraph.parameters[i]->type;
    if (!state_[i].type.shape.is_compatible(declared.shape))
      fail(Errc::shape_mismatch, "value {} of its state must be {}, but is {}", i, declared,
           state_[i].type);
    add_row(loop_->first_history() + i, state_[i], memory);
    registers_[body().parameters[i]] = std::move(state_[i]);
  }
  for (std::size_t i = state_.size(); i < body().parameters.size(); ++i) {
    const Register& sequence = operand(i);
    Register& row = registers_[body().parameters[i]];
    if (step_ == 0) {
      const Shape& shape = sequence.type.shape;
      row.type = {sequence.type.dtype, sub_shape(shape, 1, shape.rank())};
    }
    const Index position = loop_->reverse ? steps_ - 1 - step_ : step_;
    row.data = kernels::advance(sequence.data, position * row.type.bytes());
    row.owner = sequence.owner;
  }
  return body_;
}

void ControlRun::end_step(WorkingMemory& memory) {
  const std::span results = std::span(body().results).subspan(loop_->first_state());
  if (!loop_->is_scan()) goes_on_ = holds(registers_[body().results[0]]);
  for (std::size_t i = 0; i < state_.size(); ++i) {
    state_[i] = registers_[results[i]];
    const TensorType& initial = operand(loop_->first_state() + i).type;
    if ((loop_->is_scan() || is_used(loop_->first_history() + i)) && state_[i].type != initial) {
      fail(Errc::shape_mismatch, "value {} of its state is {}, but a step gives {}{}", i, initial,
           state_[i].type, loop_->is_scan() ? "" : ", so the loop has no gradient");
    }
  }
  for (std::size_t i = state_.size(); i < results.size(); ++i) {
    if (stage_.results[i] >= 0) add_row(i, registers_[results[i]], memory);
  }
  release_locals();
  ++step_;
}

void ControlRun::add_row(std::size_t result, const Register& row, WorkingMemory& memory) {
  constexpr Index first_capacity = 4;
  if (!is_used(result)) return;
  Stack& stack = stacks_[result];
  if (step_ == 0) stack.row = row.type;
  if (row.type != stack.row) {
    fail(Errc::shape_mismatch,
         "step {} gives {} where the first gave {}, so they cannot be stacked", step_, row.type,
         stack.row);
  }
  const Index bytes = row.type.bytes();
  // A while loop does not know how many steps it will take, so its room doubles.
  if (step_ == 0 || step_ == stack.rows.shape()[0]) {
    const Index capacity = loop_->is_scan() ? steps_ : std::max(first_capacity, 2 * step_);
    const TensorType type{row.type.dtype, with_rows(capacity, row.type.shape)};
    Tensor larger = memory.with_room([&] { return memory.take(type, *stage_.origin); });
    if (step_ > 0 && bytes > 0)
      std::memcpy(mutable_data(larger), mutable_data(stack.rows), step_ * bytes);
    stack.rows = std::move(larger);
  }
  const Index position = loop_->reverse ? steps_ - 1 - step_ : step_;
  if (bytes > 0)
    std::memcpy(kernels::advance(mutable_data(stack.rows), position * bytes), row.data, bytes);
}

// The step is built again in a graph of its own, on this run's shapes, and is not run.
std::optional<Shape> ControlRun::shape_of_row(std::size_t result) const {
  const Subgraph& step = stage_.control->subgraphs()[0];
  const Graph graph;
  std::vector<Value> given;
  const auto add_input = [&](const TensorType& type) {
    given.push_back(graph.input(std::to_string(given.size()), type.dtype, type.shape));
  };
  for (std::size_t i = 0; i < step.parameters.size(); ++i) {
    TensorType type = operand(loop_->first_state() + i).type;
    if (i >= state_.size()) type.shape = sub_shape(type.shape, 1, type.shape.rank());
    add_input(type);
  }
  for (std::size_t i = 0; i < step.captures.size(); ++i) {
    const Tensor& constant = step.captures[i]->constant;
    constant ? given.push_back(graph.constant(constant))
             : add_input(operand(stage_.control->first_capture(0) + i).type);
  }
  if (result >= loop_->first_history()) return given[result - loop_->first_history()].shape();
  try {
    const std::span values(given);
    return step.apply(values.first(step.parameters.size()), values.subspan(step.parameters.size()))
        .at(loop_->first_state() + result)
        .shape();
  } catch (const Error&) {
    return std::nullopt;  // A step would fail, but none is taken.
  }
}

// With no step to look at, an axis whose length only a step's elements could tell has length 0.
TensorType ControlRun::empty_stack(std::size_t result) const {
  const ControlOp::Promise& promise = stage_.control->promise(result);
  Lengths lengths(promise.type.shape);
  lengths[0] = 0;
  for (const auto [axis, number, operand_axis] : promise.ties)
    lengths[axis] = operand(number).type.shape[operand_axis];
  const bool is_open = std::ranges::count(lengths, any_dim) > 0;
  if (const std::optional<Shape> row = is_open ? shape_of_row(result) : std::nullopt) {
    for (int axis = 0; axis < row->rank(); ++axis) {
      if (lengths[axis + 1] == any_dim) lengths[axis + 1] = (*row)[axis];
    }
  }
  std::ranges::replace(lengths, any_dim, 0);
  return {promise.type.dtype, Shape(lengths)};
}

void ControlRun::end_loop(WorkingMemory& memory) {
  for (std::size_t i = 0; i < stage_.results.size(); ++i) {
    if (stage_.results[i] < 0) continue;
    if (i < state_.size()) {
      give(i, std::move(state_[i]));
      continue;
    }
    Register stacked;
    stacked.hold(step_ > 0 ? std::move(stacks_[i].rows)
                           : memory.take(empty_stack(i), *stage_.origin));
    stacked.type.shape = with_dim(stacked.type.shape, 0, step_);
    give(i, std::move(stacked));
  }
  release();
}

void ControlRun::give(std::size_t result, Register value) {
  const ControlOp::Promise& promise = stage_.control->promise(result);
  bool is_kept = value.type.shape.is_compatible(promise.type.shape);
  for (const auto [axis, number, operand_axis] : promise.ties)
    is_kept = is_kept && value.type.shape[axis] == operand(number).type.shape[operand_axis];
  if (!is_kept) {
    fail(Errc::shape_mismatch, "its result {} is {}, which the graph's shapes rule out", result,
         value.type);
  }
  registers_[stage_.results[result]] = std::move(value);
}

void ControlRun::release_locals() noexcept {
  for (const int place : body().locals) registers_[place].release();
}

void ControlRun::release() noexcept {
  for (Register& value : state_) value.release();
  for (Stack& stack : stacks_) stack.rows = {};
  if (body_ >= 0) release_locals();
}

}  // namespace troupe::detail
