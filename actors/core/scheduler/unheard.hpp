#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "actors/core/scheduler/scheduler.hpp"

namespace troupe::detail {

/// Writes `troupe: <preface><what the error says>` to standard error. It is for a failure that
/// nobody else can hear of, and is the only way in which the library prints.
void write_unheard(const std::exception_ptr& error, const char* preface = "") noexcept;

/// A runtime's failures that no event handler was told of. A join, a flush or any other call may
/// still report one, so each is kept for a few seconds, and then written once. For any thread.
class UnheardFailures : public std::enable_shared_from_this<UnheardFailures> {
 public:
  /// How many joins are waiting on one supervisor.
  using Joins = std::atomic<int>;
  using JoinsAbove = std::vector<std::weak_ptr<const Joins>>;

  explicit UnheardFailures(std::shared_ptr<Clock> clock) : clock_(std::move(clock)) {}

  /// `origin` is `error`, or the cause of it that callers' errors will have too. It is kept for as
  /// long as one of `joins` is waiting.
  void add(const std::exception_ptr& error, const std::exception_ptr& origin, JoinsAbove joins);
  /// Somebody has been given `error`, and so all of its causes.
  void note_heard(std::exception_ptr error) noexcept;
  /// A join has failed. It gives only the first failure, but that stands for the others.
  void note_joined(const Joins& joins) noexcept;
  /// Writes what is left. Later failures are written at once.
  void close() noexcept;

 private:
  struct Entry {
    std::exception_ptr error;
    JoinsAbove joins;
    Clock::Time due;
  };

  void write_due() noexcept;
  /// With the lock held, after each change. With nothing to write there is no timer.
  void update_timer() noexcept;

  std::shared_ptr<Clock> clock_;
  std::atomic<bool> has_any_ = false;
  std::mutex mutex_;
  std::map<const void*, Entry> entries_;  // By the origin, which the entry's error keeps alive.
  std::optional<Clock::Timer> timer_;
  bool is_closed_ = false;
};

}  // namespace troupe::detail
