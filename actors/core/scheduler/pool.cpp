#include "actors/core/scheduler/pool.hpp"

#include <algorithm>
#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <optional>

namespace troupe::detail {
namespace {

using namespace std::chrono_literals;

// About what it costs to wake a thread, so spinning at most doubles the cost of going idle.
constexpr auto spin_time = 80us;
// Longer than a worker takes to suspend after it has sent a request.
constexpr auto offer_time = 4us;
// A chain of jobs that each make the next one ready yields to the queues after this many.
constexpr int longest_streak = 16;
// Workers that do little but call one actor are twice as fast on one core as on two, between which
// its memory would move for each call. A thread that collides this often leaves them alone a while.
constexpr int telling_collisions = 3;
constexpr auto collision_time = 25us;
constexpr auto aloof_time = 1ms;
constexpr auto aloof_pause = 10us;

/// Asio reuses coroutine frames and handlers, instead of allocating each, only on a thread that is
/// inside an `io_context`. This one has no other use, and opens no descriptor.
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

void Pool::SharedQueue::push(Job& job) noexcept {
  const std::lock_guard lock(mutex_);
  jobs_.push(job);
  ++size_;
}

Job* Pool::SharedQueue::pop(bool shuns_user_code) noexcept {
  if (is_empty()) return nullptr;
  const std::lock_guard lock(mutex_);
  if (jobs_.front() == nullptr || (shuns_user_code && jobs_.front()->runs_user_code))
    return nullptr;
  --size_;
  return jobs_.pop();
}

Pool::Pool(int threads) : seats_(threads), occupants_(threads) { sleepers_.reserve(threads); }

std::shared_ptr<Pool> Pool::start(int threads) {
  auto pool = std::make_shared<Pool>(threads);
  pool->threads_.reserve(threads);
  try {
    for (int i = 0; i < threads; ++i) {
      const std::lock_guard lock(pool->mutex_);
      pool->threads_.push_back(start_thread("troupe-cpu-" + std::to_string(i), [pool, i] {
        with_asios_recycling([&] { pool->work(i); });
      }));
      ++pool->workers_;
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
    for (Seat& seat : seats_) seat.changed.notify_one();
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
  for (int i = 0; i < std::ssize(occupants_); ++i) {
    if (occupants_[i].load(std::memory_order_relaxed) == self) return i;
  }
  return -1;
}

bool Pool::note_collision() noexcept {
  const int index = current_thread();
  if (index < 0) return false;
  Seat& seat = seats_[index];
  const Time time = now();
  if (time - seat.first_collision > collision_time) {
    seat.first_collision = time;
    seat.collisions = 0;
  }
  if (++seat.collisions >= telling_collisions) seat.aloof_until = time + aloof_time;
  return time < seat.aloof_until;
}

bool Pool::owns_current_thread() const noexcept {
  return current_thread() >= 0 || drainer_.load() == std::this_thread::get_id() ||
         file_thread_.is_current() || socket_thread_.is_current();
}

void Pool::submit(Job& job, Priority priority) noexcept {
  const int index = current_thread();
  if (index < 0) {
    submit_from_outside(job);
    return;
  }
  Seat& seat = seats_[index];
  Job* queued = &job;
  if (priority == Priority::next && seat.in_user_code) {
    queued = seat.offered.exchange(&job);
  } else if (priority == Priority::next && !(seat.is_lent && job.runs_user_code)) {
    queued = std::exchange(seat.next, &job);
    if (queued == nullptr) return;
  } else if (priority == Priority::last && seat.next == nullptr && seat.queue.is_empty() &&
             outside_.is_empty()) {
    seat.next = &job;  // There is nobody to make way for.
    return;
  }
  if (queued != nullptr) seat.queue.push(*queued);
  wake_one();
}

void Pool::submit_from_outside(Job& job) noexcept {
  outside_.push(job);
  if (workers_ > 0) {
    wake_one();
    return;
  }
  for (std::thread::id nobody; !outside_.is_empty() && drainer_.compare_exchange_strong(
                                                           nobody, std::this_thread::get_id());) {
    while (Job* next = outside_.pop(false)) next->run();
    drainer_ = std::thread::id();
  }
}

void Pool::wake_one() noexcept {
  if (searching_ > 0 || sleeping_ == 0) return;
  std::unique_lock lock(mutex_);
  if (searching_ > 0 || sleepers_.empty()) return;
  Seat& seat = *sleepers_.back();
  sleepers_.pop_back();
  ++searching_;  // On its behalf, so that the next submitter does not wake another.
  --sleeping_;
  seat.state = Seat::State::awake;
  lock.unlock();
  seat.changed.notify_one();
}

bool Pool::has_work() const noexcept {
  return !outside_.is_empty() || std::ranges::any_of(seats_, [](const Seat& seat) {
    return !seat.queue.is_empty() || seat.offered.load() != nullptr;
  });
}

void Pool::work(int index) {
  Seat& seat = seats_[index];
  occupant(seat) = seat.worker = std::this_thread::get_id();
  while (sleep(seat)) {
    timers_.run_due(now());
    for (Job* job = search(seat, nullptr); job != nullptr;) {
      run(seat, *job);
      job = take_own(seat);
      if (job != nullptr) continue;
      ++searching_;
      job = search(seat, nullptr);
    }
  }
}

void Pool::run(Seat& seat, Job& job) noexcept {
  seat.in_user_code = job.runs_user_code;
  job.run();
  seat.in_user_code = false;
  seat.turns.store(seat.turns.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  if (timers_.earliest() != Time::max()) timers_.run_due(now());
}

Job* Pool::take_own(Seat& seat) noexcept {
  // Work from outside takes every other turn. So it waits for at most one job, and starves nothing.
  if (!std::exchange(seat.took_from_outside, false)) {
    if (Job* arrived = outside_.pop(seat.is_lent)) {
      if (seat.next != nullptr) submit(*std::exchange(seat.next, nullptr), Priority::parallel);
      seat.took_from_outside = true;
      seat.streak = 0;
      return arrived;
    }
  }
  Job* job = std::exchange(seat.next, nullptr);
  if (seat.offered.load(std::memory_order_relaxed) != nullptr) {
    if (Job* offered = seat.offered.exchange(nullptr)) {
      if (job != nullptr) submit(*job, Priority::parallel);
      job = offered;
    }
  }
  if (job != nullptr) {
    if (++seat.streak < longest_streak || seat.queue.is_empty()) return job;
    submit(*job, Priority::parallel);
  }
  seat.streak = 0;
  job = seat.queue.pop(seat.is_lent);
  return job != nullptr ? job : outside_.pop(seat.is_lent);
}

Job* Pool::steal(Seat& thief) noexcept {
  const auto first = static_cast<std::size_t>(&thief - seats_.data());
  const bool shuns_user_code = thief.is_lent || now() < thief.aloof_until;
  for (std::size_t i = 1; i < seats_.size(); ++i) {
    Seat& victim = seats_[(first + i) % seats_.size()];
    if (Job* job = victim.queue.pop(shuns_user_code)) return job;
    if (shuns_user_code || victim.offered.load() == nullptr) continue;
    const std::uint32_t turns = victim.turns.load();
    for (const Time until = now() + offer_time; now() < until;) relax();
    if (victim.turns.load() != turns) continue;
    if (Job* job = victim.offered.exchange(nullptr)) return job;
  }
  return nullptr;
}

Job* Pool::search(Seat& seat, const Waiter* borrower) noexcept {
  Job* job = nullptr;
  for (const Time until = now() + spin_time; job == nullptr; relax()) {
    if (timers_.earliest() < until) timers_.run_due(now());
    const bool had_work = borrower != nullptr && has_work();
    job = take_own(seat);
    if (job == nullptr) job = steal(seat);
    if (job != nullptr || now() >= until) break;
    // Each look takes lines of memory from the threads that are working.
    for (const Time pause = std::min(seat.aloof_until, now() + aloof_pause); now() < pause;)
      relax();
    if (borrower == nullptr) {
      if (seat_wanted_.load() && seat_wanted_.exchange(false)) break;
    } else if (borrower->is_done() || (had_work && has_work()) || sleeping_ + 1 == concurrency()) {
      break;  // A borrower makes way for work that it may not do, and does not spin alone.
    }
  }
  // Submitters woke nobody while this thread searched, so it passes the search on.
  if (--searching_ == 0 && job != nullptr && has_work()) wake_one();
  return job;
}

bool Pool::sleep(Seat& seat) {
  std::unique_lock lock(mutex_);
  const auto get_up = [&] {
    std::erase(sleepers_, &seat);
    ++searching_;
    --sleeping_;
    seat.state = Seat::State::awake;
    call_timekeeper();
  };
  seat.state = Seat::State::asleep;
  sleepers_.push_back(&seat);
  ++sleeping_;
  if (has_work()) get_up();

  while (seat.state != Seat::State::awake) {
    const bool in_seat = seat.state == Seat::State::asleep;
    if (in_seat && retiring_) {
      --workers_;  // Before the last look for work: a later submitter then sees that none is left.
      get_up();
      if (has_work()) {
        ++workers_;
        return true;
      }
      --searching_;
      occupant(seat) = std::thread::id();
      return false;
    }
    seat.wakes_at = in_seat && sleepers_.front() == &seat ? timers_.earliest() : Time::max();
    if (seat.wakes_at == Time::max() || seat.wakes_at > now()) {
      wait_until(seat.changed, lock, seat.wakes_at);
    } else {
      get_up();
    }
  }
  seat.wakes_at = Time::max();
  return true;
}

void Pool::call_timekeeper() noexcept {
  if (!sleepers_.empty() && timers_.earliest() < sleepers_.front()->wakes_at)
    sleepers_.front()->changed.notify_one();
}

Clock::Timer Pool::set_timer(Time time, ActionPtr action) {
  const Timer timer = timers_.add(time, std::move(action));
  const std::lock_guard lock(mutex_);
  call_timekeeper();
  return timer;
}

Pool::Seat* Pool::borrow_seat() {
  // A spinning worker would take the job, and would be spinning again for the caller's next one.
  if (sleeping_ == 0 && searching_ > 0) {
    seat_wanted_ = true;
    const Time until = now() + spin_time;
    while (sleeping_ == 0 && now() < until) relax();
    seat_wanted_ = false;
  }
  const std::lock_guard lock(mutex_);
  if (sleepers_.empty()) return nullptr;
  Seat& seat = *sleepers_.back();
  sleepers_.pop_back();
  --sleeping_;
  seat.state = Seat::State::lent;
  seat.is_lent = true;
  occupant(seat).store(std::this_thread::get_id(), std::memory_order_relaxed);
  return &seat;
}

void Pool::return_seat(Seat& seat) {
  if (seat.next != nullptr) seat.queue.push(*std::exchange(seat.next, nullptr));
  {
    const std::lock_guard lock(mutex_);
    occupant(seat).store(seat.worker, std::memory_order_relaxed);
    seat.is_lent = false;
    seat.state = Seat::State::asleep;
    sleepers_.push_back(&seat);
    ++sleeping_;
    if (retiring_) seat.changed.notify_one();
    call_timekeeper();
  }
  if (has_work()) wake_one();
}

void Pool::wait(Waiter& waiter) {
  Seat* seat = borrow_seat();
  waiter.begin();
  if (seat != nullptr) {
    while (!waiter.is_done()) {
      Job* job = take_own(*seat);
      if (job == nullptr) {
        ++searching_;
        job = search(*seat, &waiter);
      }
      if (job == nullptr) break;
      run(*seat, *job);
    }
    return_seat(*seat);
  }
  waiter.sleep();
}

}  // namespace troupe::detail
