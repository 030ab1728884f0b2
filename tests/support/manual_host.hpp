#pragma once

#include <boost/asio/io_context.hpp>
#include <chrono>
#include <memory>
#include <stdexcept>

#include "actors/runtime/parts.hpp"
#include "actors/runtime/timer_queue.hpp"

namespace troupe::test {

/// A scheduler and a virtual clock that run jobs in order of arrival, on the test's own thread,
/// and only when the test asks or blocks.
class ManualHost final : public detail::Scheduler, public detail::Clock {
 public:
  void run_until_idle() {
    in_job_ = true;
    do {
      while (detail::Job* job = jobs_.pop()) job->run();
      timers_.run_due(now_);
    } while (jobs_.front() != nullptr);
    in_job_ = false;
  }

  /// Runs at most that many jobs.
  void run_turns(int count) {
    in_job_ = true;
    for (; count > 0; --count) {
      timers_.run_due(now_);
      if (detail::Job* job = jobs_.pop()) job->run();
    }
    in_job_ = false;
  }

  void advance(std::chrono::nanoseconds duration) {
    const Time until = now_ + duration;
    for (run_until_idle(); now_ < until; run_until_idle())
      now_ = std::min(until, timers_.earliest());
  }

  std::chrono::nanoseconds elapsed() const { return now_.time_since_epoch(); }

  int concurrency() const noexcept override { return 1; }
  void submit(detail::Job& job, Priority /*priority*/) noexcept override { jobs_.push(job); }
  int current_thread() const noexcept override { return in_job_ ? 0 : -1; }
  bool owns_current_thread() const noexcept override { return in_job_; }

  void wait(detail::Waiter& waiter) override {
    waiter.begin();
    for (run_until_idle(); !waiter.is_done(); run_until_idle()) {
      if (timers_.earliest() == Time::max()) throw std::logic_error("the call can never end");
      now_ = timers_.earliest();
    }
  }

  void run_blocking(detail::ActionPtr action) override {
    set_timer(now_ + disk_delay, std::move(action));
  }
  boost::asio::io_context& socket_context() override { return sockets_; }

  Time now() const noexcept override { return now_; }
  std::chrono::system_clock::time_point wall_time() const noexcept override {
    return std::chrono::system_clock::time_point(std::chrono::seconds(1'700'000'000) + elapsed());
  }
  Timer set_timer(Time time, detail::ActionPtr action) override {
    return timers_.add(time, std::move(action));
  }
  void cancel_timer(Timer timer) override { timers_.remove(timer); }

  std::chrono::nanoseconds disk_delay{};  ///< For each job of the file thread.

 private:
  detail::JobQueue jobs_;
  detail::TimerQueue timers_;
  Time now_;
  bool in_job_ = false;
  boost::asio::io_context sockets_;
};

}  // namespace troupe::test
