#include "actors/runtime/agreement.hpp"

#include <boost/container_hash/hash.hpp>
#include <unordered_map>

#include "engine/graph/node.hpp"
#include "engine/ops/control.hpp"

namespace troupe::detail {
namespace {

std::size_t hash_of_own_part(const Node& node) {
  std::size_t hash =
      boost::hash_value(fmt::format("{} {} {}", node.kind_name(), node.label, node.type));
  if (const auto* builtin = dynamic_cast<const Builtin*>(node.op.get())) {
    for (const Attributes::Entry& entry : builtin->attributes().entries())
      boost::hash_combine(hash, entry.numbers);
  }
  if (const auto* control = dynamic_cast<const ControlOp*>(node.op.get())) {
    for (const Subgraph& subgraph : control->subgraphs()) {
      for (const Node* inner : subgraph.nodes())
        boost::hash_combine(hash, hash_of_own_part(*inner));
    }
  }
  boost::hash_combine(hash, node.result);
  if (node.constant) {
    const std::span<const std::byte> bytes = node.constant.bytes();
    boost::hash_combine(
        hash, std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  }
  return hash;
}

/// A schedule is a function, so ranks can only compare samples of it.
std::string rates_of(const optim::Schedule& rate) {
  return fmt::format("rates {}, {} and {} at steps 0, 100 and 10000", rate(0), rate(100),
                     rate(10'000));
}

void require_same_settings(JobSettings own, JobSettings first) {
  for (const auto& setting : own) first.try_emplace(setting.first, "none");
  for (const auto& [name, wanted] : first) {
    const std::string& given = own.try_emplace(name, "none").first->second;
    if (given == wanted) continue;
    fail(Errc::invalid_argument, "it disagrees with rank 0 on {}: {} against {}", name, given,
         wanted);
  }
}

}  // namespace

std::string fingerprint(std::span<const Value> values) {
  std::vector<const Node*> roots;
  for (const Value& value : values) {
    if (value) roots.push_back(&node_of(value));
  }
  // The nodes' ids are left out, since they depend on what else has been added to the graph.
  std::unordered_map<const Node*, std::size_t> hashes;
  for (const Node* node : ancestry(roots)) {
    std::size_t hash = hash_of_own_part(*node);
    for (const Node* input : node->inputs) boost::hash_combine(hash, hashes[input]);
    hashes[node] = hash;
  }
  std::size_t all = 0;
  for (const Node* root : roots) boost::hash_combine(all, hashes[root]);
  return fmt::format("{:016x}", all);
}

JobSettings settings_of(const Graph& graph, std::span<const Value> values) {
  // Settings are compared in order of their names. A differing hash explains the least, so its name
  // is chosen to sort last.
  JobSettings settings{{"the graph's seed", std::to_string(graph.impl()->seed())},
                       {"what the model computes", "the fingerprint " + fingerprint(values)}};
  for (const Variable& variable : graph.variables())
    settings[fmt::format("the variable \"{}\"", variable.name())] = to_string(variable.type());
  return settings;
}

void add_metadata(JobSettings& settings, const Metadata& metadata) {
  for (const auto& [key, value] : metadata) settings[fmt::format("\"{}\"", key)] = value;
}

std::string text_of(const optim::Rule& rule) {
  if (const auto* sgd = std::get_if<optim::Sgd>(&rule))
    return fmt::format("SGD({}, {}) with {}", sgd->momentum, sgd->nesterov, rates_of(sgd->rate));
  if (const auto* rms = std::get_if<optim::RmsProp>(&rule))
    return fmt::format("RMSprop({}, {}) with {}", rms->alpha, rms->epsilon, rates_of(rms->rate));
  const auto& adam = std::get<optim::Adam>(rule);
  return fmt::format("Adam({}, {}, {}, {}) with {}", adam.beta1, adam.beta2, adam.epsilon,
                     adam.weight_decay, rates_of(adam.rate));
}

Task<> agree(Channel ranks, JobSettings settings) {
  Payload own;
  for (const auto& [name, value] : settings) own.texts.insert(own.texts.end(), {name, value});
  const Payload given = co_await ranks.broadcast(std::move(own));
  JobSettings first;
  for (std::size_t i = 0; i < given.texts.size(); i += 2)
    first[given.texts[i]] = given.texts[i + 1];
  try {
    require_same_settings(std::move(settings), std::move(first));
  } catch (...) {
    ranks.cluster().stop_job(std::current_exception());
    throw;
  }
  co_await ranks.barrier();
}

Task<> share_variables(Channel ranks, VariableStore store, std::vector<Variable> variables) {
  Payload payload;
  if (ranks.rank() == 0) {
    const NamedTensors own = co_await store.async_snapshot(variables);
    payload.add(own);
  }
  payload = co_await ranks.broadcast(std::move(payload));
  if (ranks.rank() == 0) co_return;
  NamedTensors given = payload.named();
  payload = Payload();
  co_await store.async_restore(std::move(variables), std::move(given));
}

}  // namespace troupe::detail
