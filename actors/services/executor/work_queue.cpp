#include "actors/services/executor/work_queue.hpp"

#include "actors/core/scheduler/emergency_containers.hpp"

namespace troupe::detail {

/// Works through the queue on one of the scheduler's threads. It yields to other actors now and
/// then.
class WorkQueue::Turn final : public Runnable, public emergency::Allocated<Turn> {
 public:
  explicit Turn(WorkQueue& queue) : queue_(queue.owner_.shared_from_this(), &queue) {}

  void run() noexcept override {
    constexpr int most_jobs = 128;
    Lock lock(queue_->mutex_);
    queue_->run_some(lock, most_jobs);
    if (queue_->has_work()) {
      lock.unlock();
      return queue_->owner_.scheduler().shared_from_this()->submit(*this,
                                                                   Scheduler::Priority::last);
    }
    --queue_->turns_;
    lock.unlock();
    delete this;
  }

  Label label() const noexcept override { return {&queue_->owner_, "op"}; }

 private:
  std::shared_ptr<WorkQueue> queue_;
};

void WorkQueue::push_back(Runnable& job) noexcept {
  Lock lock(mutex_);
  job.next_in_queue = nullptr;
  (first_job_ == nullptr ? first_job_ : last_job_->next_in_queue) = &job;
  last_job_ = &job;
  unlock_and_wake(lock);
}

void WorkQueue::push_front(Runnable& job) noexcept {
  const Lock lock(mutex_);
  if (first_job_ == nullptr) last_job_ = &job;
  job.next_in_queue = std::exchange(first_job_, &job);
}

void WorkQueue::submit(Runnable& runnable, Scheduler::Priority priority) noexcept {
  // Another thread can finish the owner's last work as soon as the lock is released.
  const auto alive = owner_.shared_from_this();
  Lock lock(mutex_);
  submitted_.push(runnable);
  if (priority == Scheduler::Priority::parallel) unlock_and_wake(lock);
}

bool WorkQueue::help() {
  constexpr int most_jobs = 6;  // Enough that the caller does not come back for each.
  Lock lock(mutex_);
  if (has_work()) {
    run_some(lock, most_jobs);
    unlock_and_wake(lock);  // This thread may not come back for the work that it has made ready.
    return true;
  }
  if (running_ == 0) return false;
  ++helpers_waiting_;
  one_ended_.wait(lock);
  --helpers_waiting_;
  return true;
}

bool WorkQueue::is_empty() const {
  const Lock lock(mutex_);
  return !has_work();
}

bool WorkQueue::is_idle() const {
  const Lock lock(mutex_);
  return !has_work() && running_ == 0;
}

void WorkQueue::run_some(Lock& lock, int most_jobs) noexcept {
  for (int left = owner_.scheduler().is_stepped() ? 1 : most_jobs; left > 0 && has_work();) {
    left = submitted_.front() != nullptr ? 0 : left - 1;
    run_next(lock);
  }
}

void WorkQueue::run_next(Lock& lock) noexcept {
  ++running_;
  Runnable* next = submitted_.pop();
  if (next != nullptr) {
    unlock_and_wake(lock);
  } else {
    next = std::exchange(first_job_, first_job_->next_in_queue);
    lock.unlock();  // A job ends before another thread would wake.
  }
  next->run();
  lock.lock();
  --running_;
  if (helpers_waiting_ > 0) one_ended_.notify_all();
}

void WorkQueue::unlock_and_wake(Lock& lock) noexcept {
  Scheduler& scheduler = owner_.scheduler();
  const bool needs_turn = has_work() && turns_ <= running_ && turns_ < scheduler.concurrency();
  if (needs_turn) ++turns_;
  lock.unlock();
  // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): a full heap falls back on the reserve.
  if (needs_turn) scheduler.submit(*new Turn(*this), Scheduler::Priority::parallel);
}

}  // namespace troupe::detail
