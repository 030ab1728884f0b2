#include "io/onnx/tracer.hpp"

#include "engine/plan/interpreter.hpp"
#include "io/onnx/layout.hpp"

namespace troupe::detail::onnx {
namespace {

/// Thrown through a converter that asks for elements which only a run can find.
struct NeedsARun {};

Results convert_elementwise(const Converter& converter, const Call& call) {
  Values given;
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    if (i == 0 || call.has(i)) given.push_back(call[i]);
  }
  if (given.empty()) return converter.convert(call);
  return {in_common_layout(given, [&](const Values& aligned) {
    Call inner = call;
    auto next = aligned.begin();
    for (Item& operand : inner.operands) {
      if (!operand.values.empty()) operand = *next++;
    }
    return converter.convert(inner)[0].values[0];
  })};
}

}  // namespace

bool Tracer::step() {
  const Instruction& instruction = code_.instructions[position_];
  try {
    budget_.spend_ops(1 + std::ssize(instruction.inputs) + std::ssize(instruction.outputs));
    execute(instruction);
    return true;
  } catch (const NeedsARun&) {
    return false;
  } catch (...) {
    throw Error::blame(fmt::format("{} \"{}\"", instruction.node.op, instruction.node.name),
                       std::current_exception());
  }
}

const Item& Tracer::read(Register where) {
  Slot& slot = slots_[where];
  if (!slot.is_whole && where >= 0) {
    Item whole = load(where);
    whole.values.insert(whole.values.end(), slot.item.values.begin(), slot.item.values.end());
    slot.item = std::move(whole);
  }
  slot.is_whole = true;
  // The caller copies the item, and a sequence may be long.
  budget_.spend_bytes(std::ssize(slot.item.values) * Index{sizeof(Value)});
  return slot.item;
}

void Tracer::execute(const Instruction& instruction) {
  const auto only_input = [&] {
    const Item& item = read(instruction.inputs[0]);
    require(!item.is_sequence && !item.values.empty(), "it takes a tensor");
    return item.values[0];
  };
  int next = position_ + 1;
  switch (instruction.kind) {
    case Instruction::Kind::convert: convert(instruction); break;
    case Instruction::Kind::jump: next = instruction.target; break;
    case Instruction::Kind::jump_unless:
      if (as_number(evaluate(only_input())) == 0) next = instruction.target;
      break;
    case Instruction::Kind::append: {
      const Value row = only_input();
      Slot& rows = slots_[instruction.outputs[0]];
      rows.item.values.push_back(row);
      rows.is_written = rows.item.is_sequence = true;
      break;
    }
    case Instruction::Kind::copy: {
      Results items;
      for (const Register input : instruction.inputs) items.push_back(read(input));
      for (std::size_t i = 0; i < items.size(); ++i)
        slots_[instruction.outputs[i]] = {std::move(items[i]), true, true};
    }
  }
  position_ = next;
}

void Tracer::convert(const Instruction& instruction) {
  const std::function<Tensor(const Value&)> evaluator = [&](const Value& x) { return evaluate(x); };
  const std::function<bool(const Value&)> fixed = [&](const Value& x) { return is_fixed(x); };
  Call call{instruction.node, code_.opset, graph_, {}, evaluator, fixed, budget_};
  bool are_all_fixed = true;
  for (const Register input : instruction.inputs) {
    const Values& values = call.operands.emplace_back(read(input)).values;
    are_all_fixed = are_all_fixed && std::ranges::all_of(values, fixed);
  }
  const Converter& converter = *instruction.converter;
  Results results =
      converter.is_elementwise ? convert_elementwise(converter, call) : converter.convert(call);

  const std::vector<std::string>& names = instruction.node.outputs;
  for (std::size_t i = results.size(); i < names.size(); ++i) {
    if (!names[i].empty()) fail(Errc::unsupported, "troupe lacks its output {}", i);
  }
  results.resize(instruction.outputs.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    for (Value& value : results[i].values) {
      if (are_all_fixed) fix(value);
    }
    slots_[instruction.outputs[i]] = {std::move(results[i]), true, true};
  }
}

bool Tracer::is_fixed(const Value& value) const {
  return node_of(value).constant || fixed_.contains(&node_of(value));
}

Tensor Tracer::compute_fixed(const Value& value) {
  const Node* node = &node_of(value);
  if (node->constant) return node->constant;
  VariableTable none;
  return interpret(budget_.plan_for({.fetches = {&node, 1}}), {}, none)[0];
}

void Tracer::fix(Value& value) {
  if (node_of(value).constant) return;
  if (value.type().bytes() <= small_bytes) {
    value = graph_.constant(compute_fixed(value));
  } else {
    fixed_.insert(&node_of(value));
  }
}

Tensor Tracer::evaluate(const Value& value) {
  if (value.shape().size() == 0) return Tensor::full(value.type(), 0);
  if (is_fixed(value)) return compute_fixed(value);
  if (Tensor revealed = reveal(value)) return revealed;
  throw NeedsARun();
}

}  // namespace troupe::detail::onnx
