#include <algorithm>
#include <bitset>

#include "engine/plan/program.hpp"

// Lets steps share buffers in the arena. Steps may run in any order that their dependencies allow,
// so a step can reuse a buffer only if every earlier user of the buffer is an ancestor of that
// step. For example, two branches that could run at the same time never share one.
//
// To keep planning linear, ancestry is tracked only over a sliding window of recent steps. A buffer
// whose users have left the window is not reused.
namespace troupe::detail {
namespace {

constexpr int window = 256;

/// A set of steps, relative to some step: bit `i` stands for the step `i` places before it.
using Earlier = std::bitset<window>;

class Allocator {
 public:
  /// A buffer of at least `bytes` for `step`.
  int take(Index bytes, int step, const Earlier& ancestors) {
    std::erase_if(free_, [&](const Free& entry) { return step - entry.oldest_user >= window; });
    auto best = free_.end();
    for (auto entry = free_.begin(); entry != free_.end(); ++entry) {
      if (((entry->users << (step - entry->last_user)) & ~ancestors).any()) continue;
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

  /// Makes `buffer` available again. `users` are the steps that read it, in order, and the last is
  /// the current step.
  void release(int buffer, std::span<const int> users) {
    if (users.back() - users.front() >= window) return;
    Free entry{buffer, users.front(), users.back(), {}};
    for (const int user : users) entry.users.set(users.back() - user);
    free_.push_back(entry);
  }

  const std::vector<Index>& sizes() const { return sizes_; }

 private:
  struct Free {
    int buffer;
    int oldest_user;
    int last_user;
    Earlier users;  // Relative to `last_user`.
  };

  double misfit(const Free& entry, Index bytes) const {
    const auto ratio = static_cast<double>(sizes_[entry.buffer]) / static_cast<double>(bytes);
    return std::max(ratio, 1 / ratio);
  }

  std::vector<Index> sizes_;
  std::vector<Free> free_;
};

}  // namespace

void lay_out_memory(Plan& plan, bool reuse) {
  std::vector<bool> is_output(plan.slots);
  for (const Plan::Output& output : plan.outputs) is_output[output.slot] = true;
  std::vector<bool> kept(plan.slots, !reuse);
  for (const UpdateStep& update : plan.updates) {
    for (const int slot : update.inputs) kept[slot] = true;
  }

  std::vector<std::vector<int>> readers(plan.slots);
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    for (const int slot : plan.steps[index].reads()) readers[slot].push_back(index);
  }

  Allocator allocator;
  std::vector<int> buffers(plan.slots, -1);
  std::vector<int> writers(plan.slots, -1);
  std::vector<Earlier> ancestors(window);  // Those of the latest steps, in a ring buffer.
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = plan.steps[index];
    Earlier mine;
    for (const int slot : step.reads()) {
      const int writer = writers[slot];
      if (writer < 0 || index - writer >= window) continue;
      mine |= Earlier(ancestors[writer % window]).set(0) << (index - writer);
    }
    ancestors[index % window] = mine;

    const auto place = [&](int slot, Index bytes) {
      buffers[slot] = allocator.take(kernels::round_up(std::max<Index>(bytes, 1), 64), index, mine);
    };
    step.for_each_result([&](int slot, const TensorType& type) {
      writers[slot] = index;
      if (!is_output[slot]) place(slot, type.bytes());
    });
    if (step.scratch >= 0) {
      place(step.scratch, step.lanes * step.lane_scratch_bytes());
      if (reuse) allocator.release(buffers[step.scratch], std::span(&index, 1));
    }
    for (const int slot : step.reads()) {
      if (buffers[slot] < 0 || kept[slot] || readers[slot].back() != index) continue;
      allocator.release(buffers[slot], readers[slot]);
      kept[slot] = true;  // A step may read a slot twice, and must release it only once.
    }
  }

  std::vector<Index> offsets;
  for (const Index size : allocator.sizes()) {
    offsets.push_back(plan.arena_bytes);
    if (__builtin_add_overflow(plan.arena_bytes, size, &plan.arena_bytes)) {
      fail(Errc::out_of_memory, "the run needs more memory than can be addressed");
    }
  }
  for (int slot = 0; slot < plan.slots; ++slot) {
    if (buffers[slot] >= 0) plan.temporaries.push_back({slot, offsets[buffers[slot]]});
  }
}

}  // namespace troupe::detail
