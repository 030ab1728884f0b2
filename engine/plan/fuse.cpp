#include "engine/ops/internal.hpp"
#include "engine/plan/program.hpp"

namespace troupe::detail {
namespace {

using Epilogue = Builtin::Epilogue;

Epilogue epilogue_of(const Definition& definition) {
  if (definition.kind != Node::Kind::op || !is_floating(definition.type.dtype))
    return Epilogue::none;
  const auto* builtin = dynamic_cast<const Builtin*>(definition.origin->op.get());
  return builtin != nullptr ? builtin->epilogue() : Epilogue::none;
}

/// Tries to make `producer` do the work of `consumer`, which reads it as operand `operand`.
/// A kernel's epilogue has a fixed order (bias, relu, gate, map), so no stage may join after a
/// later one.
bool absorb(Definition& producer, const Definition& consumer, std::size_t operand) {
  const Epilogue epilogue = epilogue_of(producer);
  Fusion& fusion = producer.fusion;
  const Index size = producer.type.shape.size();
  if (epilogue == Epilogue::none || fusion.gate >= 0 || fusion.map ||
      consumer.type.shape.size() != size)
    return false;
  const Op& op = *consumer.origin->op;
  const auto append = [&](const Use& use) {
    producer.reads.push_back(use);
    return static_cast<int>(producer.reads.size()) - 1;
  };

  const bool is_tanh_gate = epilogue == Epilogue::any && is_binary(op, kernels::Binary::tanh_gate);
  if (is_tanh_gate || is_binary(op, kernels::Binary::relu_gate)) {
    const Use& gate = consumer.reads[1];
    if (operand != 0 || gate.type.shape.size() != size) return false;
    if (epilogue == Epilogue::input_gate && gate.slot != producer.reads[0].slot) return false;
    fusion.gate = append(gate);
    fusion.is_tanh_gate = is_tanh_gate;
    return true;
  }
  if (epilogue == Epilogue::input_gate || fusion.relu) return false;
  if (const std::optional<kernels::Unary> unary = as_unary(op)) {
    fusion.relu = unary == kernels::Unary::relu;
    if (!fusion.relu && epilogue == Epilogue::any) fusion.map = unary;
    return fusion.relu || fusion.map;
  }
  if (!is_binary(op, kernels::Binary::add) || fusion.bias >= 0) return false;
  const Use& bias = consumer.reads[1 - operand];
  const Shape& shape = bias.type.shape;
  const Index columns = producer.type.shape[-1];
  if (shape.rank() == 0 || shape[-1] != columns || shape.size() != columns) return false;
  fusion.bias = append(bias);
  return true;
}

}  // namespace

void fuse(Program& program) {
  std::vector<Definition>& definitions = program.definitions;
  std::vector<int> readers(definitions.size());
  for (const Use& fetch : program.fetches) ++readers[fetch.slot];
  for (const Definition& definition : definitions) {
    if (!definition.live) continue;
    for (const Use& use : definition.reads) ++readers[use.slot];
  }

  for (Definition& consumer : definitions) {
    if (!consumer.live || consumer.kind != Node::Kind::op) continue;
    for (std::size_t operand = 0; operand < consumer.reads.size(); ++operand) {
      const int slot = consumer.reads[operand].slot;
      Definition& producer = definitions[slot];
      if (readers[slot] != 1 || !absorb(producer, consumer, operand)) continue;
      // The fused op takes the consumer's slot, where all of its operands come earlier.
      consumer = std::exchange(producer, {});
      break;
    }
  }
}

}  // namespace troupe::detail
