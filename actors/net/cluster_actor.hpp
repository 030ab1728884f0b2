#pragma once

#include <mutex>

#include "actors/core/actor/weak_map.hpp"
#include "actors/core/supervision/service.hpp"
#include "actors/net/calls.hpp"
#include "actors/net/collectives.hpp"
#include "actors/net/peers.hpp"

namespace troupe::detail {

std::exception_ptr blamed_on_rank(int rank, std::exception_ptr error);

/// One rank's end of a job, and the only user of its transport. MPI cannot wake anybody, so the
/// actor polls, on a timer whose delay grows with the time since anything happened.
///
/// It is the last of its tree to stop. It then says `bye`, and serves the other ranks' logs until
/// each has said so too, or is lost.
class ClusterActor final : public Service, private Messenger::Listener {
 public:
  ClusterActor(Place place, std::unique_ptr<Transport> transport,
               std::chrono::nanoseconds liveness);

  // From any thread.

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Stops the tree of every rank, with `error` blamed on this one. The first cause counts.
  void stop_job(std::exception_ptr error);
  /// For when this rank's own tree is stopped.
  void stop_others();
  /// Why the job is stopping, or null.
  std::exception_ptr cause() const;
  /// `kind`, with a number that counts up. Ranks that make the same things get the same names.
  std::string next_name(const std::string& kind);
  /// Throws if another that is still there has claimed `name`.
  void claim_name(const std::string& name, const std::shared_ptr<void>& holder);
  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }
  /// It waits for the other ranks for as long as they are alive.
  bool has_own_deadline() const override { return true; }

  struct Begin {
    Collective call;
    Reply<Payload> reply;
  };
  struct Offer {  // It replaces an earlier one of that name.
    std::string name;
    CallHandler handler;
  };
  struct Recall {  // Withdraws a call or, with no `id`, stops the caller.
    std::shared_ptr<Caller> caller;
    std::optional<RequestId> id;
  };
  struct Watch {  // `notify(peer, why)` is called once for each rank that will send no more.
    std::function<void(int, std::exception_ptr)> notify;
  };
  struct CloseChannel {  // This rank will make no more calls on it.
    std::string name;
  };
  struct Announce {};  // There is a cause, for the other ranks to hear of.
  struct Poll {};

  void on(Begin& message);
  void on(Call& message);
  void on(Offer& message);
  void on(Recall& message);
  void on(Watch& message) { watch_ = std::move(message.notify); }
  void on(CloseChannel& message) { collectives_.close_channel(message.name); }
  void on(IncomingCalls::Answer& message);
  void on(Withdraw& message);
  void on(Expire& message);
  void on(Announce& message);
  void on(Poll& message);
  void on(Stop& message);

  /// The source of the calls that are withdrawn through this actor's own `withdraw`.
  const std::shared_ptr<Caller> own_calls = std::make_shared<Caller>();

 private:
  using State = Peers::State;

  void add_details(ActorSnapshot& snapshot) const override;
  void take(int peer, Message& message) override;
  void note_sign_of_life(int peer) override { peers_.note_sign_of_life(peer); }
  Tensor make_room(int peer, const Message& message, const TensorType& type) override;
  void note_broken(int peer, const std::string& problem) override;

  void handle(int peer, Message& message);
  IncomingCalls::Return way_back();
  void send_to_all(const Message& message);
  // These two are for any thread, and do nothing if there is a cause already.
  bool set_cause(const std::exception_ptr& cause);
  void adopt_cause(const std::exception_ptr& cause, bool is_own = false);
  void announce();
  void lose(int peer, const std::exception_ptr& cause);
  void note_state(int peer, State state);
  /// Stops the job if a collective waits for a rank that has gone.
  void require_present(int peer);
  std::exception_ptr absence_of(int peer) const;

  /// Polls, does what is due, and sets the timer. `is_news` starts the delay afresh.
  void advance(bool is_news);
  void keep_time(Clock::Time now);
  void take_leave();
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

  Clock::Time last_news_;
  bool has_news_ = false;
  std::optional<Clock::Timer> timer_;
  State own_state_ = State::running;  // What it has told the others.
  emergency::Vector<Reply<void>> stop_replies_;
  bool is_finished_ = false;

  // For any thread.
  mutable std::mutex mutex_;
  std::exception_ptr cause_;
  std::map<std::string, std::int64_t> names_;
  WeakMap<std::string, void> claims_;
  std::vector<std::string> waiting_for_;  // As of the last beat.
};

}  // namespace troupe::detail
