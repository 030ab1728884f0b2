#pragma once

#include <deque>
#include <vector>

#include <troupe/variable_store.hpp>

#include "actors/core/supervision/service.hpp"
#include "actors/services/device/device_actor.hpp"
#include "engine/plan/workspace.hpp"

namespace troupe::detail {

/// Owns a table of variables. From a run's BeginCommit to its FinishCommit the table is that
/// run's, and every other message waits in order. They also wait while variables are copied to
/// where a request needs them. After a Stop, every request is cancelled.
class StoreActor final : public Service {
 public:
  StoreActor(Place place, const VariableStoreOptions& options);

  struct Read {
    std::vector<Variable> variables;
    Reply<std::vector<Tensor>> reply;
  };
  struct Write {
    std::vector<Variable> variables;
    std::vector<Tensor> values;  ///< Null for the initial contents.
    Reply<void> reply;
  };
  // The three steps of a run.
  struct Bind {
    Workspace* workspace;
    Reply<void> reply;
  };
  struct BeginCommit {
    Workspace* workspace;
    bool read_variables;
    Reply<void> reply;
  };
  struct FinishCommit {
    Workspace* workspace;
    bool is_abandoned;  ///< The device has failed to write it.
    Reply<void> reply;
  };
  /// Copies have been made, or have failed.
  struct Moved {
    ActionPtr resume;
  };

  template <class Message>
  void on(Message& message) {
    if (is_busy_) {
      waiting_.push_back(delivery(*this, std::move(message)));
    } else if (!stopped_ || std::same_as<Message, Stop>) {
      table_.forget_wants();  // Of a request that threw.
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
  void handle(Bind& message);
  void handle(BeginCommit& message);
  void handle(Stop& message);
  /// Meets some of the table's wants, and then handles `message` again.
  template <class Message>
  void copy_then_retry(Message& message);
  Ledger& ledger_on(const DeviceActor& device);
  void handle_waiting();

  std::optional<std::int64_t> max_staleness_;
  VariableTable table_;
  std::shared_ptr<Ledger> gpu_scope_;  // If the options' scope is of a GPU.
  mutable std::mutex ledgers_mutex_;   // Snapshots come from any thread.
  std::map<int, std::shared_ptr<Ledger>> gpu_ledgers_;
  bool is_busy_ = false;
  bool stopped_ = false;
  std::deque<ActionPtr> waiting_;
};

}  // namespace troupe::detail
