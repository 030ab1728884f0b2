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

/// Owns a device's streams. It gives them work in order of arrival, and hears by message when that
/// is done. A call of the driver that may block is made on a thread of its own, not in its turn.
/// Its line is as short as its callers' credits make it: each has one `Submit` unanswered.
///
/// It stops after all else, once the device has finished. A fault is reported up the tree, and from
/// then on fails every request.
class DeviceActor final : public Service {
 public:
  DeviceActor(Place place, Device device, std::shared_ptr<device::Backend> backend);

  /// Once it is held by a pointer.
  void watch_allocations();

  struct Submit {
    enum class Kind : std::uint8_t {
      awaited,  ///< It ends on the download stream, and is answered when the device has done it.
      /// Only launches, and so is answered once they are in the compute stream: whatever uses or
      /// frees their memory comes later in that.
      ordered,
      commit,  ///< The same, but a failure leaves variables half written, and so fails the device.
    };

    /// Gives the work to the back end. What it holds is kept until the answer.
    std::function<void()> issue;
    DeviceWorkspace::Demand demand;
    Kind kind = Kind::awaited;
    RunControl* control = nullptr;  ///< If that has stopped before its turn, it is dropped.
    Reply<void> reply;
  };
  struct Issued {
    std::exception_ptr error;
  };
  /// The oldest work in flight has ended.
  struct Done {
    std::optional<std::string> fault;
  };
  struct Closed {};

  void on(Submit& message);
  void on(Issued& message);
  void on(Done& message);
  void on(Stop& message);
  void on(Closed& message);

  // From any thread.
  const std::shared_ptr<Ledger>& ledger() const { return ledger_; }
  PinnedPool& pinned() const { return *pinned_; }
  device::Backend& backend() const { return *ledger_->backend(); }
  /// Answers when the copies have their elements, and nothing else holds them.
  void transfer(Transfer copies, Reply<void> reply);
  /// Gives idle memory back to the driver, after the work so far.
  void trim();
  /// Finds out whether the device has failed, when no work might tell.
  void check();
  /// Whether a launch of `kernel` may block, as the first of its kind and a library's may.
  bool may_block(const device::Kernel& kernel);
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

 private:
  struct InFlight {
    Submit work;
    std::exception_ptr error;
    Index commands;
  };
  enum class Phase : std::uint8_t { running, draining, closing, closed };

  void add_details(ActorSnapshot& snapshot) const override;
  void advance();
  /// Gives pinned memory back to the driver, down to that much, when the device is next idle.
  Submit make_trim_request(Index kept_bytes);
  void run_on_thread(ActionPtr action);
  std::exception_ptr issue(const Submit& work) const noexcept;
  void after_issue(Submit work, std::exception_ptr error);
  void watch(Submit work, std::exception_ptr error);
  void note_fault(const std::string& reason);
  void close();

  std::shared_ptr<Ledger> ledger_;
  std::shared_ptr<PinnedPool> pinned_;
  std::deque<Submit> queue_;
  std::optional<Submit> issuing_;  // On `thread_`, which has the back end meanwhile.
  std::deque<InFlight> in_flight_;
  std::atomic<Index> watched_commands_ = 0;  // Of those.
  Index unwatched_commands_ = 0;             // Since the last of them.
  std::exception_ptr fault_;
  Phase phase_ = Phase::running;
  emergency::Vector<Reply<void>> stops_;
  BlockingThread thread_{"troupe-gpu"};
  std::mutex kinds_mutex_;
  std::set<std::pair<std::size_t, DType>> launched_kinds_;
  std::mutex notice_mutex_;  // Held by the driver's thread while it uses this actor.
};

}  // namespace troupe::detail
