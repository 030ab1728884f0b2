#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <typeinfo>

#include "actors/core/scheduler/scheduler.hpp"
#include "io/trace/trace_file.hpp"

namespace troupe::detail {

/// The name of a message's type, without its namespace or class.
std::string message_name(const std::type_info& message);

/// Records the newest spans while a `Trace` exists. At other times it costs one atomic load for
/// each op or message. It may be used from any thread.
class Tracer {
 public:
  Tracer(const Scheduler& scheduler, const Clock& clock) : scheduler_(scheduler), clock_(clock) {}

  bool is_on() const noexcept { return on_.load(std::memory_order_relaxed); }
  void start(std::int64_t max_spans);
  void stop();
  void save(const Path& path) const;

  /// Calls `work()`, and records it as an op. `name()` is called only while tracing is on.
  template <class Name, class Work>
  void time_op(const Endpoint& actor, Name name, Work work) {
    if (!is_on()) {
      work();
      return;
    }
    const Clock::Time begin = clock_.now();
    work();
    try {
      record({Span::Kind::op, name(), actor.path()}, begin);
    } catch (const std::bad_alloc&) {
      ++dropped_;
    }
  }
  /// Records the sending of a message, and returns `action` wrapped so that its run is recorded
  /// too. The tracer must outlive the result.
  ActionPtr follow(const ActionPtr& action, const std::type_info& message,
                   const std::string& actor) noexcept;

 private:
  void record(Span span, Clock::Time begin) noexcept;

  const Scheduler& scheduler_;
  const Clock& clock_;
  std::atomic<bool> on_ = false;
  std::atomic<std::uint64_t> messages_ = 0;
  mutable std::mutex mutex_;
  std::deque<Span> spans_;
  std::size_t max_spans_ = 0;
  std::atomic<std::int64_t> dropped_ = 0;
  Clock::Time started_;
};

}  // namespace troupe::detail
