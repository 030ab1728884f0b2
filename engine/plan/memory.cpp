#include <algorithm>
#include <bitset>

#include "engine/plan/program.hpp"

// Lets steps share buffers in the arena. Steps may run in any order that their dependencies allow,
// so a step can reuse a buffer only if every earlier user of the buffer is an ancestor of that
// step. For example, two branches that could run at the same time never share one. In a serial
// block, every earlier step is an ancestor.
//
// To keep planning linear, ancestry is tracked only over a sliding window of recent steps. A buffer
// whose users have left the window is not reused.
namespace troupe::detail {
namespace {

constexpr int window = 256;

/// A set of steps, relative to some step: bit `i` stands for the step `i` places before it.
using Earlier = std::bitset<window>;

/// The steps that have read a slot so far.
struct Users {
  void add(int step) {
    if (steps.none()) oldest = latest = step;
    steps <<= static_cast<std::size_t>(step - std::exchange(latest, step));
    steps.set(0);
  }

  int oldest = 0;
  int latest = 0;
  Earlier steps;  // Relative to `latest`.
};

class Allocator {
 public:
  Allocator(BindMemory& memory, std::size_t steps) : sizes_(&memory), free_(&memory) {
    sizes_.reserve(steps);
    free_.reserve(std::min<std::size_t>(steps, window));
  }

  /// A buffer of at least `bytes` for `step`.
  int take(Index bytes, int step, const Earlier& ancestors) {
    std::erase_if(free_, [&](const Free& entry) { return step - entry.users.oldest >= window; });
    auto best = free_.end();
    for (auto entry = free_.begin(); entry != free_.end(); ++entry) {
      if (((entry->users.steps << (step - entry->users.latest)) & ~ancestors).any()) continue;
      if (best == free_.end() || misfit(*entry, bytes) <= misfit(*best, bytes)) best = entry;
    }
    // A buffer of a very different size is left for a tensor that fits it better.
    if (best == free_.end() || misfit(*best, bytes) > 4) {
      sizes_.push_back(bytes);
      return static_cast<int>(sizes_.size()) - 1;
    }
    const int buffer = best->buffer;
    free_.erase(best);
    sizes_[buffer] = std::max(sizes_[buffer], bytes);
    return buffer;
  }

  /// Makes `buffer` available again. The latest of `users` is the current step.
  void release(int buffer, const Users& users) {
    if (users.latest - users.oldest < window) free_.push_back({buffer, users});
  }

  std::span<const Index> sizes() const { return sizes_; }

 private:
  struct Free {
    int buffer;
    Users users;
  };

  double misfit(const Free& entry, Index bytes) const {
    const auto ratio = static_cast<double>(sizes_[entry.buffer]) / static_cast<double>(bytes);
    return std::max(ratio, 1 / ratio);
  }

  std::pmr::vector<Index> sizes_;
  std::pmr::vector<Free> free_;
};

struct SlotUse {
  int buffer = -1;
  int writer = -1;
  int readers_left = 0;
  bool is_output = false;
  Users users;
};

void assign_offsets(std::span<const SlotUse> slots, std::span<const Index> sizes,
                    BindMemory& memory, BoundBlock& bound) {
  const std::span offsets = memory.array<Index>(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    offsets[i] = bound.arena_bytes;
    if (__builtin_add_overflow(bound.arena_bytes, sizes[i], &bound.arena_bytes))
      fail(Errc::out_of_memory, "the run needs more memory than can be addressed");
  }
  bound.temporaries.reserve(2 * bound.steps.size());
  for (int slot = 0; slot < bound.slots; ++slot) {
    if (slots[slot].buffer >= 0) bound.temporaries.push_back({slot, offsets[slots[slot].buffer]});
  }
}

}  // namespace

void lay_out_memory(const Program& program, BoundBlock& bound) {
  // Most ops on arrays end here: one step that writes only the block's output.
  if (bound.steps.size() == 1 && bound.steps[0].scratch < 0 && bound.steps[0].results.size() == 1 &&
      bound.outputs.size() == 1 && bound.outputs[0].slot == bound.steps[0].results[0].slot)
    return;
  const bool reuse = program.options.optimize;
  const std::span slots = program.memory.array<SlotUse>(bound.slots);
  for (const BoundBlock::Output& output : bound.outputs) slots[output.slot].is_output = true;
  for (const int slot : bound.update_operands) ++slots[slot].readers_left;
  for (const Step& step : bound.steps) {
    for (const int slot : step.reads) ++slots[slot].readers_left;
  }

  Allocator allocator(program.memory, bound.steps.size());
  // Those of the latest steps, in a ring buffer.
  const std::span ancestors =
      program.memory.array<Earlier>(std::min<std::size_t>(window, bound.steps.size()));
  for (int index = 0; index < std::ssize(bound.steps); ++index) {
    const Step& step = bound.steps[index];
    Earlier mine = bound.is_serial ? Earlier().set().reset(0) : Earlier();
    for (const int slot : step.reads) {
      const int writer = slots[slot].writer;
      if (writer < 0 || index - writer >= window) continue;
      mine |= Earlier(ancestors[writer % window]).set(0) << (index - writer);
    }
    ancestors[index % window] = mine;

    const auto place = [&](int slot, Index bytes) {
      slots[slot].buffer =
          allocator.take(kernels::round_up(std::max<Index>(bytes, 1), 64), index, mine);
    };
    for (const auto [slot, bytes] : step.results) {
      slots[slot].writer = index;
      if (!slots[slot].is_output) place(slot, bytes);
    }
    if (step.scratch >= 0) {
      place(step.scratch, step.lanes * step.lane_scratch_bytes());
      if (reuse) allocator.release(slots[step.scratch].buffer, {index, index, 1});
    }
    for (const int read : step.reads) {
      SlotUse& slot = slots[read];
      if (slot.buffer < 0) continue;
      slot.users.add(index);
      if (--slot.readers_left == 0 && reuse) allocator.release(slot.buffer, slot.users);
    }
  }
  assign_offsets(slots, allocator.sizes(), program.memory, bound);
}

}  // namespace troupe::detail
