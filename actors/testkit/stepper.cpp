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
      ready_actors_.begin() + static_cast<std::ptrdiff_t>(cast_.chooser.pick_actor(ready_actors_));
  const int actor = *place;
  ready_actors_.erase(place);
  auto& [entries, taken] = ready_[actor];
  if (const std::size_t chosen = cast_.chooser.pick_job(entries.size() - taken))
    std::swap(entries[taken + chosen], entries[taken]);
  Entry entry = std::move(entries[taken++]);
  if (2 * taken >= entries.size())
    entries.erase(entries.begin(),
                  entries.begin() + static_cast<std::ptrdiff_t>(std::exchange(taken, 0)));
  if (!entries.empty()) ready_actors_.push_back(actor);
  return entry;
}

void Stepper::add(Job& job) {
  const auto lock = cast_.lock();
  const Job::Label label = job.label();
  Cast::Part* part = label.actor != nullptr ? &Cast::Part::of(*label.actor) : nullptr;
  make_ready({.actor = part != nullptr ? &part->name() : &cast_.handler,
              .letter = cast_.post({.words = label.what}, part == nullptr),
              .job = &job,
              .mailbox = label.what == nullptr ? part : nullptr});
}

void Stepper::add_disk_job(ActionPtr action) {
  const auto lock = cast_.lock();
  disk_line_.push_back({.actor = &cast_.disk,
                        .letter = cast_.post({.words = "file job"}, false),
                        .action = std::move(action)});
}

void Stepper::add_test(const Letter& letter, bool& resumed) {
  const auto lock = cast_.lock();
  make_ready({.actor = &cast_.test, .letter = letter, .action = make_action([&resumed] {
                                                        resumed = true;
                                                      })});
}

void Stepper::collect() {
  while (ActionPtr due = timers_.take_due(now()))
    make_ready({.actor = &cast_.timer,
                .letter = {.from = &cast_.timer, .words = "due"},
                .action = std::move(due)});
  if (!is_disk_busy_ && !disk_line_.empty()) {
    is_disk_busy_ = true;
    make_ready(std::move(disk_line_.front()));
    disk_line_.pop_front();
  }
  for (Held& held : held_) {
    if (holds(held.rule) && held.until > now()) continue;
    held.rule = nullptr;
    make_ready(std::move(held.entry));
  }
  std::erase_if(held_, [](const Held& held) { return held.rule == nullptr; });
}

bool Stepper::hold(Entry& entry) {
  Name& actor = *entry.actor;
  if (!actor.can_be_held || cast_.faults.is_empty()) return false;
  const FaultRule* rule = holds(actor.stalled_by) ? actor.stalled_by : nullptr;
  Time until = Time::max();
  if (rule == nullptr && !std::exchange(entry.was_held, true)) {
    rule = actor.stalled_by = cast_.faults.strike(FaultRule::Kind::stall, actor.text);
    if (rule == nullptr) rule = cast_.faults.strike(FaultRule::Kind::delay, actor.text);
    if (rule == nullptr) return false;
    if (rule != actor.stalled_by) until = later(now(), rule->delay);
    cast_.history.remark(fmt::format("fault: {} holds up {}", rule->text(), actor.text));
  }
  if (rule != nullptr) held_.push_back({std::move(entry), rule, until});
  return rule != nullptr;
}

bool Stepper::step() {
  auto lock = cast_.lock();
  Entry entry{};
  do {
    collect();
    if (ready_actors_.empty()) return false;
    entry = take_ready();
  } while (hold(entry));

  if (entry.mailbox != nullptr) entry.letter = entry.mailbox->take_letter();
  cast_.history.add(now().time_since_epoch(), *entry.actor, entry.letter);
  cast_.running = entry.actor;
  if (entry.mailbox != nullptr && !cast_.faults.is_empty())
    entry.mailbox->offer_crash(entry.letter);
  lock.unlock();

  as_runtime([&] {
    entry.job != nullptr ? entry.job->run() : std::exchange(entry.action, nullptr)->run();
  });

  lock.lock();
  cast_.running = &cast_.test;
  cast_.answer.reset();
  if (entry.actor == &cast_.disk) is_disk_busy_ = false;
  if (step_time_.count() > 0) now_ = later(now(), step_time_);
  return true;
}

Stepper::Time Stepper::next_time() const {
  Time next = timers_.earliest();
  for (const Held& held : held_) next = std::min(next, held.until);
  return next;
}

void Stepper::keep_time_moving() {
  step_time_ = std::max<std::chrono::nanoseconds>(step_time_, std::chrono::milliseconds(1));
}

std::vector<const Name*> Stepper::stalled() const {
  std::vector<const Name*> names;
  for (const Held& held : held_) {
    if (std::ranges::count(names, held.entry.actor) == 0 && held.until == Time::max())
      names.push_back(held.entry.actor);
  }
  return names;
}

bool Stepper::end_stalls() {
  bool any = false;
  for (Held& held : held_) {
    if (held.until != Time::max()) continue;
    held.until = now();
    held.entry.actor->stalled_by = nullptr;
    any = true;
  }
  return any;
}

}  // namespace troupe::detail
