#include "engine/decoding/decoder.hpp"

#include "engine/decoding/step_analysis.hpp"
#include "engine/graph/ports.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/philox.hpp"

namespace troupe::detail {
namespace {

constexpr Index choice_columns = sizeof(kernels::TokenChoice) / sizeof(double);

LanguageModel language_model_of(const Signature& signature, const DecoderNames& names) {
  const auto find = [](const std::vector<NamedValue>& values, const std::string& name) {
    const auto found = std::ranges::find(values, name, &NamedValue::name);
    return found != values.end() ? found->value : Value();
  };
  const auto get = [&](const std::vector<NamedValue>& values, const std::string& name) {
    if (Value found = find(values, name)) return found;
    fail(Errc::invalid_argument, "the model has no {} \"{}\"",
         &values == &signature.inputs ? "input" : "output", name);
  };
  LanguageModel model{get(signature.inputs, names.tokens), find(signature.inputs, names.mask),
                      find(signature.inputs, names.positions),
                      get(signature.outputs, names.logits)};
  for (const auto& [past, present] :
       cache_names(ports_of(signature.inputs), ports_of(signature.outputs), names))
    model.cache.push_back({past, get(signature.inputs, past), get(signature.outputs, present)});
  if (model.cache.empty()) {
    fail(Errc::invalid_argument,
         "the model has no input such as \"past_key_values.0.key\" with an output such as "
         "\"present.0.key\". Export it with its cache, or give the names that it uses");
  }
  for (const Value& input : {model.tokens, model.mask, model.positions}) {
    if (input && (input.rank() != 2 || (input.shape()[1] != any_dim && input.shape()[1] != 1))) {
      fail(Errc::unsupported, "the input \"{}\" is {}, and not a matrix of any length",
           node_of(input).name(), input.type());
    }
  }
  return model;
}

}  // namespace

std::map<std::string, std::string> cache_names(const std::vector<Port>& inputs,
                                               const std::vector<Port>& outputs,
                                               const DecoderNames& names) {
  if (!names.cache.empty()) return names.cache;
  std::map<std::string, std::string> pairs;
  for (const Port& input : inputs) {
    for (const std::string_view prefix : {"past_key_values", "past"}) {
      if (!input.name.starts_with(prefix)) continue;
      std::string present = "present" + input.name.substr(prefix.size());
      if (std::ranges::count(outputs, present, &Port::name) > 0)
        pairs.emplace(input.name, std::move(present));
    }
  }
  return pairs;
}

Decoder::Decoder(const Signature& model, DecoderNames names)
    : names_(std::move(names)),
      step_(build_step(language_model_of(model, names_))),
      wanted_(step_input(step_.tokens, {i64, {any_dim}})),
      choices_(step_input(step_.tokens, {f64, {any_dim, choice_columns}})),
      position_limit_(detail::position_limit(step_)) {
  Value logits = step_.logits;
  try {
    if (obstacle().empty()) logits = logits_of_rows(step_, wanted_);
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_memory) throw;
    step_.obstacle = fmt::format("{}: {}", error.subject(), error.message());
  }
  next_tokens_ = choose_tokens(logits, choices_);
}

Feeds Decoder::feeds(std::span<const StepPart> parts, Index widest) const {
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
    RowCache row{static_cast<std::byte*>(mutable_data(part.cache)),
                 part.cache.type().bytes() / token_bytes(), part.position};
    for (const Index token : part.tokens) {
      rows->tokens.push_back(token);
      rows->positions.push_back(row.position);
      rows->caches.push_back(row);
      width = std::max(width, ++row.position);
    }
    rows->held.push_back(part.cache);
    if (part.sampling == nullptr) continue;
    const SamplingOptions& options = *part.sampling;
    const std::uint64_t bits = kernels::block_bits({.seed = options.seed}, part.draw)[0];
    rows->wanted.push_back(std::ssize(rows->tokens) - 1);
    rows->choices.push_back({options.temperature, static_cast<double>(options.top_k), options.top_p,
                             kernels::unit_interval<double>(bits)});
  }
  if (rows->wanted.empty()) {  // A model's reshapes may not allow for an empty batch.
    rows->wanted.push_back(0);
    rows->choices.emplace_back();
  }
  if (obstacle().empty()) width = std::max(width, std::min(kernels::round_up(width, 64), widest));

  const auto borrow = [&](const Value& input, const auto& list) {
    const TensorType type{input.dtype(), with_dim(input.shape(), 0, std::ssize(list))};
    return Feed{input, Tensor::borrow(type, list.data(), rows)};
  };
  return {borrow(step_.tokens, rows->tokens), borrow(step_.positions, rows->positions),
          borrow(step_.caches, rows->caches), borrow(wanted_, rows->wanted),
          borrow(choices_, rows->choices),    {step_.width, Tensor::full({u8, {width}}, 0)}};
}

}  // namespace troupe::detail
