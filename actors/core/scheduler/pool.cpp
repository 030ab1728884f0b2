#include "actors/core/scheduler/pool.hpp"

#include <algorithm>
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <optional>

#include <troupe/request.hpp>

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

// How long an idle thread spins. Waking a thread costs about as much, so spinning at most doubles
// the cost of going idle.
constexpr auto spin_time = 80us;
// How long a thief waits before it steals `stealable_next`. A worker that has just sent a request
// suspends sooner than this, and its own thread then runs the runnable.
constexpr auto steal_delay = 4us;
// When each runnable makes the next one ready, the chain yields to the queued runnables after this
// many.
constexpr int longest_streak = 16;
// Workers that do little but call one actor are twice as fast on one core as on two, because the
// actor's memory no longer moves between caches for each call. So a thread that finds another
// thread inside an actor three times within `collision_window` stops stealing users' runnables for
// `steal_backoff`. The actor's callers then gather on one core.
constexpr int collisions_before_backoff = 3;
constexpr auto collision_window = 25us;
constexpr auto steal_backoff = 1ms;
constexpr auto backoff_pause = 10us;

/// Runs `work` inside an `io_context`, because Asio recycles the memory of coroutine frames and
/// handlers only on such a thread. The context has no other use, and opens no descriptor.
template <class Work>
void with_asios_recycling(Work work) {
  std::optional<boost::asio::io_context> context;
  try {
    boost::asio::post(context.emplace(1), work);
  } catch (const std::bad_alloc&) {
    return work();
  }
  context->run();
}

}  // namespace

void Pool::SharedQueue::push(Runnable& runnable) noexcept {
  const std::lock_guard lock(mutex_);
  runnables_.push(runnable);
  ++size_;
}

Runnable* Pool::SharedQueue::pop(bool skips_user_code) noexcept {
  if (is_empty()) return nullptr;
  const std::lock_guard lock(mutex_);
  if (runnables_.front() == nullptr || (skips_user_code && runnables_.front()->runs_user_code))
    return nullptr;
  --size_;
  return runnables_.pop();
}

Pool::Pool(int threads) : slots_(threads), slot_holders_(threads) { sleepers_.reserve(threads); }

std::shared_ptr<Pool> Pool::start(int threads) {
  auto pool = std::make_shared<Pool>(threads);
  pool->threads_.reserve(threads);
  try {
    for (int i = 0; i < threads; ++i) {
      const std::lock_guard lock(pool->mutex_);
      pool->threads_.push_back(start_thread("troupe-cpu-" + std::to_string(i), [pool, i] {
        with_asios_recycling([&] { pool->work(i); });
      }));
      ++pool->live_threads_;
    }
  } catch (...) {
    pool->retire();
    throw;
  }
  return pool;
}

void Pool::retire() {
  {
    const std::lock_guard lock(mutex_);
    retiring_ = true;
    for (ThreadSlot& slot : slots_) slot.changed.notify_one();
  }
  for (std::thread& thread : threads_) finish_thread(thread);
  file_thread_.retire();
  socket_thread_.retire();
}

boost::asio::any_io_executor Pool::socket_executor() {
  return socket_thread_.context().get_executor();
}

int Pool::current_thread() const noexcept {
  const std::thread::id self = std::this_thread::get_id();
  for (int i = 0; i < std::ssize(slot_holders_); ++i) {
    if (slot_holders_[i].load(std::memory_order_relaxed) == self) return i;
  }
  return -1;
}

bool Pool::note_collision() noexcept {
  const int index = current_thread();
  if (index < 0) return false;
  ThreadSlot& slot = slots_[index];
  const Time time = now();
  if (time - slot.first_collision > collision_window) {
    slot.first_collision = time;
    slot.collisions = 0;
  }
  if (++slot.collisions >= collisions_before_backoff) slot.backoff_until = time + steal_backoff;
  return time < slot.backoff_until;
}

bool Pool::owns_current_thread() const noexcept {
  return current_thread() >= 0 || drainer_.load() == std::this_thread::get_id() ||
         file_thread_.is_current() || socket_thread_.is_current();
}

void Pool::submit(Runnable& runnable, Priority priority) noexcept {
  const int index = current_thread();
  if (index < 0) {
    submit_from_outside(runnable);
    return;
  }
  ThreadSlot& slot = slots_[index];
  Runnable* queued = &runnable;
  if (priority == Priority::next && slot.in_user_code) {
    queued = slot.stealable_next.exchange(&runnable);
  } else if (priority == Priority::next && !(slot.is_borrowed && runnable.runs_user_code)) {
    queued = std::exchange(slot.next, &runnable);
    if (queued == nullptr) return;
  } else if (priority == Priority::last && slot.next == nullptr && slot.queue.is_empty() &&
             outside_.is_empty()) {
    slot.next = &runnable;  // No other runnable is waiting, so there is nothing to yield to.
    return;
  }
  if (queued != nullptr) slot.queue.push(*queued);
  wake_one();
}

void Pool::submit_from_outside(Runnable& runnable) noexcept {
  outside_.push(runnable);
  if (live_threads_ > 0) {
    wake_one();
    return;
  }
  for (std::thread::id nobody; !outside_.is_empty() && drainer_.compare_exchange_strong(
                                                           nobody, std::this_thread::get_id());) {
    while (Runnable* next = outside_.pop(false)) next->run();
    drainer_ = std::thread::id();
  }
}

void Pool::wake_one() noexcept {
  if (searching_ > 0 || sleeping_ == 0) return;
  std::unique_lock lock(mutex_);
  if (searching_ > 0 || sleepers_.empty()) return;
  ThreadSlot& slot = *sleepers_.back();
  sleepers_.pop_back();
  ++searching_;  // On behalf of the woken thread, so that the next submitter wakes no other.
  --sleeping_;
  slot.state = ThreadSlot::State::awake;
  lock.unlock();
  slot.changed.notify_one();
}

bool Pool::has_work() const noexcept {
  return !outside_.is_empty() || std::ranges::any_of(slots_, [](const ThreadSlot& slot) {
    return !slot.queue.is_empty() || slot.stealable_next.load() != nullptr;
  });
}

void Pool::work(int index) {
  ThreadSlot& slot = slots_[index];
  holder_of(slot) = slot.own_thread = std::this_thread::get_id();
  if (is_on_one_cpu_) wake_without_preempting();
  while (sleep(slot)) {
    timers_.run_due(now());
    for (Runnable* runnable = search(slot, nullptr); runnable != nullptr;) {
      run(slot, *runnable);
      runnable = take_own(slot);
      if (runnable != nullptr) continue;
      ++searching_;
      runnable = search(slot, nullptr);
    }
  }
}

void Pool::run(ThreadSlot& slot, Runnable& runnable) noexcept {
  slot.in_user_code = runnable.runs_user_code;
  runnable.run();
  slot.in_user_code = false;
  slot.runnables_run.store(slot.runnables_run.load(std::memory_order_relaxed) + 1,
                           std::memory_order_relaxed);
  if (timers_.earliest() != Time::max()) timers_.run_due(now());
}

Runnable* Pool::take_own(ThreadSlot& slot) noexcept {
  // Every other runnable is taken from outside the pool. So work from outside starts after at most
  // one runnable, and yet cannot starve the slot's own runnables.
  if (!std::exchange(slot.took_from_outside, false)) {
    if (Runnable* arrived = outside_.pop(slot.is_borrowed)) {
      if (slot.next != nullptr) submit(*std::exchange(slot.next, nullptr), Priority::parallel);
      slot.took_from_outside = true;
      slot.streak = 0;
      return arrived;
    }
  }
  Runnable* runnable = std::exchange(slot.next, nullptr);
  if (slot.stealable_next.load(std::memory_order_relaxed) != nullptr) {
    if (Runnable* stealable_next = slot.stealable_next.exchange(nullptr)) {
      if (runnable != nullptr) submit(*runnable, Priority::parallel);
      runnable = stealable_next;
    }
  }
  if (runnable != nullptr) {
    if (++slot.streak < longest_streak || slot.queue.is_empty()) return runnable;
    submit(*runnable, Priority::parallel);
  }
  slot.streak = 0;
  runnable = slot.queue.pop(slot.is_borrowed);
  return runnable != nullptr ? runnable : outside_.pop(slot.is_borrowed);
}

Runnable* Pool::steal(ThreadSlot& thief) noexcept {
  const auto first = static_cast<std::size_t>(&thief - slots_.data());
  const bool skips_user_code = thief.is_borrowed || now() < thief.backoff_until;
  for (std::size_t i = 1; i < slots_.size(); ++i) {
    ThreadSlot& victim = slots_[(first + i) % slots_.size()];
    if (Runnable* runnable = victim.queue.pop(skips_user_code)) return runnable;
    if (skips_user_code || victim.stealable_next.load() == nullptr) continue;
    const std::uint32_t runnables_run = victim.runnables_run.load();
    for (const Time until = now() + steal_delay; now() < until;) relax();
    if (victim.runnables_run.load() != runnables_run) continue;
    if (Runnable* runnable = victim.stealable_next.exchange(nullptr)) return runnable;
  }
  return nullptr;
}

Runnable* Pool::search(ThreadSlot& slot, const Waiter* borrower) noexcept {
  Runnable* runnable = nullptr;
  for (const Time until = now() + spin_time; runnable == nullptr; relax()) {
    if (timers_.earliest() < until) timers_.run_due(now());
    const bool had_work = borrower != nullptr && has_work();
    runnable = take_own(slot);
    if (runnable == nullptr) runnable = steal(slot);
    if (runnable != nullptr || now() >= until) break;
    if (is_on_one_cpu_ && timers_.earliest() >= until) break;
    // Each look takes cache lines from the busy threads, so a thread that backs off looks less
    // often.
    for (const Time pause = std::min(slot.backoff_until, now() + backoff_pause); now() < pause;)
      relax();
    if (borrower == nullptr) {
      if (slot_wanted_.load() && slot_wanted_.exchange(false)) break;
    } else if (borrower->is_done() || (had_work && has_work()) || sleeping_ + 1 == concurrency()) {
      // A borrower gives the slot back when its call is done, when only users' runnables are
      // waiting (it may not run those), or when every other thread is asleep.
      break;
    }
  }
  // Submitters wake no thread while one is searching. So the last searcher to find a runnable must
  // wake another thread if more runnables are waiting.
  if (--searching_ == 0 && runnable != nullptr && has_work()) wake_one();
  return runnable;
}

bool Pool::sleep(ThreadSlot& slot) {
  std::unique_lock lock(mutex_);
  const auto wake_self = [&] {
    std::erase(sleepers_, &slot);
    ++searching_;
    --sleeping_;
    slot.state = ThreadSlot::State::awake;
    wake_for_timers();
  };
  slot.state = ThreadSlot::State::asleep;
  sleepers_.push_back(&slot);
  ++sleeping_;
  if (has_work()) wake_self();

  while (slot.state != ThreadSlot::State::awake) {
    const bool holds_slot = slot.state == ThreadSlot::State::asleep;
    if (holds_slot && retiring_) {
      // The count drops before the last look for work. So either this thread sees a new runnable,
      // or its submitter sees that no thread is left and runs the runnable itself.
      --live_threads_;
      wake_self();
      if (has_work()) {
        ++live_threads_;
        return true;
      }
      --searching_;
      holder_of(slot) = std::thread::id();
      return false;
    }
    slot.wakes_at = holds_slot && sleepers_.front() == &slot ? timers_.earliest() : Time::max();
    if (slot.wakes_at == Time::max() || slot.wakes_at > now()) {
      wait_until(slot.changed, lock, slot.wakes_at);
    } else {
      wake_self();
    }
  }
  slot.wakes_at = Time::max();
  return true;
}

void Pool::wake_for_timers() noexcept {
  if (!sleepers_.empty() && timers_.earliest() < sleepers_.front()->wakes_at)
    sleepers_.front()->changed.notify_one();
}

Clock::Timer Pool::set_timer(Time time, ActionPtr action) {
  const Timer timer = timers_.add(time, std::move(action));
  const std::lock_guard lock(mutex_);
  wake_for_timers();
  return timer;
}

Pool::ThreadSlot* Pool::borrow_slot() {
  // If no thread sleeps, ask a spinning one to give up its slot. Otherwise it would take this
  // call's runnable, and be spinning again at the next call, so the caller would never get a slot.
  if (sleeping_ == 0 && searching_ > 0 && !is_on_one_cpu_) {
    slot_wanted_ = true;
    const Time until = now() + spin_time;
    while (sleeping_ == 0 && now() < until) relax();
    slot_wanted_ = false;
  }
  const std::lock_guard lock(mutex_);
  if (sleepers_.empty()) return nullptr;
  ThreadSlot& slot = *sleepers_.back();
  sleepers_.pop_back();
  --sleeping_;
  slot.state = ThreadSlot::State::borrowed;
  slot.is_borrowed = true;
  holder_of(slot).store(std::this_thread::get_id(), std::memory_order_relaxed);
  return &slot;
}

void Pool::return_slot(ThreadSlot& slot) {
  if (slot.next != nullptr) slot.queue.push(*std::exchange(slot.next, nullptr));
  {
    const std::lock_guard lock(mutex_);
    holder_of(slot).store(slot.own_thread, std::memory_order_relaxed);
    slot.is_borrowed = false;
    slot.state = ThreadSlot::State::asleep;
    sleepers_.push_back(&slot);
    ++sleeping_;
    if (retiring_) slot.changed.notify_one();
    wake_for_timers();
  }
  if (has_work()) wake_one();
}

void Pool::wait(Waiter& waiter) {
  const Time deadline = RequestState::deadline_of(waiter);
  ThreadSlot* slot = borrow_slot();
  waiter.begin();
  if (slot != nullptr) {
    while (!waiter.is_done() && (deadline == Time::max() || now() < deadline)) {
      Runnable* runnable = take_own(*slot);
      if (runnable == nullptr) {
        ++searching_;
        runnable = search(*slot, &waiter);
      }
      if (runnable == nullptr) break;
      run(*slot, *runnable);
    }
    return_slot(*slot);
  }
  waiter.sleep(deadline);
}

}  // namespace troupe::detail
