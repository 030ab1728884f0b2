#include "engine/ops/internal.hpp"
#include "engine/plan/program.hpp"

namespace troupe::detail {
namespace {

using Fusibility = Builtin::Fusibility;
using PostOpKind = kernels::Epilogue::Kind;
using kernels::Binary;

Fusibility fusibility_of(const Definition& definition) {
  const Builtin* builtin = is_floating(definition.type->dtype) ? definition.builtin : nullptr;
  return builtin != nullptr ? builtin->fusibility() : Fusibility::none;
}

/// The post-op that does the binary `op` on a kernel's result, of shape `own`, and an operand of
/// shape `other`, if there is one. `is_first` says whether the result is the op's first operand.
std::optional<PostOpKind> post_op_for(const Op& op, const Shape& own, bool is_first,
                                      const Shape& other) {
  if (other.rank() > 0 && other[-1] == own[-1] && other.size() == own[-1]) {
    if (is_binary(op, Binary::add)) return PostOpKind::add_columns;
    if (is_binary(op, Binary::mul)) return PostOpKind::multiply_columns;
    if (is_binary(op, Binary::sub) && is_first) return PostOpKind::subtract_columns;
  }
  if (other.size() != own.size()) return std::nullopt;
  if (is_binary(op, Binary::add)) return PostOpKind::add;
  if (is_binary(op, Binary::relu_gate) && is_first) return PostOpKind::relu_gate;
  if (is_binary(op, Binary::tanh_gate) && is_first) return PostOpKind::tanh_gate;
  return std::nullopt;
}

/// Tries to fuse `consumer` into `producer`, whose result is the consumer's operand number
/// `operand`.
bool try_fuse(const Program& program, Definition& producer, const Definition& consumer,
              std::size_t operand) {
  const Fusibility fusibility = fusibility_of(producer);
  Fusion& fusion = producer.fusion;
  if (fusibility == Fusibility::none || fusion.map ||
      fusion.count == kernels::Epilogue::most_post_ops ||
      consumer.type->shape.size() != producer.type->shape.size())
    return false;

  const Op& op = *consumer.op;
  if (fusibility == Fusibility::max_pool_relu_gate) {
    if (producer.is_on_device) return false;
    const Definition& choices = program.definitions[producer.reads[0].slot];
    const std::span<const Use> pooled = choices.reads;
    if (!is_binary(op, Binary::relu_gate) || pooled.size() != 1 ||
        consumer.reads[1].slot != pooled[0].slot || choices.op->name() != max_pool_choices)
      return false;
    fusion.add({PostOpKind::relu_gate, 2});
    --program.definitions[pooled[0].slot].readers;
    return true;
  }
  if (const std::optional<kernels::Unary> unary = as_unary(op)) {
    if (unary == kernels::Unary::relu) {
      fusion.add({PostOpKind::relu});
    } else {
      fusion.map = unary;
    }
    return true;
  }
  if (consumer.reads.size() != 2) return false;
  const Use& other = consumer.reads[1 - operand];
  const std::optional<PostOpKind> kind =
      post_op_for(op, producer.type->shape, operand == 0, other.type->shape);
  if (!kind) return false;
  fusion.add({*kind, static_cast<int>(producer.reads.size())});
  producer.reads = {producer.reads.data(), producer.reads.size() + 1};
  producer.reads.back() = other;
  return true;
}

}  // namespace

void fuse(Program& program) {
  const std::span definitions = program.definitions;
  for (Definition& consumer : definitions) {
    if (!consumer.live || consumer.kind != Node::Kind::op || consumer.results() > 0) continue;
    for (std::size_t operand = 0; operand < consumer.reads.size(); ++operand) {
      Definition& producer = definitions[consumer.reads[operand].slot];
      if (producer.readers != 1 || !try_fuse(program, producer, consumer, operand)) continue;
      // The fused op moves to the consumer's slot, because the consumer's other operand may be
      // defined after the producer.
      producer.readers = consumer.readers;
      consumer = std::exchange(producer, {});
      break;
    }
  }
}

}  // namespace troupe::detail
