#include "engine/decoding/language_model.hpp"

#include "engine/graph/node.hpp"
#include "engine/graph/ports.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

Value find_port(const std::vector<NamedValue>& ports, const std::string& name) {
  const auto found = std::ranges::find(ports, name, &NamedValue::name);
  return found != ports.end() ? found->value : Value();
}

Value get_port(const std::vector<NamedValue>& ports, const char* kind, const std::string& name) {
  if (Value found = find_port(ports, name)) return found;
  fail(Errc::invalid_argument, "the model has no {} \"{}\"", kind, name);
}

int time_axis_of(const std::string& name, const Value& past) {
  const auto dims = past.shape().dims();
  if (dims.empty() || std::count(dims.begin() + 1, dims.end(), any_dim) > 1) {
    fail(Errc::unsupported, "\"{}\" is {}, but may leave open only its first axis and its length",
         name, past.type());
  }
  const auto open = std::find(dims.begin() + 1, dims.end(), any_dim);
  return open != dims.end() ? static_cast<int>(open - dims.begin()) : -1;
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

LanguageModel::LanguageModel(const Signature& signature, const DecoderNames& names)
    : tokens(get_port(signature.inputs, "input", names.tokens)),
      mask(find_port(signature.inputs, names.mask)),
      positions(find_port(signature.inputs, names.positions)),
      logits(get_port(signature.outputs, "output", names.logits)) {
  const auto pairs = cache_names(ports_of(signature.inputs), ports_of(signature.outputs), names);
  if (pairs.empty()) {
    fail(Errc::invalid_argument,
         "the model has no input such as \"past_key_values.0.key\" with an output such as "
         "\"present.0.key\". Export it with its cache, or give the names that it uses");
  }
  for (const auto& [name, output] : pairs) {
    const Value past = get_port(signature.inputs, "input", name);
    cache.push_back(
        {name, past, get_port(signature.outputs, "output", output), time_axis_of(name, past)});
  }
  for (const auto& [name, input] : signature.inputs) {
    if (pairs.contains(name)) continue;
    if (name != names.tokens && name != names.mask && name != names.positions)
      fail(Errc::unsupported, "a generator has nothing to give for the input \"{}\"", name);
    if (input.rank() != 2 || input.shape()[1] != any_dim) {
      fail(Errc::unsupported, "the input \"{}\" is {}, and not a matrix of any length", name,
           input.type());
    }
  }
  if (logits.rank() < 2 || vocabulary_size() < 1 || vocabulary_size() > INT32_MAX)
    fail(Errc::unsupported, "the last axis of the logits, {}, is no vocabulary", logits.type());
}

Value LanguageModel::new_input(const TensorType& type) const {
  GraphData& graph = *node_of(tokens).graph;
  return graph.add({.kind = Node::Kind::input, .type = type, .prefix = graph.intern("")});
}

}  // namespace troupe::detail
