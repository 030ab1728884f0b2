#include "actors/core/scheduler/guest_scheduler.hpp"

#include <boost/asio/bind_allocator.hpp>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

#include <troupe/request.hpp>

#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

namespace asio = boost::asio;

// A turn starts no new runnable after this long. A runnable is up to 200 us of ops, or one piece of
// an op.
constexpr std::chrono::microseconds turn_length{200};

/// An Asio service that tells the schedulers on a context when that context shuts down.
class ShutdownNotifier final : public asio::execution_context::service {
 public:
  static inline asio::execution_context::id id;  // Asio knows a service by this name.

  explicit ShutdownNotifier(asio::execution_context& context) : service(context) {}

  void add(const std::shared_ptr<GuestScheduler>& guest) {
    const std::lock_guard lock(mutex_);
    std::erase_if(schedulers_, [](const auto& one) { return one.expired(); });
    schedulers_.push_back(guest);
  }

 private:
  void shutdown() override {
    for (const std::weak_ptr<GuestScheduler>& guest : std::exchange(schedulers_, {})) {
      if (const auto alive = guest.lock()) alive->leave_context();
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<GuestScheduler>> schedulers_;
};

bool is_thread_of(const asio::any_io_executor& executor) {
  if (const auto* loop = executor.target<asio::io_context::executor_type>())
    return loop->running_in_this_thread();
  // Other executors cannot be asked. But `dispatch` runs a handler at once only on one of the
  // executor's own threads.
  const auto caller = std::make_shared<std::atomic<std::thread::id>>();
  asio::dispatch(executor, [caller] { *caller = std::this_thread::get_id(); });
  return caller->load() == std::this_thread::get_id();
}

bool has_stopped(const asio::any_io_executor& executor) {
  const auto* loop = executor.target<asio::io_context::executor_type>();
  return loop != nullptr && loop->context().stopped();
}

/// Posts `handler` even if the heap is full. Asio uses the emergency allocator only with an
/// executor of a known type, so with any other this retries until there is memory.
template <class Handler>
void post_without_failing(const asio::any_io_executor& executor, const Handler& handler) noexcept {
  auto bound = asio::bind_allocator(emergency::Allocator<char>(), handler);
  if (const auto* loop = executor.target<asio::io_context::executor_type>()) {
    asio::post(*loop, std::move(bound));
  } else if (const auto* pool = executor.target<asio::thread_pool::executor_type>()) {
    asio::post(*pool, std::move(bound));
  } else {
    emergency::retry([&] { asio::post(executor, handler); });
  }
}

int threads_of(const asio::any_io_executor& executor) {
  const auto* pool = executor.target<asio::thread_pool::executor_type>();
  if (pool == nullptr) return 1;
  const std::size_t threads = asio::query(*pool, asio::execution::occupancy);
  return static_cast<int>(std::clamp<std::size_t>(threads, 1, max_threads));
}

}  // namespace

GuestScheduler::GuestScheduler(const asio::any_io_executor& executor, int threads,
                               bool has_file_thread)
    : threads_(threads == 0 ? threads_of(executor) : threads),
      executor_(executor),
      asio_timer_(executor) {
  if (threads_ < 1 || threads_ > max_threads)
    fail(Errc::invalid_argument, "threads must be from 1 to {}, not {}", max_threads, threads_);
  if (has_file_thread) file_thread_.emplace("troupe-file");
}

std::shared_ptr<GuestScheduler> GuestScheduler::start(const asio::any_io_executor& executor,
                                                      int threads, bool has_file_thread) {
  auto guest = std::make_shared<GuestScheduler>(executor, threads, has_file_thread);
  asio::use_service<ShutdownNotifier>(asio::query(executor, asio::execution::context)).add(guest);
  return guest;
}

void GuestScheduler::retire() {
  if (file_thread_) file_thread_->retire();
  Lock lock(mutex_);
  is_retired_ = true;
  asio_timer_.reset();
  executor_ = nullptr;
  if (index_of_caller() < 0) work(lock, true, [] { return true; });
}

void GuestScheduler::leave_context() {
  if (process_.is_inherited()) return;
  Lock lock(mutex_);
  asio_timer_.reset();
  executor_ = nullptr;
  // A runtime that still exists may have endless work, so running its runnables here could hang.
  // Its destructor will stop the work and retire this scheduler.
  if (!is_unattended_) return;
  lock.unlock();
  retire();
}

void GuestScheduler::note_unattended_stop() {
  const Lock lock(mutex_);
  is_unattended_ = true;
}

int GuestScheduler::index_of_caller() const noexcept {
  const auto found = std::ranges::find(running_threads_, std::this_thread::get_id());
  return found == running_threads_.end()
             ? -1
             : static_cast<int>(found - running_threads_.begin()) % threads_;
}

int GuestScheduler::current_thread() const noexcept {
  const Lock lock(mutex_);
  return index_of_caller();
}

bool GuestScheduler::owns_current_thread() const noexcept {
  const Lock lock(mutex_);
  return index_of_caller() >= 0 || (file_thread_ && file_thread_->is_current()) ||
         (executor_ && emergency::retry([&] { return is_thread_of(executor_); }));
}

asio::any_io_executor GuestScheduler::socket_executor() {
  const Lock lock(mutex_);
  if (!executor_) std::rethrow_exception(cancelled_error());
  return executor_;
}

void GuestScheduler::submit(Runnable& runnable, Priority priority) noexcept {
  std::shared_ptr<GuestScheduler>
      alive;  // A runnable may drop the last reference to this scheduler.
  Lock lock(mutex_);
  (runnable.runs_user_code ? user_runnables_ : library_runnables_).push(runnable);
  ++queued_;
  const bool is_working = index_of_caller() >= 0;
  if (is_retired_ && !is_working) {
    alive = self();
    work(lock, true, [] { return true; });
  } else if (!is_working || priority == Priority::parallel || queued_ > 1) {
    request_threads();
  }
}

void GuestScheduler::request_threads() noexcept {
  if (queued_ == 0) return;
  for (Waiter* waiter : waiters_) waiter->interrupt();
  post_turn();
}

void GuestScheduler::post_turn() noexcept {
  if (queued_ == 0 || !executor_ || turns_ == threads_) return;
  ++turns_;
  post_without_failing(executor_, [guest = self()] { guest->take_turn(); });
}

Runnable* GuestScheduler::pop(bool takes_user_code) noexcept {
  is_users_turn_ = !is_users_turn_ || library_runnables_.front() == nullptr;
  Runnable* runnable = takes_user_code && is_users_turn_ ? user_runnables_.pop() : nullptr;
  if (runnable == nullptr) runnable = library_runnables_.pop();
  if (runnable != nullptr) --queued_;
  return runnable;
}

template <class GoesOn>
void GuestScheduler::work(Lock& lock, bool takes_user_code, GoesOn goes_on) noexcept {
  running_threads_.push_back(std::this_thread::get_id());
  while (Runnable* runnable =
             is_retired_ || goes_on() ? pop(takes_user_code || is_retired_) : nullptr) {
    lock.unlock();
    runnable->run();
    timers_.run_due(now());
    lock.lock();
  }
  running_threads_.erase(std::ranges::find(running_threads_, std::this_thread::get_id()));
}

void GuestScheduler::take_turn() noexcept {
  if (process_.is_inherited()) return;  // Only the parent process runs these runnables.
  Lock lock(mutex_);
  work(lock, true, [this, until = now() + turn_length, runnables = 0]() mutable {
    return runnables++ == 0 || now() < until;
  });
  --turns_;
  request_threads();
}

void GuestScheduler::wait(Waiter& waiter) {
  const std::string_view operation = waiter.operation;
  const Time deadline = RequestState::deadline_of(waiter);
  const auto is_late = [&] { return deadline != Time::max() && now() >= deadline; };
  waiter.begin();
  for (bool is_over = false; !is_over;) {
    timers_.run_due(now());
    Lock lock(mutex_);
    const bool takes_user_code =
        operation == destruction || (operation == "stop" && executor_ && has_stopped(executor_));
    work(lock, takes_user_code, [&] { return !waiter.is_done() && !is_late(); });
    post_turn();
    waiters_.push_back(&waiter);
    lock.unlock();
    is_over = waiter.sleep(std::min(timers_.earliest(), deadline)) || is_late();
    lock.lock();
    std::erase(waiters_, &waiter);
    if (is_over) request_threads();
  }
}

void GuestScheduler::run_blocking(ActionPtr action) {
  if (file_thread_) {
    file_thread_->run(std::move(action));
    return;
  }
  Lock lock(mutex_);
  file_actions_.push_back(std::move(action));
  if (file_actions_.size() > 1) return;
  lock.unlock();
  submit(file_runnable_, Priority::parallel);
}

void GuestScheduler::FileRunnable::run() noexcept {
  Lock lock(owner.mutex_);
  ActionPtr action = std::move(owner.file_actions_.front());
  lock.unlock();
  std::exchange(action, nullptr)->run();
  lock.lock();
  owner.file_actions_.pop_front();
  if (owner.file_actions_.empty()) return;
  lock.unlock();
  owner.submit(*this, Priority::last);
}

Clock::Timer GuestScheduler::set_timer(Time time, ActionPtr action) {
  const Timer timer = timers_.add(time, std::move(action));
  const Lock lock(mutex_);
  for (Waiter* waiter : waiters_) waiter->interrupt();
  arm_asio_timer();
  return timer;
}

void GuestScheduler::cancel_timer(Timer timer) {
  timers_.remove(timer);
  const Lock lock(mutex_);
  arm_asio_timer();
}

// If the Asio timer is set too early it is left alone, since an early expiry is harmless. If no
// timer is pending at all it is cancelled, since it would keep the application's `run` from
// returning.
void GuestScheduler::arm_asio_timer() {
  const Time earliest = timers_.earliest();
  if (!asio_timer_ || earliest == asio_expiry_ ||
      (earliest > asio_expiry_ && earliest != Time::max()))
    return;
  asio_expiry_ = earliest;
  asio_timer_->expires_at(earliest);
  if (earliest == Time::max()) return;
  const auto on_expiry = [guest = self()](const boost::system::error_code& error) {
    if (error || guest->process_.is_inherited()) return;
    guest->timers_.run_due(guest->now());
    const Lock lock(guest->mutex_);
    if (guest->asio_expiry_ <= guest->now()) guest->asio_expiry_ = Time::max();
    guest->arm_asio_timer();
  };
  try {
    asio_timer_->async_wait(on_expiry);
  } catch (const std::bad_alloc&) {  // Expire at once instead, which tries again to set the timer.
    asio_expiry_ = now();
    post_without_failing(executor_, [on_expiry] { on_expiry({}); });
  }
}

}  // namespace troupe::detail
