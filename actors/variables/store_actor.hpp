#pragma once

#include <deque>
#include <vector>

#include <troupe/variable_store.hpp>

#include "actors/supervision/service.hpp"
#include "engine/plan/workspace.hpp"

namespace troupe::detail {

/// Owns a table of variables. From a run's BeginCommit to its FinishCommit the table is that
/// run's, and every other message waits in order. After a Stop, every request is cancelled.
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
    Reply<void> reply;
  };

  template <class Message>
  void on(Message& message) {
    if (committing_) {
      waiting_.push_back(delivery(*this, std::move(message)));
    } else if (!stopped_ || std::same_as<Message, Stop>) {
      handle(message);
    }
  }
  void on(FinishCommit& message);

  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

 private:
  void add_details(ActorSnapshot& snapshot) const override {
    snapshot.bytes = table_.ledger()->live_bytes();
  }
  void handle(Read& message);
  void handle(Write& message);
  void handle(Bind& message);
  void handle(BeginCommit& message);
  void handle(Stop& message);

  std::optional<std::int64_t> max_staleness_;
  VariableTable table_;
  bool committing_ = false;
  bool stopped_ = false;
  std::deque<ActionPtr> waiting_;
};

}  // namespace troupe::detail
