#include "actors/core/actor/caf_coordinator.hpp"

#include <caf/event_based_actor.hpp>
#include <caf/logger.hpp>
#include <caf/send.hpp>
#include <iostream>

namespace troupe::detail {
namespace {

constexpr std::size_t messages_in_a_turn = 16;

/// Where `caf::aout` sends what users' actors print.
class Printer final : public caf::event_based_actor {
 public:
  explicit Printer(caf::actor_config& config) : event_based_actor(config) {}

  caf::behavior make_behavior() override {
    set_default_handler(caf::drop);
    return {[](caf::add_atom, caf::actor_id, const std::string& text) {
      std::cout << text << std::flush;
    }};
  }
};

}  // namespace

template <class Edit>
void CafClock::change(Edit edit) {
  const std::lock_guard lock(mutex_);
  edit();
  if (timer_ && !schedule_.empty() && timer_->first == schedule_.begin()->first) return;
  if (timer_) clock_.cancel_timer(*std::exchange(timer_, std::nullopt));
  if (schedule_.empty()) return;
  timer_ = clock_.set_timer(schedule_.begin()->first, make_action([this, owner = owner_] {
                              if (const auto alive = owner.lock()) send_due();
                            }));
}

// Entries are sent and destroyed outside the lock, because either can end an actor, which then
// calls this clock to cancel its timeouts.
void CafClock::send_due() {
  std::vector<schedule_map::mapped_type> due;
  change([&] {
    if (timer_) clock_.cancel_timer(*std::exchange(timer_, std::nullopt));
    while (!schedule_.empty() && schedule_.begin()->first <= now()) {
      const auto& entry = due.emplace_back(std::move(schedule_.begin()->second));
      if (entry->backlink != actor_lookup_.end()) actor_lookup_.erase(entry->backlink);
      schedule_.erase(schedule_.begin());
    }
  });
  for (const auto& entry : due) ship(*entry);
}

void CafClock::cancel_all() {
  schedule_map dropped;
  change([&] {
    actor_lookup_.clear();
    dropped.swap(schedule_);
  });
}

void CafClock::set_ordinary_timeout(time_point time, caf::abstract_actor* self,
                                    caf::atom_value type, std::uint64_t id) {
  change([&] { simple_actor_clock::set_ordinary_timeout(time, self, type, id); });
}

void CafClock::set_multi_timeout(time_point time, caf::abstract_actor* self, caf::atom_value type,
                                 std::uint64_t id) {
  change([&] { simple_actor_clock::set_multi_timeout(time, self, type, id); });
}

void CafClock::set_request_timeout(time_point time, caf::abstract_actor* self, caf::message_id id) {
  change([&] { simple_actor_clock::set_request_timeout(time, self, id); });
}

void CafClock::cancel_ordinary_timeout(caf::abstract_actor* self, caf::atom_value type) {
  change([&] { simple_actor_clock::cancel_ordinary_timeout(self, type); });
}

void CafClock::cancel_request_timeout(caf::abstract_actor* self, caf::message_id id) {
  change([&] { simple_actor_clock::cancel_request_timeout(self, id); });
}

void CafClock::cancel_timeouts(caf::abstract_actor* self) {
  change([&] { simple_actor_clock::cancel_timeouts(self); });
}

void CafClock::schedule_message(time_point time, caf::strong_actor_ptr receiver,
                                caf::mailbox_element_ptr content) {
  change(
      [&] { simple_actor_clock::schedule_message(time, std::move(receiver), std::move(content)); });
}

void CafClock::schedule_message(time_point time, caf::group target, caf::strong_actor_ptr sender,
                                caf::message content) {
  change([&] {
    simple_actor_clock::schedule_message(time, std::move(target), std::move(sender),
                                         std::move(content));
  });
}

class CafCoordinator::UserActorTurn final : public Runnable,
                                            public emergency::Allocated<UserActorTurn> {
 public:
  UserActorTurn(CafCoordinator& coordinator, std::shared_ptr<void> owner, caf::resumable& actor)
      : coordinator_(coordinator), owner_(std::move(owner)), actor_(actor) {
    runs_user_code = true;
  }

  void run() noexcept override {
    coordinator_.track(actor_);
    const auto result =
        actor_.resume(&coordinator_, coordinator_.scheduler_.is_stepped() ? 1 : messages_in_a_turn);
    caf::logger::set_current_actor_system(nullptr);  // See `ActorSystem::release_thread`.
    if (result == caf::resumable::resume_later) {
      coordinator_.scheduler_.submit(*this, Scheduler::Priority::last);
      return;
    }
    const std::unique_ptr<UserActorTurn> self(this);
    intrusive_ptr_release(&actor_);
    std::unique_lock lock(coordinator_.mutex_);
    --coordinator_.turns_;
    coordinator_.answer_if_gone(lock);
  }

  Label label() const noexcept override { return {nullptr, "CAF message"}; }

 private:
  CafCoordinator& coordinator_;
  std::shared_ptr<void> owner_;
  caf::resumable& actor_;
};

void CafCoordinator::enable_user_actors(std::weak_ptr<void> owner) {
  owner_ = std::move(owner);
  utility_actors_[printer_id] =
      abstract_coordinator::system().spawn<Printer, caf::hidden + caf::lazy_init>();
}

void CafCoordinator::enqueue(caf::resumable* actor) {
  std::shared_ptr<void> owner = owner_.lock();
  if (!owner) {
    exiting_.push_back(actor);
    return;
  }
  std::unique_lock lock(mutex_);
  ++turns_;
  lock.unlock();
  scheduler_.shared_from_this()->submit(*new UserActorTurn(*this, std::move(owner), *actor),
                                        Scheduler::Priority::parallel);
}

// CAF gives a ready actor to the sender's execution unit, even if the sender belongs to another
// system. So this forwards the actor to its own system.
void CafCoordinator::exec_later(caf::resumable* actor) {
  auto* scheduled = dynamic_cast<caf::scheduled_actor*>(actor);
  (scheduled != nullptr ? scheduled->home_system().scheduler() : *this).enqueue(actor);
}

void CafCoordinator::track(caf::resumable& actor) {
  auto* user_actor = dynamic_cast<caf::scheduled_actor*>(&actor);
  std::unique_lock lock(mutex_);
  if (user_actor == nullptr || !user_actors_.emplace(user_actor->id(), user_actor->ctrl()).second)
    return;
  const bool is_late = stopping_;
  lock.unlock();
  user_actor->attach_functor([this, id = user_actor->id()](const caf::error& /*reason*/) {
    std::unique_lock inner(mutex_);
    user_actors_.erase(id);
    answer_if_gone(inner);
  });
  if (is_late) caf::anon_send_exit(caf::actor_cast<caf::actor>(user_actor), caf::exit_reason::kill);
}

void CafCoordinator::stop_user_actors(Reply<void> reply) {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  stop_replies_.push_back(std::move(reply));
  const auto user_actors = user_actors_;
  answer_if_gone(lock);
  for (const auto& [id, user_actor] : user_actors) {
    if (const auto alive = caf::actor_cast<caf::actor>(user_actor.lock()))
      caf::anon_send_exit(alive, caf::exit_reason::kill);
  }
}

void CafCoordinator::answer_if_gone(std::unique_lock<std::mutex>& lock) {
  emergency::Vector<Reply<void>> replies;
  if (user_actors_.empty() && turns_ == 0) replies.swap(stop_replies_);
  lock.unlock();
  if (!replies.empty()) clock_.cancel_all();
  for (Reply<void>& reply : replies) reply.succeed();
}

void CafCoordinator::stop() {
  clock_.cancel_all();
  utility_actors_[printer_id] = nullptr;
  while (!exiting_.empty()) {
    caf::resumable* actor = exiting_.front();
    exiting_.pop_front();
    while (actor->resume(this, messages_in_a_turn) == caf::resumable::resume_later) {
    }
    intrusive_ptr_release(actor);
  }
}

}  // namespace troupe::detail
