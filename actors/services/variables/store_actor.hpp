#pragma once

#include <deque>
#include <vector>

#include <troupe/variable_store.hpp>

#include "actors/core/supervision/service.hpp"
#include "actors/services/device/device_actor.hpp"
#include "engine/plan/variable_access.hpp"

namespace troupe::detail {

/// The actor behind a `VariableStore`. It owns the table of variables.
///
/// A run writes its updates outside this actor, between its `BeginCommit` and its `FinishCommit`.
/// The table belongs to that run meanwhile, so all other messages wait, in order. They also wait
/// while variables are being copied between the host and a GPU. After a `Stop`, every request is
/// cancelled.
class StoreActor final : public Service {
 public:
  StoreActor(Place place, const VariableStoreOptions& options);

  struct Read {
    std::vector<Variable> variables;
    Reply<std::vector<Tensor>> reply;
  };
  struct Write {
    std::vector<Variable> variables;
    std::vector<Tensor> values;  ///< A null tensor stands for the variable's initial contents.
    Reply<void> reply;
  };
  // A run sends these three in order. `BeginRun` gives it the variables that it reads, and the
  // other two enclose the writing of its updates.
  struct BeginRun {
    VariableAccess* access;
    Reply<void> reply;
  };
  struct BeginCommit {
    VariableAccess* access;
    bool read_variables;
    Reply<void> reply;
  };
  struct FinishCommit {
    VariableAccess* access;
    bool is_abandoned;  ///< The device failed to write the updates.
    Reply<void> reply;
  };
  /// The copies between the host and a GPU have ended. `resume` retries the request that needed
  /// them, or fails it if they failed.
  struct Moved {
    ActionPtr resume;
  };

  template <class Message>
  void on(Message& message) {
    if (is_busy_) {
      waiting_.push_back(delivery(*this, std::move(message)));
    } else if (!stopped_ || std::same_as<Message, Stop>) {
      table_.clear_copy_requests();  // An earlier request that threw may have left some behind.
      handle(message);
    }
  }
  void on(FinishCommit& message);
  void on(Moved& message);

  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

 private:
  void add_details(ActorSnapshot& snapshot) const override;
  void handle(Read& message);
  void handle(Write& message);
  void handle(BeginRun& message);
  void handle(BeginCommit& message);
  void handle(Stop& message);
  /// Starts some of the copies that the table has asked for, and handles `message` again when they
  /// are done.
  template <class Message>
  void copy_then_retry(Message& message);
  Ledger& ledger_on(const DeviceActor& device);
  void handle_waiting();

  std::optional<std::int64_t> max_staleness_;
  VariableTable table_;
  std::shared_ptr<Ledger> gpu_scope_;  // Null unless the options name a scope of a GPU.
  mutable std::mutex ledgers_mutex_;   // Snapshots read `gpu_ledgers_` from any thread.
  std::map<int, std::shared_ptr<Ledger>> gpu_ledgers_;
  bool is_busy_ = false;
  bool stopped_ = false;
  std::deque<ActionPtr> waiting_;
};

}  // namespace troupe::detail
