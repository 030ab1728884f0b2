#pragma once

#include <mutex>

#include "actors/core/actor/weak_map.hpp"
#include "actors/core/supervision/service.hpp"
#include "actors/net/calls.hpp"
#include "actors/net/collectives.hpp"
#include "actors/net/peers.hpp"

namespace troupe::detail {

/// Wraps `error` in an `Error` whose subject is that rank.
std::exception_ptr blamed_on_rank(int rank, std::exception_ptr error);

/// This rank's connection to the other ranks, and the only user of the transport. It runs the
/// collectives and the remote calls, and exchanges heartbeats. MPI cannot signal that a message has
/// come, so the actor polls on a timer, whose delay grows with the time since the last activity.
///
/// The first failure on any rank becomes the job's cause. Each rank that learns of the cause stops
/// its tree, and sends `stop` to all.
///
/// With or without a failure, this actor stops after the workers, servers and sinks of its tree. It
/// then sends `bye`, but goes on serving calls, since other ranks may still be writing logs through
/// this one. Once every rank has sent `bye` or is lost, it sends `end`. Once every rank has sent
/// `end` or is lost, it closes the transport.
class ClusterActor final : public Service, private Messenger::Listener {
 public:
  ClusterActor(Place place, std::unique_ptr<Transport> transport,
               std::chrono::nanoseconds liveness);

  // From any thread.

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Stops the tree of every rank, with `error` blamed on this rank. Only the first cause is kept.
  void stop_job(std::exception_ptr error);
  /// Stops the trees of the other ranks. The caller stops this rank's tree.
  void stop_others();
  /// Why the job is stopping, or null.
  std::exception_ptr cause() const;
  /// Returns "kind#1", then "kind#2", and so on. So ranks that make the same objects in the same
  /// order give them the same names.
  std::string next_name(const std::string& kind);
  /// Reserves `name` for as long as `holder` lives. Throws `Errc::already_exists` if it is taken.
  void claim_name(const std::string& name, const std::shared_ptr<void>& holder);
  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }
  /// Its stop waits for the other ranks for as long as they send heartbeats.
  bool has_own_deadline() const override { return true; }

  /// Starts this rank's part of a collective.
  struct Begin {
    Collective call;
    Reply<Payload> reply;
  };
  struct Offer {  // Registers a handler, in place of any earlier one of that name.
    std::string name;
    CallHandler handler;
  };
  struct WithdrawCalls {  // With no `id`, withdraws all of the caller's calls and refuses its later
                          // ones.
    std::shared_ptr<Caller> caller;
    std::optional<RequestId> id;
  };
  struct Watch {  // `notify(peer, why)` is called once for each rank that will send no more.
    std::function<void(int, std::exception_ptr)> notify;
  };
  struct CloseChannel {  // This rank will make no more calls on it.
    std::string name;
  };
  struct Announce {};  // The job has a cause, which the other ranks must be told.
  struct Poll {};

  void on(Begin& message);
  void on(Call& message);
  void on(Offer& message);
  void on(WithdrawCalls& message);
  void on(Watch& message) { watch_ = std::move(message.notify); }
  void on(CloseChannel& message) { collectives_.close_channel(message.name); }
  void on(IncomingCalls::Answer& message);
  void on(Withdraw& message);
  void on(Expire& message);
  void on(Announce& message);
  void on(Poll& message);
  void on(Stop& message);

  /// The caller of the calls whose endpoint is this actor itself, such as `Cluster::send`.
  const std::shared_ptr<Caller> own_calls = std::make_shared<Caller>();

 private:
  using State = Peers::State;

  void add_details(ActorSnapshot& snapshot) const override;
  void take(int peer, Message& message) override;
  void note_alive(int peer) override { peers_.note_alive(peer); }
  Tensor receive_buffer(int peer, const Message& message, const TensorType& type) override;
  void note_broken(int peer, const std::string& problem) override;

  void handle(int peer, Message& message);
  IncomingCalls::Return answer_sender();
  void send_to_all(const Message& message);
  // These two may be called from any thread, and do nothing if the job already has a cause.
  // `set_cause` only records it. `adopt_cause` also stops this rank's tree and tells the other
  // ranks.
  bool set_cause(const std::exception_ptr& cause);
  void adopt_cause(const std::exception_ptr& cause, bool is_own = false);
  void announce();
  /// Treats `peer` as dead: stops the job, and fails whatever waits for that rank.
  void lose(int peer, const std::exception_ptr& cause);
  void note_state(int peer, State state);
  /// If `peer` is no longer running, fails the collectives that wait for it, and stops the job if
  /// there were any.
  void require_present(int peer);
  /// The error for a receive from a rank that will send no more.
  std::exception_ptr absence_error(int peer) const;

  /// Polls the transport, does what is due, and sets the next poll. `is_activity` resets the delay
  /// to its minimum.
  void advance(bool is_activity);
  void exchange_heartbeats(Clock::Time now);
  void advance_shutdown();
  void set_next_poll(Clock::Time now);

  std::shared_ptr<Ledger> ledger_ = make_ledger();
  Messenger messenger_;
  const int rank_ = messenger_.rank();
  const int size_ = messenger_.size();
  Peers peers_;
  Collectives collectives_;
  OutgoingCalls outgoing_{messenger_, clock()};
  IncomingCalls incoming_{messenger_};
  std::function<void(int, std::exception_ptr)> watch_;

  Clock::Time last_activity_;
  bool has_activity_ = false;
  std::optional<Clock::Timer> timer_;
  State own_state_ = State::running;  // What this rank has told the others.
  emergency::Vector<Reply<void>> stop_replies_;
  bool is_finished_ = false;

  // For any thread.
  mutable std::mutex mutex_;
  std::exception_ptr cause_;
  std::map<std::string, std::int64_t> names_;
  WeakMap<std::string, void> claims_;
  std::vector<std::string> waiting_for_;  // For snapshots, as of the last heartbeat.
};

}  // namespace troupe::detail
