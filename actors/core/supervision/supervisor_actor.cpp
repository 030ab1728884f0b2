#include "actors/core/supervision/supervisor_actor.hpp"

#include "actors/core/scheduler/errors.hpp"

namespace troupe::detail {

using Kind = TreeEvent::Kind;

SupervisorActor::SupervisorActor(Place place, SupervisorOptions options, bool stands_alone)
    : Service(std::move(place), "supervisor", Role::runner),
      options_(std::move(options)),
      stands_alone_(stands_alone),
      is_observed_(options_.on_event ||
                   (this->place().parent() != nullptr && this->place().parent()->is_observed_)) {
  if (options_.max_restarts < 0 ||
      std::min({options_.period, options_.backoff, options_.max_backoff, options_.stop_deadline})
              .count() < 0) {
    fail(Errc::invalid_argument, "a supervisor's limits cannot be negative");
  }
}

bool SupervisorActor::is_ending() const {
  return stop_requested_ || (place().parent() != nullptr && place().parent()->is_ending());
}

void SupervisorActor::add(std::shared_ptr<WorkerSlot> worker, Restart restart) {
  registry_.add(worker);
  for (SupervisorActor* above = this; above != nullptr; above = above->counting_parent())
    ++above->workers_;
  send(*this, Start{{.worker = std::move(worker), .restart = restart}});
}

void SupervisorActor::add(std::shared_ptr<SupervisorActor> subtree, Restart restart) {
  registry_.add(subtree);
  send(*this, Start{{.subtree = std::move(subtree), .restart = restart, .alive = true}});
}

void SupervisorActor::stop_because(std::exception_ptr cause, Reply<void> reply) {
  stop_requested_ = true;
  place().release_name();
  send(*this, Shutdown{std::move(cause), std::move(reply)});
}

void SupervisorActor::stop_and_wait() {
  block<void>(*this, destruction, [&](auto& reply) { stop(std::move(reply)); });
  for (const auto& abandoned : registry_.abandoned()) {
    const std::shared_ptr<Actor> worker = abandoned.lock();
    if (!worker) continue;
    // An abandoned worker destroys its messages without running them, but only after its current
    // turn. So the destruction of this action shows that the worker has left its thread.
    block<void>(*worker, destruction, [&](auto& reply) {
      auto dropped =
          make_reply<void>([reply = std::move(reply)](auto&&...) mutable { reply.succeed(); });
      worker->post(make_action([dropped = std::move(dropped)] {}), typeid(Stop));
    });
  }
}

void SupervisorActor::add_details(ActorSnapshot& snapshot) const {
  if (stop_requested_) {
    snapshot.state = ActorState::stopping;
  } else if (phase_ != Phase::running) {
    snapshot.state = ActorState::restarting;
  }
  if (place().parent() == nullptr) snapshot.kind = "runtime";
  snapshot.restarts = resumes_;
  ChildRegistry::Members all;
  for (const Role role : {Role::runner, Role::server, Role::sink, Role::link}) {
    std::ranges::move(registry_.members(role), std::back_inserter(all));
  }
  std::ranges::sort(all, {}, [](const auto& member) { return member->place().id(); });
  for (const auto& member : all)
    snapshot.bytes += snapshot.children.emplace_back(member->describe()).bytes;
}

void SupervisorActor::on(Start& message) {
  const ChildId id = message.child.member().place().id();
  Child& child = children_.emplace(id, std::move(message.child)).first->second;
  if (phase_ >= Phase::stopping) {
    child.leaving = true;
    to_halt_.insert(id);
  } else if (phase_ == Phase::running && child.worker) {
    begin(id, child);
  }
  advance();
}

void SupervisorActor::on(Remove& message) {
  const auto found = children_.find(message.id);
  if (found == children_.end()) {
    message.reply.succeed();
    return;
  }
  found->second.leaving = true;
  found->second.removals.push_back(std::move(message.reply));
  to_start_.erase(message.id);
  halt(message.id);
  advance();
}

void SupervisorActor::on(Join& message) {
  joins_.push_back(std::move(message));
  ++waiting_joins_;
  advance();
}

void SupervisorActor::on(Withdraw& message) {
  withdraw_from(joins_, message.id);
  waiting_joins_ = static_cast<int>(joins_.size());
}

void SupervisorActor::on(Suspend& /*message*/) {
  if (phase_ == Phase::running) suspend(nullptr);
  advance();
}

void SupervisorActor::on(Resume& /*message*/) {
  if (phase_ != Phase::suspended) return;
  phase_ = Phase::running;
  cause_ = nullptr;
  recent_.clear();
  ++resumes_;
  for (const auto& [id, child] : children_) {
    if (!child.leaving && (!child.alive || child.overdue)) to_start_[id] = clock().now();
  }
  advance();
}

void SupervisorActor::on(Shutdown& message) {
  if (message.reply) stops_.push_back(std::move(message.reply));
  if (phase_ < Phase::stopping) {
    phase_ = Phase::stopping;
    // A supervisor that had given up will not be restarted now, so its failure is final.
    if (cause_) ensure_reported(cause_, cause_, true);
    if (message.cause) cause_ = message.cause;
    if (!failure_) failure_ = cause_;
    if (timer_) clock().cancel_timer(*std::exchange(timer_, std::nullopt));
    to_start_.clear();
    for (auto& [id, child] : children_) {
      child.leaving = true;
      to_halt_.insert(id);
    }
  }
  advance();
}

void SupervisorActor::on(Exited& message) {
  const auto found = children_.find(message.id);
  if (found == children_.end()) return;  // The worker was overdue, and has been erased.
  Child& child = found->second;
  const bool was_overdue = std::exchange(child.overdue, false);
  const bool asked = was_overdue || child.leaving || to_halt_.contains(message.id);
  child.leaving = child.leaving || is_ending();
  child.alive = false;
  if (child.deadline) clock().cancel_timer(*std::exchange(child.deadline, std::nullopt));

  const std::string& child_path = child.member().place().path();
  std::exception_ptr error = message.error;
  if (error && (asked || child.leaving) && is_cancellation(error)) error = nullptr;
  if (child.worker) {
    child.worker->note_ended();
    if (error) error = blamed_on_worker(child_path, error);
  }

  const bool has_finished = !asked && !error && child.restart != Restart::permanent;
  if (child.leaving || child.restart == Restart::temporary || has_finished) {
    if (error && child.worker) {
      ensure_reported(error, error, true);
      report(Kind::failed, child_path, error);
    }
    if (error && (child.worker || !child.subtree->stands_alone_)) record_failure(error);
    if (child.worker) {
      child.leaving = child.leaving || asked;
      erase(message.id, error);
    } else {
      child.leaving = true;
      child.subtree->stop_because(error ? error : cause_, {});
      if (error && on_subtree_failure) on_subtree_failure(error);
    }
  } else if (asked) {
    // The child was being halted anyway, so a failure of its own does not count as another restart.
    if (error && child.worker && !was_overdue)
      report(to_start_.contains(message.id) ? Kind::restarted : Kind::failed, child_path, error);
    to_halt_.erase(message.id);
  } else {
    plan_restart(message.id, error);
  }
  advance();
}

void SupervisorActor::on(Left& message) {
  erase(message.id, message.failure);
  advance();
}

void SupervisorActor::on(WorkerGone& message) {
  --workers_;
  if (counting_parent() != nullptr) send(*counting_parent(), message);
  advance();
}

std::exception_ptr SupervisorActor::overdue_error(const Member& member) const noexcept {
  return emergency::error_from([&] {
    const ActorSnapshot state = member.describe();
    std::string doing =
        state.waiting_for.empty() ? "still running" : "waiting for " + state.waiting_for[0];
    const Error late =
        make_error(Errc::deadline_exceeded, "it is {}, {:g} s after it was asked to stop", doing,
                   std::chrono::duration<double>(options_.stop_deadline).count());
    return Error::blame(fmt::format("{} \"{}\"", state.kind, state.path),
                        std::make_exception_ptr(late));
  });
}

void SupervisorActor::on(Overdue& message) {
  if (message.id == 0) {
    // A late service is only reported, and never abandoned. It may be a sink that waits for the
    // disk, whose data would be lost.
    const Role stopping = registry_.has(Role::server)
                              ? Role::server
                              : (registry_.has(Role::sink) ? Role::sink : Role::link);
    for (const auto& member : registry_.members(stopping)) {
      if (member->has_own_deadline()) continue;
      report(Kind::overdue, member->place().path(), overdue_error(*member));
    }
    return;
  }
  const auto found = children_.find(message.id);
  if (found == children_.end()) return;
  Child& child = found->second;
  if (!child.deadline || clock().now() < child.deadline->first)
    return;  // The timer was set for an earlier incarnation.
  child.deadline.reset();
  child.overdue = true;
  const std::exception_ptr error = overdue_error(*child.worker);
  const std::shared_ptr<WorkerActor>& incarnation = child.worker->incarnation();
  send(*incarnation, WorkerActor::Abandon{});
  for (SupervisorActor* above = this; above != nullptr; above = above->place().parent()) {
    above->registry_.note_abandoned(incarnation);
  }
  report(Kind::overdue, incarnation->path(), error);
  to_halt_.erase(message.id);
  if (child.leaving || child.restart == Restart::temporary || is_ending()) {
    child.leaving = true;
    ensure_reported(error, error, true);
    record_failure(error);
    erase(message.id, error);
  }
  advance();
}

void SupervisorActor::record_failure(const std::exception_ptr& error) {
  if (!failure_) failure_ = error;
  if (counting_parent() != nullptr) send(*counting_parent(), Failed{error});
}

void SupervisorActor::begin(ChildId id, Child& child) {
  child.alive = true;
  if (child.subtree) {
    send(*child.subtree, Resume{});
    return;
  }
  child.worker->begin(make_reply<void>([self = shared(*this), id](std::exception_ptr error, auto) {
    send(*self, Exited{id, std::move(error)});
  }));
}

bool SupervisorActor::halt(ChildId id) {
  Child& child = children_.at(id);
  if (child.subtree && child.leaving) {
    if (!child.subtree->stop_requested_) child.subtree->stop_because(cause_, {});
    return true;
  }
  if (!child.alive || child.overdue) {
    to_halt_.erase(id);
    if (child.leaving) erase(id, nullptr);
    return false;
  }
  if (child.subtree) {
    send(*child.subtree, Suspend{});
  } else if (!child.deadline && child.worker->incarnation()) {
    // A worker that failed to start has no incarnation, and its `Exited` is on the way.
    child.worker->incarnation()->request_stop();
    child.deadline = send_at(*this, clock().after(options_.stop_deadline), Overdue{id});
  }
  return true;
}

void SupervisorActor::erase(ChildId id, const std::exception_ptr& failure) {
  auto removed = children_.extract(id);
  Child& child = removed.mapped();
  to_halt_.erase(id);
  to_start_.erase(id);
  if (child.worker) child.worker->retire(failure ? failure : cause_, child.leaving);
  child.member().place().release_name();
  registry_.erase(child.member());
  for (Reply<void>& reply : child.removals) reply.answer(failure, {});
  if (!child.worker) return;
  --workers_;
  if (counting_parent() != nullptr) send(*counting_parent(), WorkerGone{});
}

void SupervisorActor::plan_restart(ChildId id, const std::exception_ptr& error) {
  const std::string& child_path = children_.at(id).member().place().path();
  const Clock::Time now = clock().now();
  while (!recent_.empty() && now - recent_.front() > options_.period) recent_.pop_front();
  if (std::ssize(recent_) >= options_.max_restarts) {
    const auto ends = [] { return Error(Errc::failed, "it is permanent, but keeps ending"); };
    suspend(error ? error : blamed_on_worker(child_path, emergency::error_from(ends)));
    report(Kind::escalated, path(), cause_);
    return;
  }
  std::chrono::nanoseconds backoff = std::min(options_.backoff, options_.max_backoff);
  for (std::size_t i = 0; i < std::min<std::size_t>(recent_.size(), 64); ++i) {
    backoff += std::min(backoff, options_.max_backoff - backoff);
  }
  recent_.push_back(now);
  ++restarts_;
  report(Kind::restarted, child_path, error);

  const auto first =
      options_.strategy == Strategy::one_for_all ? children_.begin() : children_.find(id);
  const auto last = options_.strategy == Strategy::one_for_one ? std::next(first) : children_.end();
  for (const auto& [other, child] : std::ranges::subrange(first, last)) {
    if (child.subtree && child.subtree->stands_alone_)
      continue;  // Like a queue, it belongs to its handles, and is never restarted.
    if (child.alive) to_halt_.insert(other);
    if (!child.leaving) to_start_[other] = clock().after(backoff);
  }
}

void SupervisorActor::suspend(std::exception_ptr failure) {
  phase_ = Phase::suspending;
  cause_ = std::move(failure);
  to_start_.clear();
  for (const auto& [id, child] : children_) {
    if (child.alive && !(child.subtree && child.subtree->stands_alone_)) to_halt_.insert(id);
  }
}

void SupervisorActor::advance() {
  while (!to_halt_.empty()) {
    if (halt(*to_halt_.rbegin())) return;
  }
  if (phase_ == Phase::running) {
    start_due_children();
  } else if (phase_ == Phase::suspending) {
    phase_ = Phase::suspended;
    send(*place().parent(), Exited{place().id(), cause_});
  } else if (phase_ >= Phase::stopping && stop_services()) {
    finish_stopping();
  }
  if (!joins_.empty() && (stop_requested_ ? phase_ == Phase::stopped : workers_ == 0))
    answer_joins();
}

void SupervisorActor::start_due_children() {
  if (timer_) clock().cancel_timer(*std::exchange(timer_, std::nullopt));
  if (to_start_.empty() || is_ending()) return;
  Clock::Time earliest = Clock::Time::max();
  const Clock::Time now = clock().now();
  std::erase_if(to_start_, [&](const auto& entry) {
    const auto [id, due] = entry;
    Child& child = children_.at(id);
    if (due > now) earliest = std::min(earliest, due);
    // An overdue incarnation must end first, or the body would run on two threads at once.
    if (due > now || child.alive || child.leaving) return child.leaving;
    begin(id, child);
    return true;
  });
  if (earliest != Clock::Time::max()) timer_ = send_at(*this, earliest, Advance{});
}

bool SupervisorActor::stop_services() {
  for (const Role role : {Role::server, Role::sink, Role::link}) {
    const ChildRegistry::Members members = registry_.close(role);
    for (const auto& member : std::views::reverse(members))
      static_cast<Service&>(*member).dismiss();
    if (!registry_.has(role)) continue;
    if (!timer_) timer_ = send_at(*this, clock().after(options_.stop_deadline), Overdue{0});
    return false;
  }
  if (timer_) clock().cancel_timer(*std::exchange(timer_, std::nullopt));
  return true;
}

void SupervisorActor::finish_stopping() {
  if (phase_.exchange(Phase::stopped) != Phase::stopped) {
    options_.on_event = nullptr;
    if (SupervisorActor* parent = place().parent()) {
      // Erased before the stop is answered, so that a later snapshot does not show this supervisor.
      parent->registry_.erase(*this);
      send(*parent, Left{place().id(), failure_});
    }
  }
  for (Reply<void>& reply : std::exchange(stops_, {})) reply.succeed();
}

void SupervisorActor::collect_sinks(ChildRegistry::Members& sinks) const {
  std::ranges::move(registry_.members(Role::sink), std::back_inserter(sinks));
  for (const auto& member : registry_.members(Role::runner)) {
    if (const auto* subtree = dynamic_cast<const SupervisorActor*>(member.get()))
      subtree->collect_sinks(sinks);
  }
}

void SupervisorActor::answer_joins() {
  ChildRegistry::Members sinks;
  collect_sinks(sinks);
  for (const SupervisorActor* above = place().parent(); above != nullptr;
       above = above->place().parent()) {
    std::ranges::move(above->registry_.members(Role::sink), std::back_inserter(sinks));
  }
  if (failure_) host()->unheard->note_joined(waiting_joins_);
  waiting_joins_ = 0;
  // Each sink's reply holds a copy of `all`, so the joins are answered when the last sink has
  // drained.
  const std::shared_ptr<void> all(
      nullptr,
      [joins = std::exchange(joins_, {}), failure = failure_](void*) mutable {
        for (Join& join : joins) join.reply.answer(failure, {});
      },
      emergency::Allocator<char>());
  for (const auto& sink : sinks)
    static_cast<Service&>(*sink).drain(make_reply<void>([all](auto&&...) {}));
}

}  // namespace troupe::detail
