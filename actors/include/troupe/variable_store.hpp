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
  /// Bounds how out of date an update may be. If more than this many other changes reach the store
  /// between a run's read of its variables and its commit, the run fails with `Errc::stale` and
  /// changes nothing. By default there is no bound.
  std::optional<std::int64_t> max_staleness{};
  /// The scope that counts the store's tensors. By default it is the root scope.
  std::optional<MemoryScope> memory{};
  std::string name = "variables";
};

/// Holds the contents of variables, by name, and initialises each variable when it is first needed.
/// Every read and every change is atomic, however many variables it covers.
///
/// Sessions that share a store share its variables, even if their graphs or devices differ. A
/// variable is copied to a device when a run needs it there, unless that device already has its
/// current contents. Copies of this object refer to the same store and may be used from any thread.
class VariableStore {
 public:
  explicit VariableStore(const Parent& parent, const VariableStoreOptions& options = {});

  /// Returns the variable's current contents, which later updates do not change. The elements are
  /// copied only if they have to come from a GPU.
  template <CompletionFor<Tensor> Token = DefaultToken>
  auto async_read(const Variable& variable, Token&& token = {}) const {
    return detail::initiate<Tensor>(
        actor_, "read", [self = *this, variable](auto& reply) { self.start_read(variable, reply); },
        std::forward<Token>(token));
  }
  Tensor read(const Variable& variable) const;

  /// Like `read`, for several variables at one instant.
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

  /// Like `restore`, for one variable.
  template <CompletionFor<void> Token = DefaultToken>
  auto async_assign(const Variable& variable, const Tensor& value, Token&& token = {}) const {
    return async_restore({variable}, {{variable.name(), value}}, std::forward<Token>(token));
  }
  void assign(const Variable& variable, const Tensor& value) const;

  /// Sets each of `variables` to the tensor of the same name in `values`. If any tensor is missing
  /// or has the wrong type, the call fails and no variable changes.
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

  /// Resets `variables` to their initial contents.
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
