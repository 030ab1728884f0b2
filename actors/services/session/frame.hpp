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
#include "engine/plan/execution.hpp"

namespace troupe::detail {

/// Executes the steps of a plan, one block after another. A frame serves one run at a time, and is
/// then reused.
///
/// Each step is a lightweight actor, an `OpActor`, whose mailbox is just a count of the steps that
/// it still waits for. The thread that finishes the last of those makes the step ready. That thread
/// runs the step itself if the step is cheap, or is the only expensive step that it has ready.
/// Other steps go through the scheduler, so that they can run in parallel.
///
/// A large step is cut into pieces. It then has several lanes, which are runnables that each take
/// pieces until none is left. Consecutive ops on a GPU form a segment, which is a single step that
/// the device's actor carries out.
class Frame {
 public:
  /// `semaphore` and `device` may be null.
  Frame(const Plan& plan, const Actor& owner, OpSemaphore* semaphore, DeviceActor* device);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  Execution& execution() { return execution_; }

  // Both functions below start their work on the calling thread. When the frame's last runnable
  // ends, the thread of that runnable runs `then`.

  /// Runs all the stages of the execution, which must have been started, unless `control` stops the
  /// run first.
  void run_steps(RunControl& control, Runnable& then) noexcept;
  /// Writes the variable updates of a commit that the store has begun. This cannot be stopped.
  void write_commit(Runnable& then) noexcept;

 private:
  struct Split;

  struct OpActor final : Runnable {
    void run() noexcept override;
    Label label() const noexcept override { return {&frame->owner_, has_answer ? "result" : "op"}; }

    Frame* frame = nullptr;
    const Step* step = nullptr;  // Null for the commit.
    Split* split = nullptr;
    OpActor* next_ready = nullptr;
    // Everything that a cheap op needs from its `Step` is copied into the fields below, which take
    // a tenth as much of the cache.
    std::span<OpActor* const> successors;
    // The step's only successor, if that has a `direct` call and waits for no other step.
    const OpActor* next_direct = nullptr;
    DirectCall direct;
    std::array<int, 3> direct_slots{};  // The slots of the two operands and the result.
    int direct_count = 0;
    float cost = 0;
    bool is_join = false;  // The step waits for several steps, and so uses `missing`.
    std::atomic<int> missing = 0;
    bool has_permit = false;
    bool has_answer = false;  // An asynchronous op or a segment has answered, and must be finished.
  };

  // Each lane writes to itself for every piece, so two lanes must not share a cache line.
  struct alignas(64) Lane final : Runnable {
    void run() noexcept override;
    Label label() const noexcept override { return {&op->frame->owner_, "piece"}; }

    OpActor* op = nullptr;
    int index = 0;
    kernels::Range rest;  // The pieces that are left of the chain that the lane has claimed.
  };

  /// The pieces and the lanes of a step that several threads compute.
  struct Split {
    Split(OpActor& op, kernels::Index count, kernels::Index length, int lane_count,
          double total_cost, BindMemory& memory);

    Pieces pieces;  // It hands out whole chains, which in most kernels are single pieces.
    kernels::Index chain_length;
    std::span<Lane> lanes;
    double piece_cost;
  };

  /// The actors of one bound block. They live in its `BindMemory`.
  struct BlockActors {
    std::uint64_t binding = 0;    // The value of `Workspace::bindings` that they were made for.
    std::span<OpActor*> sources;  // The steps that depend on no other.
    std::span<OpActor*> joins;
  };

  /// Starts a block after a yield.
  struct NextBlock final : Runnable {
    void run() noexcept override;
    Label label() const noexcept override { return {&frame->owner_, "block"}; }

    Frame* frame = nullptr;
  };

  /// The steps that one thread has made ready and will run itself, and how much of its turn is
  /// left, in estimated nanoseconds.
  struct ReadyOps {
    OpActor* cheap = nullptr;  // A stack, through `next_ready`.
    OpActor* heavy = nullptr;
    double budget;
  };

  template <class Begin>
  void take_turn(Begin begin) noexcept;
  /// Runs `ready` until its budget is spent. Returns true if that was the frame's last runnable.
  bool drain(ReadyOps& ready) noexcept;
  /// Moves on to the next block. Returns false if there is none, or if the run has stopped.
  bool next_block() noexcept;
  void make_actors(BlockActors& actors);
  void add_sources(ReadyOps& ready) noexcept;
  void add(ReadyOps& ready, OpActor& op) noexcept;
  /// Takes the next op from `ready`, and runs it.
  void fire_next(ReadyOps& ready) noexcept;
  void fire(ReadyOps& ready, OpActor& op) noexcept;
  /// Asks the test kit whether to inject a fault into `step`. If so, fails the run and returns
  /// false.
  bool may_start(const Step& step) noexcept;
  /// Fails the run with the current exception, and names `node` as its source.
  void fail_run(const Node& node) noexcept;
  void start_lanes(ReadyOps& ready, OpActor& op) noexcept;
  void work_lane(ReadyOps& ready, Lane& lane) noexcept;
  void start_async(OpActor& op) noexcept;
  /// Stores the answer of an asynchronous op. It may be called from any thread.
  void take_answer(OpActor& op, const std::exception_ptr& error, const Tensor& value) noexcept;
  void start_segment(OpActor& op) noexcept;
  void end_segment(const OpActor& op) noexcept;
  /// Schedules `op` again once it has its answer. It may be called from any thread.
  void resume(OpActor& op) noexcept;
  void compute(const OpActor& op, kernels::Index piece, int lane) noexcept;
  void finish(ReadyOps& ready, OpActor& op) noexcept;
  void notify_successors(ReadyOps& ready, const OpActor& op) noexcept;
  void return_permit(OpActor& op) noexcept;
  void submit(Runnable& runnable, Scheduler::Priority priority) noexcept;

  const Actor& owner_;
  Scheduler& scheduler_;
  Tracer& tracer_;
  OpSemaphore* semaphore_;
  DeviceActor* device_;
  Watcher* watcher_;
  bool is_stepped_;
  Execution execution_;
  std::vector<BlockActors> blocks_;
  Workspace* workspace_ = nullptr;  // That of the block in progress. It is null during a commit.
  NextBlock next_block_;
  BindMemory commit_memory_;
  OpActor commit_;
  RunControl* control_ = nullptr;
  Runnable* then_ = nullptr;
  /// The frame's runnables that are running, queued, waiting for a permit or waiting for an answer.
  alignas(64) std::atomic<int> runnables_ = 0;
};

}  // namespace troupe::detail
