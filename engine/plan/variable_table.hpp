#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "engine/graph/node.hpp"

namespace troupe::detail {

/// The contents of variables, by name. It is for one thread at a time.
class VariableTable {
 public:
  /// `ledger` is charged for contents that nobody else holds.
  explicit VariableTable(std::shared_ptr<Ledger> ledger = nullptr) : ledger_(std::move(ledger)) {}

  Ledger* ledger() const { return ledger_.get(); }
  /// Initialises the variable if it is new. Throws if its name is held with another type.
  /// The reference stays valid until `clear`.
  Tensor& at(const Node& variable);
  /// Sets all of `variables` or, if a value does not fit, none. A null value means the initial one.
  void assign(std::span<const Node* const> variables, std::vector<Tensor> values);
  void clear() { values_.clear(); }

  /// The number of changes so far.
  std::int64_t version() const { return version_; }
  void count_change() { ++version_; }

 private:
  Tensor* find(const Node& variable);

  std::shared_ptr<Ledger> ledger_;
  std::unordered_map<std::string, Tensor> values_;
  std::int64_t version_ = 0;
};

}  // namespace troupe::detail
