#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <troupe/graph.hpp>
#include <troupe/memory_scope.hpp>
#include <troupe/parent.hpp>

namespace troupe {

struct VariableStoreOptions {
  /// A run that reads variables and updates some fails with `Errc::stale`, and changes nothing, if
  /// more than this many other changes came between its read and its commit.
  std::optional<std::int64_t> max_staleness;
  std::optional<MemoryScope> memory;  ///< Where its tensors are counted. By default, the root.
  std::string name = "variables";
};

/// Holds the contents of variables, by name, and initialises each when it is first needed. Every
/// read is of one instant, and every change is whole. Sessions that share a store share its
/// variables, even across graphs and devices: each is copied to where it is needed, if it has
/// changed since it was last there. Copies refer to the same store and may be used from any thread.
class VariableStore {
 public:
  explicit VariableStore(const Parent& parent, const VariableStoreOptions& options = {});

  /// Copies nothing, unless from a GPU, and later updates do not change what it gave.
  template <CompletionFor<Tensor> Token = DefaultToken>
  auto async_read(const Variable& variable, Token&& token = {}) const {
    return detail::initiate<Tensor>(
        actor_, "read", [self = *this, variable](auto& reply) { self.start_read(variable, reply); },
        std::forward<Token>(token));
  }
  Tensor read(const Variable& variable) const;

  /// As `read`, for several variables at one instant.
  template <CompletionFor<NamedTensors> Token = DefaultToken>
  auto async_snapshot(std::vector<Variable> variables, Token&& token = {}) const {
    return detail::initiate<NamedTensors>(
        actor_, "snapshot",
        [self = *this, variables = std::move(variables)](auto& reply) {
          self.start_snapshot(variables, reply);
        },
        std::forward<Token>(token));
  }
  NamedTensors snapshot(const std::vector<Variable>& variables) const;

  /// `restore`, for one variable.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_assign(const Variable& variable, const Tensor& value, Token&& token = {}) const {
    return async_restore({variable}, {{variable.name(), value}}, std::forward<Token>(token));
  }
  void assign(const Variable& variable, const Tensor& value) const;

  /// Sets each of `variables` to the tensor of its name. If one is missing or does not fit,
  /// nothing changes.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_restore(std::vector<Variable> variables, NamedTensors values,
                     Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "restore",
        [self = *this, variables = std::move(variables), values = std::move(values)](auto& reply) {
          self.start_write(variables, &values, reply);
        },
        std::forward<Token>(token));
  }
  void restore(const std::vector<Variable>& variables, const NamedTensors& values) const;

  /// Sets `variables` to their initial contents, whatever they hold.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_initialize(std::vector<Variable> variables, Token&& token = {}) const {
    return detail::initiate<void>(
        actor_, "initialize",
        [self = *this, variables = std::move(variables)](auto& reply) {
          self.start_write(variables, nullptr, reply);
        },
        std::forward<Token>(token));
  }
  void initialize(const std::vector<Variable>& variables) const;

 private:
  friend class Session;
  void start_read(const Variable& variable, detail::Reply<Tensor>& reply) const;
  void start_snapshot(const std::vector<Variable>& variables,
                      detail::Reply<NamedTensors>& reply) const;
  void start_write(const std::vector<Variable>& variables, const NamedTensors* values,
                   detail::Reply<void>& reply) const;

  std::shared_ptr<detail::Endpoint> actor_;
};

}  // namespace troupe
