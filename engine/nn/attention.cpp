#include <troupe/nn.hpp>
#include <troupe/ops.hpp>

#include "engine/ops/builtin.hpp"
#include "engine/ops/size.hpp"

namespace troupe::nn {
namespace {

AttentionConfig checked(AttentionConfig config, std::int64_t features) {
  if (config.heads < 1 || features % config.heads != 0) {
    detail::fail(Errc::invalid_argument, "{} features cannot be split into {} heads", features,
                 config.heads);
  }
  if (config.key_heads == 0) config.key_heads = config.heads;
  if (config.key_heads < 0 || config.heads % config.key_heads != 0) {
    detail::fail(Errc::invalid_argument, "{} heads cannot be split among {} key heads",
                 config.heads, config.key_heads);
  }
  return config;
}

/// `x`, with its last `count` axes reshaped to `lengths`. Any of the other axes may be open.
Value with_last_axes(const Value& x, int count, const detail::Dims& lengths) {
  detail::Sizes sizes = detail::sizes_of(x);
  sizes.resize(sizes.size() - count);
  sizes.insert(sizes.end(), lengths.begin(), lengths.end());
  return detail::reshape_to(x, sizes);
}

}  // namespace

Attention::Attention(const Graph& scope, std::int64_t features, const AttentionConfig& its_config,
                     const Initializer& initializer)
    : config(checked(its_config, features)),
      query(scope.scope("query"), features, features, initializer),
      key(scope.scope("key"), features, features / config.heads * config.key_heads, initializer),
      value(scope.scope("value"), features, features / config.heads * config.key_heads,
            initializer),
      output(scope.scope("output"), features, features, initializer) {}

Value Attention::operator()(const Arg& x, const Value& mask) const { return cross(x, x, mask); }

Value Attention::cross(const Arg& x, const Arg& memory, const Value& mask) const {
  for (const Arg& sequence : {x, memory}) {
    if (sequence.rank() >= 2) continue;
    detail::reject("attention", sequence,
                   detail::make_error(Errc::shape_mismatch, "{} is not [..., time, features]",
                                      sequence.type()));
  }
  const std::int64_t features = output.bias.shape()[0];
  const auto in_heads = [&](const Value& projected, std::int64_t heads) {
    return Arg(with_last_axes(projected, 1, {heads, features / config.heads}), x.where());
  };
  const Value mixed =
      attention(in_heads(query(x), config.heads), in_heads(key(memory), config.key_heads),
                in_heads(value(memory), config.key_heads),
                {.mask = mask, .causal = config.causal, .layout = HeadLayout::time_first});
  return output(with_last_axes(mixed, 2, {features}));
}

}  // namespace troupe::nn
