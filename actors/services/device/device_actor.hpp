#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <set>

#include "actors/core/scheduler/threads.hpp"
#include "actors/core/supervision/service.hpp"
#include "actors/services/common/run_control.hpp"
#include "engine/device/device_workspace.hpp"

namespace troupe::detail {

/// Owns the streams of one GPU. It issues work to them in order of arrival, and a callback from the
/// driver sends it a message when the work is done. Work that the actor has asked such a callback
/// for is called watched.
///
/// An actor must not block, so any driver call that might block is made on a separate thread. The
/// queue of work needs no limit of its own, because each caller has only one `Submit` unanswered,
/// and the callers' credits bound their number.
///
/// The actor stops after all other actors, once the GPU has finished its work. A fault of the GPU
/// is reported to the supervisors above, and fails every later request.
class DeviceActor final : public Service {
 public:
  DeviceActor(Place place, Device device, std::shared_ptr<device::Backend> backend);

  /// Has the device checked for a fault whenever the back end throws in an allocation. Call this
  /// once a `shared_ptr` owns the actor.
  void watch_allocations();

  struct Submit {
    enum class Kind : std::uint8_t {
      awaited,  ///< The work ends on the download stream, and is answered when the GPU has done it.
      /// The work only launches kernels, and is answered as soon as they are in the compute stream.
      /// That is safe because whatever uses or frees their memory comes later in the same stream.
      ordered,
      /// Like `ordered`, but the kernels update variables. A failure would leave those half
      /// written, so it fails the whole device.
      commit,
    };

    /// Gives the work to the back end. Whatever it captures stays alive until the answer.
    std::function<void()> issue;
    DeviceWorkspace::Demand demand;
    Kind kind = Kind::awaited;
    /// If this run has stopped before the work is issued, the work is dropped.
    RunControl* control = nullptr;
    Reply<void> reply;
  };
  /// The separate thread has finished issuing a `Submit`.
  struct Issued {
    std::exception_ptr error;
  };
  /// The oldest work in flight has ended.
  struct Done {
    std::optional<std::string> fault;
  };
  /// The separate thread has returned the idle memory to the driver, which is the last step of a
  /// stop.
  struct Closed {};

  void on(Submit& message);
  void on(Issued& message);
  void on(Done& message);
  void on(Stop& message);
  void on(Closed& message);

  // The functions below may be called from any thread.
  const std::shared_ptr<Ledger>& ledger() const { return ledger_; }
  PinnedPool& pinned() const { return *pinned_; }
  device::Backend& backend() const { return *ledger_->backend(); }
  /// Makes the copies. It answers when they are complete and the actor no longer holds their
  /// tensors.
  void transfer(Transfer copies, Reply<void> reply);
  /// Returns idle memory to the driver, after the work submitted so far.
  void trim();
  /// Submits a trivial piece of work, so that a fault is noticed even if no other work is coming.
  void check();
  /// Whether launching the kernels of `segment` may block. That is true of library calls, and of
  /// the first launch of each kind of kernel. This call records the kinds as launched.
  bool may_block(const DevicePlan::Segment& segment);
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

 private:
  struct InFlight {
    Submit work;
    std::exception_ptr error;
    Index commands;
  };
  enum class Phase : std::uint8_t { running, draining, closing, closed };

  void add_details(ActorSnapshot& snapshot) const override;
  /// Issues queued work for as long as the driver's queue has room, and closes the device once a
  /// stop has drained it.
  void advance();
  /// Makes the work that returns idle pinned memory to the driver, except for `kept_bytes`. That
  /// work waits until the device is idle.
  Submit make_trim_request(Index kept_bytes);
  void run_on_thread(ActionPtr action);
  std::exception_ptr issue(const Submit& work) const noexcept;
  void after_issue(Submit work, std::exception_ptr error);
  /// Asks the driver for a callback when everything issued so far is done. `work` is answered then.
  void watch(Submit work, std::exception_ptr error);
  void note_fault(const std::string& reason);
  void close();

  std::shared_ptr<Ledger> ledger_;
  std::shared_ptr<PinnedPool> pinned_;
  std::deque<Submit> queue_;
  // The work that `thread_` is issuing. The actor issues nothing else meanwhile.
  std::optional<Submit> issuing_;
  std::deque<InFlight> in_flight_;
  std::atomic<Index> watched_commands_ = 0;  // The commands that `in_flight_` covers.
  Index unwatched_commands_ = 0;             // The commands issued since the last `watch`.
  std::exception_ptr fault_;
  Phase phase_ = Phase::running;
  emergency::Vector<Reply<void>> stops_;
  BlockingThread thread_{"troupe-gpu"};
  std::mutex kinds_mutex_;
  std::set<std::pair<std::size_t, DType>> launched_kinds_;
  std::mutex notice_mutex_;  // Held by the driver's callback while it uses this actor.
};

}  // namespace troupe::detail
