#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "actors/core/scheduler/emergency_containers.hpp"
#include "actors/core/supervision/service.hpp"
#include "actors/services/summary/log_store.hpp"

namespace troupe::detail {

/// The actor behind a `SummaryWriter`. It encodes events into one buffer for each run, and gives
/// all the buffers to its store as a batch. Only one batch is being written at a time, while new
/// events fill the next. A write starts when the buffers are large enough, when a timer fires, or
/// on a flush.
///
/// Messages take effect in order of arrival. A `Stop` first writes every event that came before it.
class Sink final : public Service {
 public:
  Sink(Place place, Path directory, std::shared_ptr<LogStore> store)
      : Service(std::move(place), "writer", Role::sink),
        directory_(std::move(directory)),
        store_(std::move(store)) {}

  struct Log {  // Answered when the events are buffered. If one event is invalid, none is buffered.
    std::string run;
    std::vector<Event> events;
    std::int64_t step;
    std::optional<EventTime> time;  // By default, when the events are buffered.
    Reply<void> reply;
  };
  struct Flush {  // Answered when all earlier events are written or lost.
    bool report_losses;
    Reply<void> reply;
  };
  /// Sent by the timer when buffered events have waited long enough.
  struct Tick {};
  using Written = LogStore::Written;

  void on(Log& message);
  void on(Flush& message);
  void on(Tick& message);
  void on(Written& message);
  void on(Withdraw& message);
  void on(Stop& message);

  /// The fast path for scalars: buffers one event on the calling thread, if the sink is idle and
  /// has room. If it returns false, send a `Log` instead. The event is encoded before the sink is
  /// entered, so that many threads can encode at once.
  bool try_log(const std::string& run, const Event& event, std::int64_t step,
               std::optional<EventTime> time);

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }
  void drain(Reply<void> reply) override;
  /// Flushes, and then syncs the files even if events were lost.
  void sync(Reply<void>& reply);

 private:
  void add_details(ActorSnapshot& snapshot) const override;
  void buffer(Log& message);
  void append(const std::string& run, const std::string& record);
  /// Answers `flush` now, or queues it behind the write that will cover all events so far.
  void await_write(Flush& flush);
  /// Takes messages from `pending_`, for as long as the buffers have room.
  void admit();
  /// Does whatever has become possible: admits messages, starts a write, and sets the timer.
  void advance();
  void start_writing();
  void answer(Flush& flush);
  std::exception_ptr loss(std::int64_t events, const std::exception_ptr& cause) const noexcept;

  Path directory_;
  std::shared_ptr<LogStore> store_;

  LogStore::Batch buffers_;
  std::size_t buffered_bytes_ = 0;
  // Messages that wait for room in the buffers.
  emergency::Deque<std::variant<Log, Flush>> pending_;
  std::optional<Clock::Timer> timer_;
  std::atomic<std::size_t> writing_bytes_ = 0;    // The size of the batch being written.
  std::atomic<std::size_t> unwritten_bytes_ = 0;  // That batch and the buffers together.
  bool write_due_ = false;
  bool stopped_ = false;
  emergency::Vector<Flush> after_this_write_;
  emergency::Vector<Flush> after_next_write_;
  std::exception_ptr error_;  // The first error that no flush has reported yet.
  std::int64_t lost_events_ = 0;
};

}  // namespace troupe::detail
