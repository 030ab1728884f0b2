#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "engine/graph/node.hpp"

namespace troupe::detail {

/// The contents of variables, by name. It is for one thread at a time.
class VariableTable {
 public:
  /// One variable's contents. They are on the host, on one GPU, or on both with equal elements.
  struct Contents {
    Tensor host;
    Tensor device{};

    Tensor& side(Device place) { return place.is_cpu() ? host : device; }
    const TensorType& type() const { return (host ? host : device).type(); }
  };
  /// A request to copy a variable to a device, or to the host, where a run needs it.
  struct CopyRequest {
    Contents* contents;
    Device device;
    Origin origin;
  };

  /// `ledger` is charged for contents on the host that nobody else holds.
  explicit VariableTable(std::shared_ptr<Ledger> ledger = nullptr) : ledger_(std::move(ledger)) {}

  Ledger* ledger() const { return ledger_.get(); }
  /// The variable's contents, which are initialised if the variable is new. Throws if the table has
  /// that name with another type. The reference stays valid until `clear`.
  Contents& at(const Node& variable);
  /// Whether `contents` are on `device`. If they are not, it records a `CopyRequest`.
  bool has(Contents& contents, Device device, const Node& variable) {
    return (device.is_cpu() && contents.host) || has_or_request(contents, device, variable);
  }
  /// The copies that the table's owner must make before it retries the call that needed them.
  std::vector<CopyRequest> take_copy_requests() { return std::exchange(copy_requests_, {}); }
  void clear_copy_requests() { copy_requests_.clear(); }
  /// Sets all of `variables`, or none of them if one of `values` has the wrong type. A null tensor
  /// resets its variable to the initial value.
  void assign(std::span<const Node* const> variables, std::vector<Tensor> values);
  void clear() { values_.clear(); }

  /// The number of changes so far.
  std::int64_t version() const { return version_; }
  void count_change() { ++version_; }

 private:
  Contents* find(const Node& variable);
  bool has_or_request(Contents& contents, Device device, const Node& variable);

  std::shared_ptr<Ledger> ledger_;
  std::unordered_map<std::string, Contents> values_;
  std::vector<CopyRequest> copy_requests_;
  std::int64_t version_ = 0;
};

}  // namespace troupe::detail
