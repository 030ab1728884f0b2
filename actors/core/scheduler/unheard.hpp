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

/// Writes `troupe: <preface><the error's text>` to standard error. It is for a failure that cannot
/// be reported in any other way, and it is the only place where the library prints.
void write_unheard(const std::exception_ptr& error, const char* preface = "") noexcept;

/// Makes sure that no failure is silent, without printing those that the program handles.
///
/// A failure is "heard" once an event handler or a caller has been given it. One that no event
/// handler received is kept here for a few seconds, since a join, a flush or another call may still
/// return it. If none does, it is written to standard error, once. This class may be used from any
/// thread.
class UnheardFailures : public std::enable_shared_from_this<UnheardFailures> {
 public:
  /// How many joins are waiting on one supervisor.
  using Joins = std::atomic<int>;
  using JoinsAbove = std::vector<std::weak_ptr<const Joins>>;

  explicit UnheardFailures(std::shared_ptr<Clock> clock) : clock_(std::move(clock)) {}

  /// Records a failure. `origin` identifies it: it is `error` itself, or the cause of `error` that
  /// callers' errors will also have. `joins` are the counters of the supervisors whose joins would
  /// report the failure, which is not printed while any such join is waiting.
  void add(const std::exception_ptr& error, const std::exception_ptr& origin, JoinsAbove joins);
  /// A caller has been given `error`, so neither it nor any of its causes needs printing.
  void note_heard(std::exception_ptr error) noexcept;
  /// A join has failed. It returns only the first failure below its supervisor, but the others
  /// there count as heard too.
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
  /// Is called with the lock held, after each change. It keeps a timer set only while there are
  /// entries.
  void update_timer() noexcept;

  std::shared_ptr<Clock> clock_;
  std::atomic<bool> has_any_ = false;
  std::mutex mutex_;
  // Keyed by the identity of the origin, which the entry's error keeps alive.
  std::map<const void*, Entry> entries_;
  std::optional<Clock::Timer> timer_;
  bool is_closed_ = false;
};

}  // namespace troupe::detail
