#include "actors/core/scheduler/threads.hpp"

#include <pthread.h>
#include <sched.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <csignal>

#include "actors/core/scheduler/errors.hpp"
#include "actors/core/scheduler/unheard.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {

std::thread start_thread(const std::string& name, std::function<void()> body) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int own : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP})
    sigdelset(&blocked, own);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);  // A new thread inherits the mask.
  std::thread thread;
  std::exception_ptr problem;
  try {
    thread = std::thread(std::move(body));
    pthread_setname_np(thread.native_handle(), name.c_str());
  } catch (...) {
    problem = std::current_exception();
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (!thread.joinable())
    fail(Errc::out_of_memory, "the thread {} could not start: {}", name,
         as_error(problem).message());
  return thread;
}

std::cv_status wait_until(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                          Clock::Time until) {
  // Some builds of libstdc++, such as conda-forge's, convert `until` to the system's clock. A far
  // one overflows there, and the wait then returns at once without releasing the lock.
  if (until < Clock::Time(std::chrono::years(100))) return changed.wait_until(lock, until);
  changed.wait(lock);
  return std::cv_status::no_timeout;
}

bool is_confined_to_one_cpu() noexcept {
  cpu_set_t cpus;
  return ::sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1;
}

void wake_without_preempting() noexcept {
  const sched_param none{};
  if (::sched_getscheduler(0) == SCHED_OTHER) ::sched_setscheduler(0, SCHED_BATCH, &none);
}

void finish_thread(std::thread& thread) {
  if (thread.get_id() == std::this_thread::get_id()) thread.detach();
  if (thread.joinable()) thread.join();
}

void BlockingThread::run(ActionPtr action) {
  std::unique_lock lock(state_->mutex);
  if (state_->retired) {
    lock.unlock();
    action->run();
    return;
  }
  if (!thread_.joinable()) {
    thread_ = start_thread(name_, [state = state_] {
      while (true) {
        std::unique_lock inner(state->mutex);
        state->changed.wait(inner, [&] { return state->retired || !state->actions.empty(); });
        if (state->actions.empty()) return;
        const ActionPtr next = std::move(state->actions.front());
        state->actions.pop_front();
        inner.unlock();
        next->run();
      }
    });
    id_ = thread_.get_id();
  }
  state_->actions.push_back(std::move(action));
  state_->changed.notify_one();
}

void BlockingThread::retire() {
  {
    const std::lock_guard lock(state_->mutex);
    state_->retired = true;
    state_->changed.notify_one();
  }
  finish_thread(thread_);
  id_ = std::thread::id();
}

boost::asio::io_context& SocketThread::context() {
  const std::lock_guard lock(mutex_);
  if (!context_) context_ = std::make_shared<boost::asio::io_context>(1);
  if (!retired_ && !thread_.joinable()) {
    thread_ = start_thread("troupe-socket", [context = context_] {
      const auto work = boost::asio::make_work_guard(*context);
      while (!context->stopped()) {
        try {
          context->run();
        } catch (...) {  // A user's handler threw. The other sockets must go on.
          write_unheard(std::current_exception(), "a handler threw: ");
        }
      }
    });
    id_ = thread_.get_id();
  }
  return *context_;
}

void SocketThread::retire() {
  {
    const std::lock_guard lock(mutex_);
    retired_ = true;
    if (context_) context_->stop();
  }
  finish_thread(thread_);
  id_ = std::thread::id();
}

}  // namespace troupe::detail
