#pragma once

#include <random>

#include <troupe/troupe.hpp>

#include "engine/ops/size.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {

using Tokens = std::vector<std::int64_t>;

/// A language model of one layer, which is quick enough for thousands of schedules.
struct TinyDecoder {
  static constexpr std::int64_t vocabulary = 16;
  static constexpr std::int64_t positions = 48;
  static constexpr std::int64_t token_bytes = 64;

  /// `edit` may change the logits, which are `[batch, time, vocabulary]`. `is_seen` may hide more
  /// keys, given their places in the cache and those of the queries.
  explicit TinyDecoder(const std::function<Value(const Value&)>& edit = {},
                       const std::function<Value(const Value&, const Value&)>& is_seen = {}) {
    std::mt19937 random(3);  // NOLINT(cert-msc*)
    const auto table = [&](std::int64_t rows, std::int64_t columns) {
      return graph.constant(random_tensor(random, {f32, {rows, columns}}, -1.5, 1.5));
    };
    const Value ids = input("input_ids", i64, {any_dim, any_dim});
    const Value places = input("position_ids", i64, {any_dim, any_dim});
    const Value x = gather(table(vocabulary, 8), ids) + gather(table(positions, 8), places);
    const auto cached = [&](const std::string& name) {
      const Value past = input("past_" + name, f32, {any_dim, 1, any_dim, 8});
      const Value present = concat({past, unsqueeze(matmul(x, table(8, 8)), 1)}, 2);
      signature.outputs.push_back({"present_" + name, present});
      return present;
    };
    const Value k = cached("keys");
    const Value v = cached("values");
    const Value all = detail::positions_below(detail::size_along(k, 2), k);
    const Value own = detail::slice_by(all, {{0, 0 - detail::size_along(ids, 1)}});
    Value mask = less_equal(all, unsqueeze(own, 1));
    if (is_seen) mask = minimum(mask, is_seen(all, unsqueeze(own, 1)));
    const Value seen = squeeze(attention(unsqueeze(x, 1) * 0.3, k, v, {.mask = mask}), 1);
    const Value logits = matmul(tanh(x + seen), table(8, vocabulary));
    signature.outputs.push_back({"logits", edit ? edit(logits) : logits});
  }

  Predictor predictor(const Parent& parent) const {
    return {parent, Session(parent, graph), signature};
  }

  /// The logits after `tokens`, from the plain model with no past.
  std::vector<double> logits_after(const Tokens& tokens) const {
    const std::int64_t count = std::ssize(tokens);
    const auto row = [&](auto element) {
      return Tensor::generate<std::int64_t>({1, count}, [&](std::span<std::int64_t> out) {
        for (std::int64_t i = 0; i < count; ++i) out[i] = element(i);
      });
    };
    const Tensor none = Tensor::full({f32, {1, 1, 0, 8}}, 0);
    const std::vector<double> all =
        as_doubles(evaluate(signature.output("logits"),
                            {{signature.input("input_ids"), row([&](auto i) { return tokens[i]; })},
                             {signature.input("position_ids"), row(std::identity())},
                             {signature.input("past_keys"), none},
                             {signature.input("past_values"), none}}));
    return {all.end() - vocabulary, all.end()};
  }

  Tokens greedy(Tokens tokens, std::int64_t count) const {
    for (std::int64_t i = 0; i < count; ++i) {
      const std::vector<double> logits = logits_after(tokens);
      tokens.push_back(std::ranges::max_element(logits) - logits.begin());
    }
    return {tokens.end() - count, tokens.end()};
  }

  Graph graph;
  Signature signature;

 private:
  Value input(const std::string& name, DType dtype, const Shape& shape) {
    return signature.inputs.emplace_back(NamedValue{name, graph.input(name, dtype, shape)}).value;
  }
};

inline Tokens all_of(const TokenStream& stream) {
  Tokens tokens;
  while (const std::optional<std::int64_t> token = stream.next()) tokens.push_back(*token);
  return tokens;
}

}  // namespace troupe::test
