#include <algorithm>
#include <numeric>

#include "engine/plan/program.hpp"

// Groups run in the order in which they were begun. So an op can join the newest group that it
// depends on, if it needs only its share of the members' results, or any group newer than that.
namespace troupe::detail {
namespace {

// Smaller tensors stay in the nearest cache anyway.
constexpr Index bytes_worth_grouping = 32 * Index{1024};
constexpr std::size_t most_members = 32;
// A thread does not yield within a chunk. In a kernel's rough nanoseconds.
constexpr double longest_chunk = 600'000;

class Grouper {
 public:
  Grouper(const Program& program, const PlanOptions& options)
      : definitions_(program.definitions),
        options_(options),
        newest_(definitions_.size(), -1),
        is_member_(definitions_.size()) {}

  void place(int slot) {
    const Definition& definition = definitions_[slot];
    int& newest = newest_[slot];
    for (const Use& use : definition.reads) newest = std::max(newest, newest_[use.slot]);
    std::optional<RowGroup> alone = group_of(slot);
    if (!alone) return;
    if (newest >= 0 && follows_by_rows(definition, alone->members[0].split, newest) &&
        join(groups_[newest], *alone)) {
      is_member_[slot] = true;
    } else if (const int last = static_cast<int>(groups_.size()) - 1;
               newest < last && shares_an_operand(definition, groups_[last]) &&
               join(groups_[last], *alone)) {
      newest = last;
      is_member_[slot] = true;
    } else if (is_large(definition) && is_efficient(*alone)) {
      newest = static_cast<int>(groups_.size());
      groups_.push_back(std::move(*alone));
      is_member_[slot] = true;
    }
  }

  /// `slots` are those that were placed.
  StepOrder finish(std::vector<int> slots, const std::vector<Use>& fetches) && {
    std::vector<bool> is_read_outside(definitions_.size());
    for (const Use& fetch : fetches) is_read_outside[fetch.slot] = true;
    for (int slot = 0; slot < std::ssize(definitions_); ++slot) {
      if (!definitions_[slot].live) continue;
      for (const Use& use : definitions_[slot].reads) {
        if (!is_member_[slot] || newest_[slot] != newest_[use.slot])
          is_read_outside[use.slot] = true;
      }
    }
    for (RowGroup& group : groups_) {
      for (RowGroup::Member& member : group.members)
        member.is_read_outside = is_read_outside[member.slot];
    }

    // A group's first member comes before all else that has it as the newest.
    std::ranges::stable_sort(slots, {}, [&](int slot) { return newest_[slot]; });
    StepOrder order;
    for (const int slot : slots) {
      const int group = newest_[slot];
      if (!is_member_[slot] || groups_[group].members.size() == 1) {
        order.entries.push_back({slot, -1});
      } else if (groups_[group].members[0].slot == slot) {
        order.entries.push_back({slot, group});
      }
    }
    order.groups = std::move(groups_);
    return order;
  }

 private:
  static bool is_large(const Definition& definition) {
    return definition.type.bytes() >= bytes_worth_grouping ||
           definition.reads[0].type.bytes() >= bytes_worth_grouping;
  }

  /// The op as a group of one, if it can be in any.
  std::optional<RowGroup> group_of(int slot) const {
    const Definition& definition = definitions_[slot];
    const Builtin* builtin = options_.optimize ? definition.builtin() : nullptr;
    const auto is_empty = [](const Use& use) { return use.type.bytes() == 0; };
    const auto is_member = [&](const Use& use) { return is_member_[use.slot]; };
    if (builtin == nullptr || definition.reads.empty() ||
        std::ranges::any_of(definition.reads, is_empty) ||
        !(is_large(definition) || std::ranges::any_of(definition.reads, is_member))) {
      return std::nullopt;
    }
    // Arithmetic on integers can fail, and the error must name its op.
    if (!is_floating(definition.reads[0].type.dtype) && !is_floating(definition.type.dtype))
      return std::nullopt;
    return definition.with_setup(
        options_, [&](const KernelSetup& setup) -> std::optional<RowGroup> {
          const RowSplit split = builtin->row_split(setup);
          const Index rows = sub_shape(definition.type.shape, 0, split.axes).size();
          if (rows < 2) return std::nullopt;
          RowGroup group{{{slot, split}}, rows, split.least_rows, builtin->prepare(setup).cost};
          for (std::size_t i = 0; i < definition.reads.size(); ++i) {
            if (!is_split(definition, split, i))
              group.weight_bytes += definition.reads[i].type.bytes();
          }
          return group;
        });
  }

  bool follows_by_rows(const Definition& definition, const RowSplit& split, int group) const {
    for (std::size_t i = 0; i < definition.reads.size(); ++i) {
      const int slot = definition.reads[i].slot;
      if (newest_[slot] == group && !(is_member_[slot] && is_split(definition, split, i)))
        return false;
    }
    return true;
  }

  bool shares_an_operand(const Definition& definition, const RowGroup& group) const {
    return std::ranges::any_of(group.members, [&](const RowGroup::Member& member) {
      return definitions_[member.slot].reads[0].slot == definition.reads[0].slot;
    });
  }

  /// Whether its chunks are short, find their weights in cache, and keep all threads busy.
  bool is_efficient(const RowGroup& group) const {
    const Index chunks = group.units / group.least_chunk;
    const Index threads = options_.threads_per_op;
    return chunks >= threads && (group.units % threads == 0 || group.units >= 8 * threads) &&
           group.cost <= longest_chunk * static_cast<double>(chunks) &&
           group.weight_bytes <= cached_weight_bytes;
  }

  bool join(RowGroup& group, const RowGroup& other) const {
    RowGroup both{.units = std::gcd(group.units, other.units),
                  .cost = group.cost + other.cost,
                  .weight_bytes = group.weight_bytes + other.weight_bytes};
    for (const RowGroup* part : {&std::as_const(group), &other}) {
      both.least_chunk = std::max(both.least_chunk,
                                  kernels::ceil_div(part->least_chunk, part->units / both.units));
    }
    if (group.members.size() == most_members || both.units < 2 || !is_efficient(both)) return false;
    both.members = std::move(group.members);
    both.members.push_back(other.members[0]);
    group = std::move(both);
    return true;
  }

  const std::vector<Definition>& definitions_;
  PlanOptions options_;
  std::vector<RowGroup> groups_;
  // By slot.
  std::vector<int> newest_;  // The newest group that it is in or depends on.
  std::vector<bool> is_member_;
};

}  // namespace

bool is_split(const Definition& definition, const RowSplit& split, std::size_t read) {
  for (const auto [kind, operand] : definition.fusion.ops) {
    if (std::cmp_equal(operand, read)) return kind >= kernels::Epilogue::Kind::add;
  }
  return split.operand_axes[read] > 0;
}

StepOrder schedule(const Program& program, const PlanOptions& options) {
  Grouper grouper(program, options);
  std::vector<int> slots;
  for (int slot = 0; slot < std::ssize(program.definitions); ++slot) {
    const Definition& definition = program.definitions[slot];
    if (!definition.live || definition.kind != Node::Kind::op) continue;
    try {
      grouper.place(slot);
    } catch (...) {
      throw definition.origin->blame(std::current_exception());
    }
    slots.push_back(slot);
  }
  return std::move(grouper).finish(std::move(slots), program.fetches);
}

}  // namespace troupe::detail
