#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "actors/core/scheduler/emergency_containers.hpp"
#include "actors/core/scheduler/scheduler.hpp"

namespace boost::asio {
class io_context;
}

// Every thread that troupe has is started here.
namespace troupe::detail {

/// The most threads that any one pool may have.
inline constexpr int max_threads = 4096;

/// Starts a named thread with asynchronous signals blocked, so that the application's own threads
/// receive them.
std::thread start_thread(const std::string& name, std::function<void()> body);
/// Whether the calling thread, and so each thread that it starts, may run on only one CPU.
bool is_confined_to_one_cpu() noexcept;
/// Asks Linux not to preempt another thread when the calling one wakes. Its share of the CPU stays
/// the same. A scheduling policy that the user has chosen is left alone.
void wake_without_preempting() noexcept;
/// Joins `thread`, or detaches it if it is the calling thread.
void finish_thread(std::thread& thread);
/// Like `changed.wait_until`, but safe for any `until`, even `Time::max()`.
std::cv_status wait_until(std::condition_variable& changed, std::unique_lock<std::mutex>& lock,
                          Clock::Time until);

/// A thread for actions that block, which it runs in order. It starts on first use.
class BlockingThread {
 public:
  explicit BlockingThread(const char* name) : name_(name) {}

  /// After `retire`, the caller runs the action.
  void run(ActionPtr action);
  bool is_current() const noexcept { return id_.load() == std::this_thread::get_id(); }
  /// Finishes what is queued, and ends the thread.
  void retire();

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    emergency::Deque<ActionPtr> actions;
    bool retired = false;
  };

  const char* name_;
  std::shared_ptr<State> state_ = std::make_shared<State>();
  std::thread thread_;
  std::atomic<std::thread::id> id_;
};

/// The thread for users' sockets. It starts on first use.
class SocketThread {
 public:
  boost::asio::io_context& context();
  bool is_current() const noexcept { return id_.load() == std::this_thread::get_id(); }
  /// Ends the thread. Sockets stay valid, but make no more progress.
  void retire();

 private:
  std::mutex mutex_;
  std::shared_ptr<boost::asio::io_context> context_;
  std::thread thread_;
  std::atomic<std::thread::id> id_;
  bool retired_ = false;
};

}  // namespace troupe::detail
