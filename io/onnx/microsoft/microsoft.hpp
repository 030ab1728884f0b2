#pragma once

#include <array>

#include "io/onnx/call.hpp"

// The floating-point ops of the domain com.microsoft, which ONNX Runtime's optimisers and model
// builders write. Their schemas leave much open, and ONNX Runtime's CPU kernels decide it.
namespace troupe::detail::onnx::microsoft {

// `add_NAME` registers the converters of microsoft/NAME.cpp.
void add_attention(Converters& all);
void add_fused(Converters& all);
void add_grouped_attention(Converters& all);
void add_norms(Converters& all);

/// What an Attention or a QAttention attends with, once it has projected its input.
struct ProjectedAttention {
  std::array<Value, 3> qkv;  ///< Each `[batch, time, hidden]`, with its bias added.
  // These may be null.
  Value mask_index{};
  Value past{};
  Value attention_bias{};
};

/// The attributes that `split_qkv` and `attend_projected` read.
inline constexpr std::string_view projected_attention_attributes =
    "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
    "rotary_embedding_dim scale unidirectional";

/// The parts of the last axis of `packed` that belong to queries, keys and values. It may be a
/// projection's result, or its weights or its bias.
std::array<Value, 3> split_qkv(const Call& call, const Value& packed);
/// The node's results: its output, and its present keys and values.
Results attend_projected(const Call& call, const ProjectedAttention& operands);

/// The scaled products of the heads-first queries and keys, for a node that needs all of them.
Value scaled_scores(const Call& call, const Value& q, const Value& k);

/// An optional operand, which is null if it is left out.
inline Value optional(const Call& call, std::size_t operand) {
  return call.has(operand) ? call[operand] : Value();
}
/// `x + addend`, or `x` if the addend is null.
inline Value plus(const Value& x, const Value& addend) { return addend ? x + addend : x; }
/// Whether the node has that output.
inline bool gives(const Call& call, std::size_t output) {
  return output < call.node.outputs.size() && !call.node.outputs[output].empty();
}
/// Throws `Errc::unsupported` if the node sets the integer attribute `name` to anything but 0.
inline void refuse_if_set(const Call& call, std::string_view name) {
  if (call.integer(name, 0) != 0) fail(Errc::unsupported, "troupe lacks its {}", name);
}
/// The attribute "scale", unless that is 0, which stands for the default.
inline std::optional<double> scale_of(const Call& call) {
  return call.real("scale", 0) != 0 ? std::optional(call.real("scale", 0)) : std::nullopt;
}

}  // namespace troupe::detail::onnx::microsoft
