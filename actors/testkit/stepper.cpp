#include "actors/testkit/stepper.hpp"

#include <fmt/core.h>

namespace troupe::detail {
namespace {

Clock::Time later(Clock::Time time, std::chrono::nanoseconds duration) {
  return duration < Clock::Time::max() - time ? time + duration : Clock::Time::max();
}

}  // namespace

void Stepper::make_ready(Entry entry) {
  const int actor = entry.actor->number;
  if (actor >= std::ssize(ready_)) ready_.resize(actor + 1);
  std::vector<Entry>& entries = ready_[actor].entries;
  if (entries.empty()) ready_actors_.push_back(actor);
  entries.push_back(std::move(entry));
}

Stepper::Entry Stepper::take_ready() {
  const auto place =
      ready_actors_.begin() + static_cast<std::ptrdiff_t>(state_.chooser.pick_actor(ready_actors_));
  const int actor = *place;
  ready_actors_.erase(place);
  auto& [entries, taken] = ready_[actor];
  if (const std::size_t chosen = state_.chooser.pick_runnable(entries.size() - taken))
    std::swap(entries[taken + chosen], entries[taken]);
  Entry entry = std::move(entries[taken++]);
  if (2 * taken >= entries.size())
    entries.erase(entries.begin(),
                  entries.begin() + static_cast<std::ptrdiff_t>(std::exchange(taken, 0)));
  if (!entries.empty()) ready_actors_.push_back(actor);
  return entry;
}

void Stepper::add(Runnable& runnable) {
  const auto lock = state_.lock();
  const Runnable::Label label = runnable.label();
  StageState::ActorWatcher* watcher =
      label.actor != nullptr ? &StageState::ActorWatcher::of(*label.actor) : nullptr;
  make_ready({.actor = watcher != nullptr ? &watcher->name() : &state_.handler,
              .message = state_.with_sender({.description = label.what}, watcher == nullptr),
              .runnable = &runnable,
              .mailbox = label.what == nullptr ? watcher : nullptr});
}

void Stepper::add_disk_runnable(ActionPtr action) {
  const auto lock = state_.lock();
  disk_queue_.push_back({.actor = &state_.disk,
                         .message = state_.with_sender({.description = "file job"}, false),
                         .action = std::move(action)});
}

void Stepper::add_test(const MessageInfo& message, bool& resumed) {
  const auto lock = state_.lock();
  make_ready({.actor = &state_.test, .message = message, .action = make_action([&resumed] {
                                                           resumed = true;
                                                         })});
}

void Stepper::collect_due() {
  while (ActionPtr due = timers_.take_due(now()))
    make_ready({.actor = &state_.timer,
                .message = {.from = &state_.timer, .description = "due"},
                .action = std::move(due)});
  if (!is_disk_busy_ && !disk_queue_.empty()) {
    is_disk_busy_ = true;
    make_ready(std::move(disk_queue_.front()));
    disk_queue_.pop_front();
  }
  for (Delayed& delayed : delayed_) {
    if (is_active(delayed.rule) && delayed.until > now()) continue;
    delayed.rule = nullptr;
    make_ready(std::move(delayed.entry));
  }
  std::erase_if(delayed_, [](const Delayed& delayed) { return delayed.rule == nullptr; });
}

bool Stepper::apply_delay(Entry& entry) {
  ActorName& actor = *entry.actor;
  if (!actor.can_be_delayed || state_.faults.is_empty()) return false;
  const FaultRule* rule = is_active(actor.stalled_by) ? actor.stalled_by : nullptr;
  Time until = Time::max();
  if (rule == nullptr && !std::exchange(entry.was_delayed, true)) {
    rule = actor.stalled_by = state_.faults.trigger(FaultRule::Kind::stall, actor.text);
    if (rule == nullptr) rule = state_.faults.trigger(FaultRule::Kind::delay, actor.text);
    if (rule == nullptr) return false;
    if (rule != actor.stalled_by) until = later(now(), rule->delay);
    state_.history.annotate(fmt::format("fault: {} holds up {}", rule->text(), actor.text));
  }
  if (rule != nullptr) delayed_.push_back({std::move(entry), rule, until});
  return rule != nullptr;
}

bool Stepper::step() {
  auto lock = state_.lock();
  Entry entry{};
  do {
    collect_due();
    if (ready_actors_.empty()) return false;
    entry = take_ready();
  } while (apply_delay(entry));

  if (entry.mailbox != nullptr) entry.message = entry.mailbox->take_message();
  state_.history.add(now().time_since_epoch(), *entry.actor, entry.message);
  state_.running = entry.actor;
  if (entry.mailbox != nullptr && !state_.faults.is_empty())
    entry.mailbox->maybe_crash(entry.message);
  lock.unlock();

  as_runtime([&] {
    entry.runnable != nullptr ? entry.runnable->run() : std::exchange(entry.action, nullptr)->run();
  });

  lock.lock();
  state_.running = &state_.test;
  state_.answer.reset();
  if (entry.actor == &state_.disk) is_disk_busy_ = false;
  if (step_time_.count() > 0) now_ = later(now(), step_time_);
  return true;
}

Stepper::Time Stepper::next_time() const {
  Time next = timers_.earliest();
  for (const Delayed& delayed : delayed_) next = std::min(next, delayed.until);
  return next;
}

void Stepper::keep_time_moving() {
  step_time_ = std::max<std::chrono::nanoseconds>(step_time_, std::chrono::milliseconds(1));
}

std::vector<const ActorName*> Stepper::stalled() const {
  std::vector<const ActorName*> names;
  for (const Delayed& delayed : delayed_) {
    if (std::ranges::count(names, delayed.entry.actor) == 0 && delayed.until == Time::max())
      names.push_back(delayed.entry.actor);
  }
  return names;
}

bool Stepper::end_stalls() {
  bool any = false;
  for (Delayed& delayed : delayed_) {
    if (delayed.until != Time::max()) continue;
    delayed.until = now();
    delayed.entry.actor->stalled_by = nullptr;
    any = true;
  }
  return any;
}

}  // namespace troupe::detail
