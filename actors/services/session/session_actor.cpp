#include "actors/services/session/session_actor.hpp"

#include <algorithm>

#include "actors/services/arrays/scope_ledger.hpp"
#include "actors/services/device/gpus.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

// A session that starts no run for this long frees its working memory, unless that is very little.
constexpr std::chrono::seconds idle_time{2};
constexpr Index negligible_bytes = 64 * Index{1024};

PlanOptions plan_options(const Host& host, const SessionOptions& options, Ledger* ledger,
                         Ledger* device_ledger) {
  if (std::min(options.max_in_flight, options.max_plans) < 1 ||
      std::min(options.max_concurrent_ops, options.threads_per_op) < 0 ||
      std::min(options.max_waiting, options.max_waiting_bytes) < 0) {
    fail(Errc::invalid_argument,
         "a session's max_in_flight and max_plans must be at least 1, and its other limits at "
         "least 0");
  }
  const int all = host.scheduler->concurrency();
  return {
      .isa = host.isa,
      .threads_per_op = options.threads_per_op == 0 ? all : std::min(all, options.threads_per_op),
      .has_one_thread = all == 1 && !host.scheduler->is_stepped(),
      .optimize = options.optimize,
      .ledger = ledger,
      .device_ledger = device_ledger,
      .may_replay = options.replay};
}

std::shared_ptr<DeviceActor> open_device(Host& host, const SessionOptions& options) {
  if (const Device counted = options.memory ? options.memory->device() : Device::cpu();
      !counted.is_cpu() && counted != options.device) {
    fail(Errc::invalid_argument, "the session's device is {}, but its memory scope is of {}",
         to_string(options.device), to_string(counted));
  }
  return options.device.is_cpu() ? nullptr : host.component<Gpus>().open(options.device);
}

}  // namespace

SessionActor::SessionActor(Place place, const Graph& graph, std::shared_ptr<StoreActor> store,
                           const SessionOptions& options)
    : Service(std::move(place), "session", Role::server),
      graph_(graph.impl()),
      store_(std::move(store)),
      max_in_flight_(options.max_in_flight),
      max_waiting_(options.max_waiting),
      max_waiting_bytes_(options.max_waiting_bytes),
      ledger_(make_ledger(ledger_of(options.memory, *host(), Device::cpu()))),
      device_(open_device(*host(), options)),
      device_ledger_(device_ ? make_ledger(ledger_of(options.memory, *host(), options.device))
                             : nullptr),
      plans_(options.max_plans, plan_options(*host(), options, ledger_.get(), device_ledger_.get()),
             *this,
             options.max_concurrent_ops > 0
                 ? &semaphore_.emplace(scheduler(), options.max_concurrent_ops)
                 : nullptr,
             device_.get()),
      may_run_inline_(!semaphore_ && !scheduler().is_stepped()),
      inline_runner_(scheduler().concurrency()) {
  if (store_->host() != host())
    fail(Errc::invalid_argument, "a session and its variable store must be of one runtime");
  if (graph_->is_imperative()) fail(Errc::invalid_argument, "arrays need no session: read them");
}

void SessionActor::register_trim_callback() {
  const auto trim = [weak = std::weak_ptr(shared(*this))] {
    const auto self = weak.lock();
    if (!self) return;
    self->inline_runner_.trim();
    self->plans_.trim();
  };
  ledger_->on_trim(trim);
  if (device_ledger_) device_ledger_->on_trim(trim);
}

void SessionActor::trim_when_idle() {
  const auto check = [weak = std::weak_ptr(shared(*this)), uses = plans_.uses()] {
    const auto self = weak.lock();
    if (!self) return;
    if (self->plans_.uses() != uses) return self->trim_when_idle();
    // A run that ends from now on starts another timer.
    self->watches_idleness_ = false;
    self->plans_.trim();
  };
  const std::lock_guard lock(timer_mutex_);
  if (!has_stopped_timer_)
    idle_timer_ = clock().set_timer(clock().after(idle_time), make_action(check));
}

void SessionActor::intercept_runs(std::unique_ptr<RunInterceptor> interceptor) {
  const std::lock_guard lock(mutex_);
  if (owned_interceptor_) return;
  owned_interceptor_ = std::move(interceptor);
  interceptor_ = owned_interceptor_.get();
}

void SessionActor::add_details(ActorSnapshot& snapshot) const {
  const std::lock_guard lock(mutex_);
  snapshot.bytes = ledger_->live_bytes() + (device_ledger_ ? device_ledger_->live_bytes() : 0);
  for (const auto& run : in_flight_) snapshot.bytes += run->fed_bytes;
  for (const auto& run : waiting_) snapshot.bytes += run->fed_bytes;
  if (!in_flight_.empty()) snapshot.state = stopping_ ? ActorState::stopping : ActorState::running;
}

void SessionActor::require_room(std::int64_t bytes) const {
  if (unawaited_ >= max_waiting_) {
    fail(Errc::overloaded, "the session has {} runs in flight and {} waiting", in_flight_.size(),
         waiting_.size());
  }
  if (bytes > 0 && waiting_bytes_ > 0 && waiting_bytes_ + bytes > max_waiting_bytes_) {
    fail(Errc::overloaded, "the session has {} bytes of feeds waiting, and max_waiting_bytes is {}",
         waiting_bytes_, max_waiting_bytes_);
  }
}

void SessionActor::count_waiting(const Run& run, std::int64_t change) noexcept {
  if (run.reply.caller_waits()) return;
  unawaited_ += change;
  waiting_bytes_ += change * run.fed_bytes;
}

void SessionActor::require_own(const Feeds& feeds, std::span<const Value> fetches) const {
  const auto check = [&](const Value& value) {
    if (node_of(value).graph != graph_.get())
      fail(Errc::invalid_argument, "\"{}\" is not of this session's graph", value.name());
  };
  for (const Feed& feed : feeds) check(feed.value);
  for (const Value& fetch : fetches) check(fetch);
}

void SessionActor::start(const Feeds& feeds, std::span<const Value> fetches,
                         RunReply reply) noexcept {
  try {
    const int thread = scheduler().current_thread();
    if (!host()->tracer.is_on() && !reply.only_compiles &&
        inline_runner_.try_run(thread, feeds, fetches, reply))
      return;
    // The inline path needs no such check, because it only repeats a plan that has run before.
    membership_.require_joined();
    std::int64_t bytes = 0;
    for (const Feed& feed : feeds) bytes += total_bytes({&feed.tensor, 1});
    std::unique_lock lock(mutex_);
    if (stopping_) std::rethrow_exception(cancelled_error());
    const bool has_credit = in_flight_.size() < max_in_flight_;
    if (!has_credit && !reply.caller_waits()) require_room(bytes);
    std::unique_ptr<Run> owner;
    if (idle_.empty()) {
      owner = std::make_unique<Run>(*this);
    } else {
      owner = std::move(idle_.back());
      idle_.pop_back();
    }
    Run& run = *owner;
    run.load(feeds, fetches, reply.only_compiles);
    if (has_credit) {
      in_flight_.push_back(std::move(owner));
    } else {
      waiting_.push_back(std::move(owner));
    }
    run.id = reply.id();
    run.reply = std::move(reply);
    run.fed_bytes = bytes;
    run.asking_thread = thread;
    if (!has_credit) {
      count_waiting(run, 1);
      return;
    }
    ++unanswered_;
    lock.unlock();
    scheduler().submit(run, Scheduler::Priority::next);
  } catch (...) {
    reply.fail(std::current_exception());  // NOLINT(bugprone-use-after-move): nothing throws after.
  }
}

void SessionActor::return_frame(int thread, PlanCache::Lease lease) {
  if (may_run_inline_ && lease.frame->execution().was_trivial())
    inline_runner_.keep(thread, lease, plans_);
  const bool holds_much = device_ || lease.memory->bytes() > negligible_bytes;
  plans_.release(std::move(lease));
  if (holds_much && !watches_idleness_.load() && !watches_idleness_.exchange(true))
    trim_when_idle();
}

void SessionActor::recycle(Run& run) noexcept {
  std::unique_lock lock(mutex_);
  const auto place = std::ranges::find(in_flight_, &run, &std::unique_ptr<Run>::get);
  std::swap(*place, in_flight_.back());
  run.unload();
  if (idle_.size() < max_in_flight_) idle_.push_back(std::move(in_flight_.back()));
  in_flight_.pop_back();
  if (waiting_.empty()) return;
  Run& next = *in_flight_.emplace_back(std::move(waiting_.front()));
  waiting_.pop_front();
  count_waiting(next, -1);
  ++unanswered_;
  lock.unlock();
  scheduler().submit(next, Scheduler::Priority::next);
}

void SessionActor::note_answered() noexcept {
  std::unique_lock lock(mutex_);
  --unanswered_;
  finish_stopping(lock);
}

template <class Match>
void SessionActor::cancel_runs(Match match) {
  // Destroying a run cancels its reply, which must happen outside the lock.
  emergency::Vector<std::unique_ptr<Run>> dropped;
  emergency::Vector<std::stop_source> sources;
  {
    const std::lock_guard lock(mutex_);
    for (std::unique_ptr<Run>& run : waiting_) {
      if (!match(*run)) continue;
      count_waiting(*run, -1);
      dropped.push_back(std::move(run));
    }
    std::erase(waiting_, nullptr);
    for (const std::unique_ptr<Run>& run : in_flight_) {
      if (match(*run)) sources.push_back(run->control.mark(cancelled_error()));
    }
  }
  for (std::stop_source& source : sources) source.request_stop();
}

void SessionActor::withdraw(RequestId id) {
  cancel_runs([id](const Run& run) { return run.id == id; });
}

void SessionActor::stop(Reply<void> reply) {
  inline_runner_.close();
  {
    const std::lock_guard lock(timer_mutex_);
    has_stopped_timer_ = true;
    if (idle_timer_) clock().cancel_timer(*idle_timer_);
  }
  std::unique_lock lock(mutex_);
  stopping_ = true;
  lock.unlock();
  cancel_runs([](const Run&) { return true; });
  lock.lock();
  stop_replies_.push_back(std::move(reply));
  finish_stopping(lock);
}

void SessionActor::finish_stopping(std::unique_lock<BriefMutex>& lock) noexcept {
  if (stop_replies_.empty() || unanswered_ > 0) return;
  emergency::Vector<Reply<void>> replies = std::exchange(stop_replies_, {});
  const std::shared_ptr<StoreActor> store = std::move(store_);
  lock.unlock();
  plans_.clear();
  for (Reply<void>& reply : replies) reply.succeed();
}

}  // namespace troupe::detail
