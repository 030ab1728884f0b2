#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "actors/services/common/run_control.hpp"
#include "actors/services/device/device_actor.hpp"
#include "actors/services/session/op_semaphore.hpp"
#include "actors/services/session/pieces.hpp"
#include "engine/plan/workspace.hpp"

namespace troupe::detail {

/// The light actors of one run of a plan at a time, with their memory.
///
/// Each step is an actor whose mailbox is its operands' slots and a count of those still missing.
/// The step that delivers the last one runs it: on the same thread if it is cheap or the only
/// choice, and through the scheduler otherwise. A step with several pieces also has lanes, which
/// are jobs that take pieces until none is left. A segment on a device is one step, which the
/// device's actor answers.
class Frame {
 public:
  /// `gate` and `device` may be null.
  Frame(const Plan& plan, const Actor& owner, OpSemaphore* semaphore, DeviceActor* device);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  Workspace& workspace() { return workspace_; }

  // Each begins on the calling thread. When no job of the frame is left, `then` is run.

  /// Runs the steps, until `control` stops them.
  void run_steps(RunControl& control, Job& then) noexcept;
  /// Writes a commit that has begun. Nothing stops it.
  void write_commit(Job& then) noexcept;

 private:
  struct Split;

  struct OpActor final : Job {
    void run() noexcept override;
    Label label() const noexcept override { return {&frame->owner_, has_answer ? "result" : "op"}; }

    Frame* frame = nullptr;
    const Step* step = nullptr;  // Null for the commit.
    std::unique_ptr<Split> split;
    OpActor* next_ready = nullptr;
    // All that a cheap op needs of its step is copied here, where it takes a tenth of the cache.
    std::span<OpActor* const> successors;
    const OpActor* next_plain = nullptr;  // Its only successor, if that is plain and no join.
    PlainCall plain;
    std::array<int, 3> plain_slots{};  // Its operands', and its result's.
    int plain_count = 0;
    float cost = 0;
    bool is_join = false;  // It depends on several steps, and so must count.
    std::atomic<int> missing = 0;
    bool has_permit = false;
    bool has_answer = false;  // Of an asynchronous op, or of a segment.
  };

  struct Lane final : Job {
    void run() noexcept override;
    Label label() const noexcept override { return {&op->frame->owner_, "piece"}; }

    OpActor* op = nullptr;
    int index = 0;
  };

  struct Split {
    Split(OpActor& op, kernels::Index count, int lane_count, double total_cost);

    Pieces pieces;
    std::vector<Lane> lanes;
    double piece_cost;
  };

  /// The steps that one thread has made ready and will run itself, and what is left of its turn.
  struct ReadyOps {
    OpActor* cheap = nullptr;  // A stack, through `next_ready`.
    OpActor* heavy = nullptr;
    double budget;
  };

  template <class Begin>
  void take_turn(Begin begin) noexcept;
  void add(ReadyOps& ready, OpActor& op) noexcept;
  /// Takes the next op from the agenda, and runs it.
  void fire_next(ReadyOps& ready) noexcept;
  void fire(ReadyOps& ready, OpActor& op) noexcept;
  /// Fails the run if the test kit fails the op.
  bool may_start(const Step& step) noexcept;
  /// With the exception that is being handled.
  void fail_run(const Node& node) noexcept;
  void start_lanes(ReadyOps& ready, OpActor& op) noexcept;
  void work_lane(ReadyOps& ready, Lane& lane) noexcept;
  void start_async(OpActor& op) noexcept;
  /// From any thread.
  void take_answer(OpActor& op, const std::exception_ptr& error, const Tensor& value) noexcept;
  void start_segment(OpActor& op) noexcept;
  void end_segment(const OpActor& op) noexcept;
  /// From any thread, once an op that was awaited has its answer.
  void resume(OpActor& op) noexcept;
  void compute(const OpActor& op, kernels::Index piece, int lane) noexcept;
  void finish(ReadyOps& ready, OpActor& op) noexcept;
  void notify_successors(ReadyOps& ready, const OpActor& op) noexcept;
  void return_permit(OpActor& op) noexcept;
  void submit(Job& job, Scheduler::Priority priority) noexcept;

  const Actor& owner_;
  Scheduler& scheduler_;
  Tracer& tracer_;
  OpSemaphore* semaphore_;
  DeviceActor* device_;
  Watcher* watcher_;
  bool is_stepped_;
  Workspace workspace_;
  std::vector<OpActor> ops_;
  std::vector<OpActor*> sources_;  // The steps that depend on no other.
  std::vector<OpActor*> joins_;
  std::vector<OpActor*> successors_;  // Of all the steps.
  OpActor commit_;
  RunControl* control_ = nullptr;
  Job* then_ = nullptr;
  /// Jobs that are running, queued, parked or awaited.
  alignas(64) std::atomic<int> jobs_ = 0;
};

}  // namespace troupe::detail
