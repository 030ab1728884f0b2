#include <troupe/variable_store.hpp>

#include "actors/services/variables/store_actor.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe {

using namespace detail;

namespace {

/// Reads `variables`, and answers `reply` with `convert(values)`.
template <class T, class Convert>
void read_as(Endpoint& store, const std::vector<Variable>& variables, Reply<T>& reply,
             Convert convert) {
  send(static_cast<StoreActor&>(store),
       StoreActor::Read{variables, converting<std::vector<Tensor>>(reply, convert)});
}

}  // namespace

VariableStore::VariableStore(const Parent& parent, const VariableStoreOptions& options)
    : actor_(launch<StoreActor>(parent, options.name, options)) {}

void VariableStore::start_read(const Variable& variable, Reply<Tensor>& reply) const {
  read_as(*actor_, {variable}, reply, [](const std::vector<Tensor>& values) { return values[0]; });
}

void VariableStore::start_snapshot(const std::vector<Variable>& variables,
                                   Reply<NamedTensors>& reply) const {
  read_as(*actor_, variables, reply, [variables](const std::vector<Tensor>& values) {
    NamedTensors named;
    for (std::size_t i = 0; i < values.size(); ++i) named.emplace(variables[i].name(), values[i]);
    return named;
  });
}

void VariableStore::start_write(const std::vector<Variable>& variables, const NamedTensors* values,
                                Reply<void>& reply) const {
  std::vector<Tensor> ordered(variables.size());
  for (std::size_t i = 0; values != nullptr && i < variables.size(); ++i) {
    const auto found = values->find(variables[i].name());
    if (found == values->end() || !found->second) {
      fail(Errc::not_found, "there is no tensor for the variable \"{}\"", variables[i].name());
    }
    ordered[i] = found->second;
  }
  send(static_cast<StoreActor&>(*actor_),
       StoreActor::Write{variables, std::move(ordered), std::move(reply)});
}

Tensor VariableStore::read(const Variable& variable) const {
  return block<Tensor>(*actor_, "read", [&](auto& reply) { start_read(variable, reply); });
}

NamedTensors VariableStore::snapshot(const std::vector<Variable>& variables) const {
  return block<NamedTensors>(*actor_, "snapshot",
                             [&](auto& reply) { start_snapshot(variables, reply); });
}

void VariableStore::assign(const Variable& variable, const Tensor& value) const {
  restore({variable}, {{variable.name(), value}});
}

void VariableStore::restore(const std::vector<Variable>& variables,
                            const NamedTensors& values) const {
  block<void>(*actor_, "restore", [&](auto& reply) { start_write(variables, &values, reply); });
}

void VariableStore::initialize(const std::vector<Variable>& variables) const {
  block<void>(*actor_, "initialize", [&](auto& reply) { start_write(variables, nullptr, reply); });
}

}  // namespace troupe
