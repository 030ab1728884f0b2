#pragma once

#include <memory_resource>
#include <span>
#include <vector>

#include "engine/device/device_plan.hpp"
#include "engine/plan/plan.hpp"

namespace troupe::detail {

/// One op of a bound block, or several that are computed together.
struct Step {
  Kernel kernel;
  /// If `direct.kernel` is set, an executor may call it instead of `kernel`.
  DirectCall direct;
  Binding binding;
  std::span<const int> reads;
  std::span<const Buffer> results;
  const Node* origin = nullptr;
  std::span<const Node* const> followers;  ///< The step's other ops, after `origin`.
  int lanes = 1;                           ///< How many threads may work on its pieces at once.
  /// The slot of the step's scratch memory, with a part for each lane, or -1.
  int scratch = -1;
  /// If it is not -1, the step has no kernel, and runs this segment of `BoundBlock::device`.
  int segment = -1;
  /// How many steps must end before this one starts, and the steps that wait for this one.
  int dependencies = 0;
  std::span<int> successors;

  Index lane_scratch_bytes() const { return kernels::round_up(kernel.scratch_bytes, 64); }
  /// The names of the step's ops, joined by " + ".
  std::string name() const;
};

/// A block of a plan, for one set of shapes: its kernels, their pieces, and where their memory is.
/// Every tensor has a slot, which is its place in a run's table of addresses.
struct BoundBlock {
  /// A register that the block was bound to.
  struct Input {
    int slot;
    int place;
    const TensorType* type;
    const void* elements;  ///< A copy of them, if binding has read them, and otherwise null.
    bool is_on_device = false;
    bool is_for_update = false;
  };
  /// A slot whose address never changes.
  struct Constant {
    int slot;
    void* data;
  };
  /// A slot that is a tensor of its own, since it outlives the block.
  struct Output {
    int slot;
    const TensorType* type;
    const Node* origin;
    const void*
        elements;  ///< What to fill it with, if binding has computed it, and otherwise null.
  };
  struct Export {
    int place;
    int slot;  ///< It is -1 if only the type goes to the register.
    const TensorType* type;
    bool is_output = false;  ///< Whether it is the one export that gets the slot's own tensor.
  };
  struct Temporary {
    int slot;
    Index offset;  ///< In the run's arena.
  };

  explicit BoundBlock(BindMemory& memory)
      : inputs(&memory),
        constants(&memory),
        outputs(&memory),
        exports(&memory),
        temporaries(&memory),
        update_operands(&memory),
        steps(&memory) {}

  int slots = 0;
  std::pmr::vector<Input> inputs;
  std::pmr::vector<Constant> constants;
  std::pmr::vector<Output> outputs;
  std::pmr::vector<Export> exports;
  std::pmr::vector<Temporary> temporaries;
  Index arena_bytes = 0;
  /// The slots of the operands of all the plan's updates, in order.
  std::pmr::vector<int> update_operands;
  std::pmr::vector<Step> steps;              ///< Each comes after the steps that it depends on.
  std::unique_ptr<const DevicePlan> device;  ///< Null if every op runs on the host.
  /// Whether the block is cheap and safe enough to run on any thread: it takes a few microseconds
  /// at most, and runs no code of a user's.
  bool is_trivial = false;
  /// Whether each step waits for just the one before it. The steps then need no counters, and each
  /// can reuse the memory of any earlier step, which is likely to be in the cache.
  bool is_serial = false;

  /// Whether it serves a run whose registers are these.
  bool suits(std::span<const Register> registers) const;
};

/// Binds `block` to the shapes in `registers`. The result lives in `memory`. On the CPU, nothing
/// else is allocated, except by users' ops.
const BoundBlock& bind(const Plan& plan, const Block& block, std::span<const Register> registers,
                       BindMemory& memory);

}  // namespace troupe::detail
