#include "actors/net/cluster_actor.hpp"

#include "actors/core/scheduler/errors.hpp"
#include "actors/core/supervision/supervisor_actor.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

using std::chrono::nanoseconds;

constexpr std::string_view own_version = TROUPE_VERSION;

// The delay between polls is the time since the last activity, divided by this. So polling adds at
// most a sixteenth to the time that an answer takes.
constexpr int delay_divisor = 16;
constexpr nanoseconds least_delay = std::chrono::microseconds(2);
constexpr nanoseconds longest_delay = std::chrono::milliseconds(50);
// Over TCP, a large tensor moves only as fast as its ranks fill and empty their sockets.
constexpr nanoseconds longest_delay_for_bodies = std::chrono::microseconds(200);

std::exception_ptr unavailable_rank(int rank, std::string why) {
  return blamed_on_rank(rank, std::make_exception_ptr(Error(Errc::unavailable, std::move(why))));
}

}  // namespace

std::exception_ptr blamed_on_rank(int rank, std::exception_ptr error) {
  return emergency::error_from(
      [&] { return Error::blame(fmt::format("rank {}", rank), std::move(error)); });
}

ClusterActor::ClusterActor(Place place, std::unique_ptr<Transport> transport, nanoseconds liveness)
    : Service(std::move(place), "cluster", Role::link),
      messenger_(std::move(transport), *this),
      peers_(rank_, size_, liveness, clock().now()),
      collectives_(messenger_, host()->isa, *ledger_),
      last_activity_(clock().now()) {}

void ClusterActor::stop_job(std::exception_ptr error) {
  adopt_cause(blamed_on_rank(rank_, std::move(error)), true);
}

void ClusterActor::stop_others() {
  const Error stopped(Errc::cancelled, "its runtime was stopped");
  if (size_ > 1 && set_cause(blamed_on_rank(rank_, std::make_exception_ptr(stopped))))
    send(*this, Announce{});
}

bool ClusterActor::set_cause(const std::exception_ptr& cause) {
  const std::lock_guard lock(mutex_);
  if (cause_) return false;
  cause_ = cause;
  return true;
}

void ClusterActor::adopt_cause(const std::exception_ptr& cause, bool is_own) {
  if (!set_cause(cause)) return;
  // Stop the tree before any call fails, so that no worker is restarted because of that failure.
  SupervisorActor& root = *place().parent();
  if (!root.is_ending()) {
    // A failure of this rank has already been reported where it happened.
    if (!is_own && !is_cancellation(cause)) root.ensure_reported(cause, cause, false);
    root.announce(TreeEvent::Kind::job_stopped, path(), cause);
    root.stop_because(cause, {});
  }
  send(*this, Announce{});
}

std::exception_ptr ClusterActor::cause() const {
  const std::lock_guard lock(mutex_);
  return cause_;
}

std::string ClusterActor::next_name(const std::string& kind) {
  const std::lock_guard lock(mutex_);
  return fmt::format("{}#{}", kind, ++names_[kind]);
}

void ClusterActor::claim_name(const std::string& name, const std::shared_ptr<void>& holder) {
  const std::lock_guard lock(mutex_);
  std::weak_ptr<void>& claim = claims_[name];
  if (!claim.expired()) fail(Errc::already_exists, "rank {} already shares a {}", rank_, name);
  claim = holder;
}

void ClusterActor::add_details(ActorSnapshot& snapshot) const {
  snapshot.bytes = ledger_->live_bytes();
  const std::lock_guard lock(mutex_);
  if (snapshot.mailbox > 0) snapshot.waiting_for = waiting_for_;
}

void ClusterActor::on(Begin& message) {
  if (const std::exception_ptr stopping = cause()) std::rethrow_exception(stopping);
  if (own_state_ != State::running) return;
  try {
    collectives_.start(std::move(message.call), message.reply);
  } catch (...) {
    stop_job(std::current_exception());
  }
  for (int peer = 0; peer < size_; ++peer) require_present(peer);
  advance(true);
}

void ClusterActor::on(Call& message) {
  if (message.caller->has_stopped || own_state_ >= State::left) {
    if (const std::exception_ptr stopping = cause()) message.reply.fail(stopping);
    return;
  }
  if (peers_.state(message.peer) == State::lost) std::rethrow_exception(cause());
  outgoing_.start(message, [this](Clock::Time deadline, RequestId id) {
    return send_at(*this, deadline, Expire{id});
  });
  advance(true);
}

void ClusterActor::on(Offer& message) {
  if (is_finished_) return;
  incoming_.offer(message.name, std::move(message.handler), answer_sender());
  advance(true);
}

void ClusterActor::on(WithdrawCalls& message) {
  if (!message.id) message.caller->has_stopped = true;
  outgoing_.withdraw(*message.caller, message.id);
  advance(true);
}

void ClusterActor::on(IncomingCalls::Answer& message) {
  incoming_.send_answer(std::move(message));
  advance(true);
}

void ClusterActor::on(Withdraw& message) {
  collectives_.withdraw(message.id);
  outgoing_.withdraw(*own_calls, message.id);
  advance(true);
}

void ClusterActor::on(Expire& message) {
  outgoing_.expire(message.id);
  advance(true);
}

void ClusterActor::on(Announce& /*message*/) {
  announce();
  advance(true);
}

void ClusterActor::on(Poll& /*message*/) { advance(false); }

void ClusterActor::on(Stop& message) {
  stop_replies_.push_back(std::move(message.reply));
  if (own_state_ < State::left) {
    announce();
    own_state_ = State::left;
    outgoing_.withdraw(*own_calls, std::nullopt);
    incoming_.stop_waiting();
    send_to_all({Topic::bye});
  }
  advance(true);
}

IncomingCalls::Return ClusterActor::answer_sender() {
  return [self = shared(*this)](IncomingCalls::Answer answer) { send(*self, std::move(answer)); };
}

void ClusterActor::send_to_all(const Message& message) {
  for (int peer = 0; peer < size_; ++peer) messenger_.send(peer, message);
}

// Every rank passes the cause on to all. A collective fails only once a rank that it waits for has
// sent `stop` itself, and messages between two ranks stay in order. So a third rank's `stop` cannot
// fail a collective by overtaking its last messages.
void ClusterActor::announce() {
  const std::exception_ptr stopping = cause();
  if (!stopping || own_state_ != State::running) return;
  own_state_ = State::stopping;
  send_to_all({.topic = Topic::stop, .payload = {.errors = {stopping}}});
}

void ClusterActor::take(int peer, Message& message) {
  has_activity_ = has_activity_ || message.topic != Topic::heartbeat;
  try {
    handle(peer, message);
  } catch (...) {
    stop_job(std::current_exception());
  }
}

void ClusterActor::handle(int peer, Message& message) {
  switch (message.topic) {
    case Topic::heartbeat:
      if (message.name == own_version) break;
      fail(Errc::invalid_argument, "it runs troupe {}, but rank {} runs {}", own_version, peer,
           message.name);
    case Topic::check:
    case Topic::up:
    case Topic::down: collectives_.take(peer, message); break;
    case Topic::call: incoming_.take(peer, message, answer_sender()); break;
    case Topic::withdraw: incoming_.withdraw(peer, message.id); break;
    case Topic::answer:
    case Topic::failure: outgoing_.take_answer(message, cause()); break;
    case Topic::stop:
      adopt_cause(message.payload.errors.at(0));
      note_state(peer, State::stopping);
      break;
    case Topic::lost:
      // If this rank is the one that was given up, no other rank will answer it, so all of them are
      // lost to it.
      for (int other = 0; other < size_; ++other) {
        if (other != rank_ && (other == message.id || rank_ == message.id))
          lose(other, message.payload.errors.at(0));
      }
      break;
    case Topic::bye: note_state(peer, State::left); break;
    case Topic::end: note_state(peer, State::ended);
  }
}

Tensor ClusterActor::receive_buffer(int peer, const Message& message, const TensorType& type) {
  has_activity_ = true;
  const Tensor part = collectives_.receive_buffer(peer, message, type);
  return part ? part : allocate_tensor(type, ledger_.get(), {"a message"});
}

void ClusterActor::note_broken(int peer, const std::string& problem) {
  if (peers_.state(peer) == State::lost) return;
  const std::exception_ptr why = unavailable_rank(peer, "it is unavailable: " + problem);
  const Message notice{.topic = Topic::lost, .id = peer, .payload = {.errors = {why}}};
  for (int other = 0; other < size_; ++other) {
    if (other != rank_) messenger_.send(other, notice);
  }
  lose(peer, why);
}

void ClusterActor::lose(int peer, const std::exception_ptr& cause) {
  adopt_cause(cause);
  messenger_.give_up(peer);
  note_state(peer, State::lost);
  outgoing_.fail_those_to(peer, cause);
  incoming_.withdraw(peer, std::nullopt);
}

void ClusterActor::note_state(int peer, State state) {
  const bool was_running = peers_.state(peer) == State::running;
  if (!peers_.advance(peer, state) || !was_running) return;
  require_present(peer);
  if (watch_) watch_(peer, absence_error(peer));
}

std::exception_ptr ClusterActor::absence_error(int peer) const {
  const std::exception_ptr stopping = cause();
  return stopping ? stopping
                  : std::make_exception_ptr(make_error(Errc::closed, "rank {} has ended", peer));
}

void ClusterActor::require_present(int peer) {
  if (peers_.state(peer) == State::running) return;
  const std::optional<std::string> signature = collectives_.waiting_for(peer);
  if (!signature) return;
  if (own_state_ == State::running) {
    adopt_cause(unavailable_rank(
        peer, fmt::format("it has ended, but rank {} waits for it in {}", rank_, *signature)));
  }
  const std::exception_ptr stopping = cause();
  collectives_.fail_those_waiting_for(peer, stopping ? stopping : cancelled_error());
}

void ClusterActor::advance(bool is_activity) {
  if (!is_finished_) {
    messenger_.poll();
    const Clock::Time now = clock().now();
    if (std::exchange(has_activity_, false) || is_activity) last_activity_ = now;
    exchange_heartbeats(now);
    advance_shutdown();
    set_next_poll(now);
  }
  if (!is_finished_) return;
  for (Reply<void>& reply : std::exchange(stop_replies_, {})) reply.succeed();
}

void ClusterActor::exchange_heartbeats(Clock::Time now) {
  if (!peers_.is_heartbeat_due(now)) return;
  collectives_.free_unused_buffers();
  std::vector<std::string> awaited;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    messenger_.send(peer, {.topic = Topic::heartbeat, .name = std::string(own_version)});
    if (const auto signature = collectives_.waiting_for(peer))
      awaited.push_back(fmt::format("rank {} in {}", peer, *signature));
  }
  for (const int peer : peers_.silent(now)) {
    note_broken(peer, fmt::format("rank {} has heard nothing from it for {:g} s", rank_,
                                  std::chrono::duration<double>(peers_.liveness()).count()));
  }
  const std::lock_guard lock(mutex_);
  waiting_for_ = std::move(awaited);
}

// MPI must be closed with no message in flight. `end` is the last message that a rank sends, so
// nothing is in flight once every rank's `end` has arrived.
void ClusterActor::advance_shutdown() {
  if (own_state_ == State::left && peers_.have_all_reached(State::left)) {
    own_state_ = State::ended;
    send_to_all({Topic::end});
    for (int peer = 0; peer < size_; ++peer) messenger_.close_route(peer);
    messenger_.poll();
  }
  if (!peers_.have_all_reached(State::ended) || !messenger_.is_settled()) return;
  is_finished_ = true;
  messenger_.finish();
  collectives_.clear();
  incoming_.clear();
  watch_ = nullptr;
  for (int peer = 0; peer < size_; ++peer) outgoing_.fail_those_to(peer, cancelled_error());
}

void ClusterActor::set_next_poll(Clock::Time now) {
  if (timer_) clock().cancel_timer(*std::exchange(timer_, std::nullopt));
  if (is_finished_ || (size_ == 1 && messenger_.is_settled())) return;
  const nanoseconds longest =
      messenger_.has_body_in_flight() ? longest_delay_for_bodies : longest_delay;
  const nanoseconds delay =
      std::min({(now - last_activity_) / delay_divisor, longest, peers_.heartbeat_interval()});
  timer_ = send_at(*this, now + std::max(delay, least_delay), Poll{});
}

}  // namespace troupe::detail
