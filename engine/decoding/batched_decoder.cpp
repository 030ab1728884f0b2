#include "engine/decoding/decoder.hpp"
#include "engine/decoding/step_analysis.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

/// Runs a `StepGraph`. A cache is one tensor of bytes, which the steps write to.
class BatchedDecoder final : public Decoder {
 public:
  BatchedDecoder(const LanguageModel& model, StepGraph step, Index position_limit)
      : Decoder({model.vocabulary_size(), step.token_bytes, position_limit}),
        step_(std::move(step)),
        wanted_(model.new_input({i64, {any_dim}})),
        choices_(model.new_input({f64, {any_dim, choice_columns}})),
        next_tokens_(choose_tokens(logits_of_rows(step_, wanted_), choices_)) {}

  Cache new_cache(Index capacity, Ledger* ledger) const override {
    return {allocate_tensor({u8, {capacity * facts.token_bytes}}, ledger, {"cache"})};
  }

  std::span<const Value> fetches() const override { return {&next_tokens_, 1}; }

  Feeds feeds(std::span<const StepPart> parts, Index widest) const override {
    struct Rows {
      std::vector<Index> tokens;
      std::vector<Index> positions;
      std::vector<RowCache> caches;
      std::vector<Index> wanted;
      std::vector<kernels::TokenChoice> choices;
      std::vector<Tensor> held;
    };
    const auto rows = std::make_shared<Rows>();
    Index width = 0;
    for (const StepPart& part : parts) {
      RowCache row{static_cast<std::byte*>(mutable_data(part.cache[0])),
                   part.cache[0].type().bytes() / facts.token_bytes, part.position};
      for (const Index token : part.tokens) {
        rows->tokens.push_back(token);
        rows->positions.push_back(row.position);
        rows->caches.push_back(row);
        width = std::max(width, ++row.position);
      }
      rows->held.push_back(part.cache[0]);
      if (part.sampling == nullptr) continue;
      rows->wanted.push_back(std::ssize(rows->tokens) - 1);
      rows->choices.push_back(part.choice());
    }
    if (rows->wanted.empty()) {  // A model's reshapes may not allow for an empty batch.
      rows->wanted.push_back(0);
      rows->choices.emplace_back();
    }
    width = std::max(width, std::min(kernels::round_up(width, 64), widest));

    const auto borrow = [&](const Value& input, const auto& list) {
      const TensorType type{input.dtype(), with_dim(input.shape(), 0, std::ssize(list))};
      return Feed{input, Tensor::borrow(type, list.data(), rows)};
    };
    return {borrow(step_.tokens, rows->tokens), borrow(step_.positions, rows->positions),
            borrow(step_.caches, rows->caches), borrow(wanted_, rows->wanted),
            borrow(choices_, rows->choices),    {step_.width, Tensor::full({u8, {width}}, 0)}};
  }

 private:
  StepGraph step_;
  Value wanted_;
  Value choices_;
  Value next_tokens_;
};

}  // namespace

std::shared_ptr<const Decoder> batched_decoder(const LanguageModel& model, StepGraph step,
                                               Index position_limit) {
  return std::make_shared<const BatchedDecoder>(model, std::move(step), position_limit);
}

}  // namespace troupe::detail
