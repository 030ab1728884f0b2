#include "engine/decoding/decoder.hpp"
#include "engine/ops/size.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

/// The type of a past of `length` tokens, for one sequence.
TensorType past_type(const LanguageModel::CachePair& pair, Index length) {
  Shape shape = pair.past.shape();
  if (shape[0] == any_dim) shape = with_dim(shape, 0, 1);
  return {pair.past.dtype(), pair.time_axis < 0 ? shape : with_dim(shape, pair.time_axis, length)};
}

Index plain_token_bytes(const LanguageModel& model) {
  Index bytes = 0;
  for (const LanguageModel::CachePair& pair : model.cache) {
    if (pair.time_axis >= 0 && __builtin_add_overflow(bytes, past_type(pair, 1).bytes(), &bytes))
      fail(Errc::unsupported, "the cache of one token has more than 2^63 bytes");
  }
  return std::max<Index>(bytes, 1);
}

/// Runs the model as it was exported, and feeds each step the cache that the last one gave. That
/// assumes nothing about what the model does, but the model copies its cache in each step.
class PlainDecoder final : public Decoder {
 public:
  PlainDecoder(LanguageModel model, Index position_limit, std::string obstacle)
      : Decoder({model.vocabulary_size(), plain_token_bytes(model), position_limit,
                 std::move(obstacle)}),
        model_(std::move(model)),
        choice_(model_.new_input({f64, {1, choice_columns}})) {
    const Value rows = reshape_to(model_.logits, {-1, facts.vocabulary_size});
    fetches_.push_back(choose_tokens(cast(slice(rows, {{0, -1}}), f32), choice_));
    for (const LanguageModel::CachePair& pair : model_.cache) fetches_.push_back(pair.present);
  }

  Cache new_cache(Index /*capacity*/, Ledger* /*ledger*/) const override {
    Cache cache;
    cache.reserve(model_.cache.size());
    for (const LanguageModel::CachePair& pair : model_.cache)
      cache.push_back(Tensor::full(past_type(pair, 0), 0));
    return cache;
  }

  std::span<const Value> fetches() const override { return fetches_; }

  Feeds feeds(std::span<const StepPart> parts, Index /*widest*/) const override {
    const StepPart& part = parts[0];
    const kernels::TokenChoice choice =
        part.sampling != nullptr ? part.choice() : kernels::TokenChoice();
    Feeds all{{choice_, copy_to_tensor(choice_.type(), &choice, nullptr, {})}};
    const auto feed_row = [&](const Value& input, Index length, auto element) {
      if (!input) return;
      const Tensor row = Tensor::generate<Index>({1, length}, [&](std::span<Index> out) {
        for (Index i = 0; i < length; ++i) out[i] = element(i);
      });
      all.push_back({input, row.cast(input.dtype())});
    };
    const Index count = std::ssize(part.tokens);
    feed_row(model_.tokens, count, [&](Index i) { return part.tokens[i]; });
    feed_row(model_.positions, count, [&](Index i) { return part.position + i; });
    feed_row(model_.mask, part.position + count, [](Index) { return 1; });
    for (std::size_t i = 0; i < part.cache.size(); ++i)
      all.push_back({model_.cache[i].past, part.cache[i]});
    return all;
  }

 private:
  LanguageModel model_;
  Value choice_;
  std::vector<Value> fetches_;
};

}  // namespace

std::shared_ptr<const Decoder> plain_decoder(const LanguageModel& model, Index position_limit,
                                             std::string obstacle) {
  return std::make_shared<const PlainDecoder>(model, position_limit, std::move(obstacle));
}

}  // namespace troupe::detail
