#include <algorithm>
#include <numeric>

#include "engine/plan/program.hpp"

// Orders a program's ops, and gathers them into row groups (see `RowGroup`).
//
// Ops are placed one by one, each after its operands. Groups run in the order in which they were
// created, so an op must not join a group that runs before one that the op depends on. That leaves
// three choices, which are tried in this order:
//
//     1. Join the newest group that the op depends on. Each chunk of the op must then need only
//        the same chunk of that group's results.
//     2. Join the newest group of all, if a member reads the same first operand.
//     3. Start a group, if the op's tensors are large.
//
// For example, with `a = exp(x)`, `b = a * 2` and `c = b - sum(b)` on a large matrix, `a` starts a
// group and `b` joins it. `sum(b)` needs every row of `b`, so it runs after that group has ended.
// `c` depends on the sum, and so starts a second group.
namespace troupe::detail {
namespace {

// Smaller tensors stay in the L1 cache whether or not their ops are grouped.
constexpr Index bytes_worth_grouping = 32 * Index{1024};
// An op on smaller tensors takes little longer than a call of its kernel does.
constexpr Index small_tensor_bytes = 4 * Index{1024};
// The longest that one chunk may take, in the nanoseconds of `Kernel::cost`. A thread cannot turn
// to other work in the middle of a chunk.
constexpr double longest_chunk = 600'000;

class Grouper {
 public:
  explicit Grouper(const Program& program)
      : program_(program),
        definitions_(program.definitions),
        options_(program.options),
        groups_(&program.memory),
        slots_(program.memory.array<Placed>(definitions_.size())) {}

  /// Puts the op in `slot` in a group, or leaves it on its own. Its operands must have been placed.
  void place(int slot) {
    const Definition& definition = definitions_[slot];
    auto& [newest, is_member] = slots_[slot];
    for (const Use& use : definition.reads) newest = std::max(newest, slots_[use.slot].newest);
    for (int i = 1; i <= definition.results(); ++i) slots_[slot + i].newest = newest;
    RowGroup::Member member{slot};
    std::optional<RowGroup> alone = group_of(member);
    if (!alone) return;
    if (newest >= 0 && follows_by_rows(definition, member.split, newest) &&
        join(groups_[newest], *alone)) {
      is_member = true;
    } else if (const int last = static_cast<int>(groups_.size()) - 1;
               newest < last && shares_an_operand(definition, groups_[last]) &&
               join(groups_[last], *alone)) {
      newest = last;
      is_member = true;
    } else if (is_large(definition) && is_efficient(*alone)) {
      newest = static_cast<int>(groups_.size());
      alone->members = program_.memory.array<RowGroup::Member>(RowGroup::most_members).first(1);
      alone->members[0] = member;
      groups_.push_back(*alone);
      is_member = true;
    }
  }

  /// Adds the steps of `ops`, which are all the slots that were placed, in increasing order.
  void add_steps(std::span<int> ops, BoundBlock& bound) {
    for (RowGroup& group : groups_) drop_small_ends(group);
    mark_read_outside();
    // Each group runs at the place of its first member, which stays ahead of the ungrouped ops that
    // depend on the group.
    std::ranges::sort(ops, {}, [&](int slot) { return std::pair(slots_[slot].newest, slot); });
    bound.steps.reserve(ops.size());
    for (const int slot : ops) {
      const auto [group, is_member] = slots_[slot];
      try {
        if (!is_member || groups_[group].members.size() == 1) {
          bound.steps.push_back(prepare_step(program_, slot));
        } else if (groups_[group].members[0].slot == slot) {
          bound.steps.push_back(prepare_group(program_, groups_[group]));
        }
      } catch (...) {
        throw definitions_[slot].origin()->blame(std::current_exception());
      }
    }
  }

 private:
  struct Placed {
    int newest = -1;  // The newest group that the op is in or depends on, or -1.
    bool is_member = false;
  };

  static bool is_large(const Definition& definition) {
    return definition.type->bytes() >= bytes_worth_grouping ||
           definition.reads[0].type->bytes() >= bytes_worth_grouping;
  }

  /// Takes out the members on small tensors that lead to no larger member, such as the terms of a
  /// loss. They then run once, after the group, and not once for each chunk.
  void drop_small_ends(RowGroup& group) {
    for (const RowGroup::Member& member : std::views::reverse(group.members)) {
      const Definition& definition = definitions_[member.slot];
      const auto is_small = [](const Use& use) { return use.type->bytes() < small_tensor_bytes; };
      const auto reads_it = [&](const RowGroup::Member& other) {
        return slots_[other.slot].is_member &&
               std::ranges::count(definitions_[other.slot].reads, member.slot, &Use::slot) > 0;
      };
      slots_[member.slot].is_member = !is_small({member.slot, definition.type}) ||
                                      !std::ranges::all_of(definition.reads, is_small) ||
                                      std::ranges::any_of(group.members, reads_it);
    }
    const auto dropped = std::ranges::remove_if(group.members, [&](const RowGroup::Member& member) {
      return !slots_[member.slot].is_member;
    });
    group.members = group.members.first(group.members.size() - dropped.size());
  }

  void mark_read_outside() {
    for (RowGroup& group : groups_) {
      for (RowGroup::Member& member : group.members) {
        int readers = 0;
        for (const RowGroup::Member& other : group.members) {
          readers += static_cast<int>(
              std::ranges::count(definitions_[other.slot].reads, member.slot, &Use::slot));
        }
        member.is_read_outside = readers < definitions_[member.slot].readers;
      }
    }
  }

  /// A group that holds only `member`, whose split it sets, or nothing if the op cannot be in any
  /// group.
  std::optional<RowGroup> group_of(RowGroup::Member& member) const {
    const Definition& definition = definitions_[member.slot];
    const Builtin* builtin = definition.builtin;
    const auto is_empty = [](const Use& use) { return use.type->bytes() == 0; };
    const auto is_member = [&](const Use& use) { return slots_[use.slot].is_member; };
    if (builtin == nullptr || definition.reads.empty() || definition.results() > 0 ||
        std::ranges::any_of(definition.reads, is_empty) ||
        !(is_large(definition) || std::ranges::any_of(definition.reads, is_member))) {
      return std::nullopt;
    }
    // Integer arithmetic can fail, and the error must name its op. A group is one step, which could
    // name only its first member.
    if (!is_floating(definition.reads[0].type->dtype) && !is_floating(definition.type->dtype))
      return std::nullopt;
    const auto measure = [&](const KernelSetup& setup) -> std::optional<RowGroup> {
      member.split = builtin->row_split(setup);
      const Index rows = sub_shape(definition.type->shape, 0, member.split.axes).size();
      if (rows < 2) return std::nullopt;
      RowGroup group{{&member, 1}, rows, member.split.least_rows, builtin->prepare(setup).cost};
      for (std::size_t i = 0; i < definition.reads.size(); ++i) {
        if (!is_split(definition, member.split, i))
          group.weight_bytes += definition.reads[i].type->bytes();
      }
      return group;
    };
    return program_.with_setup(definition, options_.threads_per_op, measure);
  }

  /// Whether a chunk of the op needs only the same chunk of the results of `group`. It does not if
  /// the op reads one of those results whole, or reads an ungrouped op that runs after the group.
  bool follows_by_rows(const Definition& definition, const RowSplit& split, int group) const {
    for (std::size_t i = 0; i < definition.reads.size(); ++i) {
      const auto [newest, is_member] = slots_[definition.reads[i].slot];
      if (newest == group && !(is_member && is_split(definition, split, i))) return false;
    }
    return true;
  }

  /// Whether the op has the same first operand as a member, which will have brought it into cache.
  bool shares_an_operand(const Definition& definition, const RowGroup& group) const {
    return std::ranges::any_of(group.members, [&](const RowGroup::Member& member) {
      return definitions_[member.slot].reads[0].slot == definition.reads[0].slot;
    });
  }

  /// Whether a group is worth running as one: it has enough chunks to keep all threads evenly busy,
  /// no chunk takes too long, and its weights stay in cache from one chunk to the next.
  bool is_efficient(const RowGroup& group) const {
    const Index chunks = group.units / group.least_chunk;
    const Index threads = options_.threads_per_op;
    // With 8 units for each thread, it hardly matters that some threads have one more.
    const bool is_balanced = group.units % threads == 0 || group.units >= 8 * threads;
    return chunks >= threads && is_balanced &&
           group.cost <= longest_chunk * static_cast<double>(chunks) &&
           group.weight_bytes <= cached_weight_bytes;
  }

  /// Adds the only member of `other` to `group`, and returns true, if the result is efficient.
  bool join(RowGroup& group, const RowGroup& other) const {
    RowGroup both{.units = std::gcd(group.units, other.units),
                  .cost = group.cost + other.cost,
                  .weight_bytes = group.weight_bytes + other.weight_bytes};
    for (const RowGroup* part : {&std::as_const(group), &other}) {
      both.least_chunk = std::max(both.least_chunk,
                                  kernels::ceil_div(part->least_chunk, part->units / both.units));
    }
    if (group.members.size() == RowGroup::most_members || both.units < 2 || !is_efficient(both))
      return false;
    both.members = {group.members.data(), group.members.size() + 1};
    both.members.back() = other.members[0];
    group = both;
    return true;
  }

  const Program& program_;
  std::span<const Definition> definitions_;
  const PlanOptions& options_;
  std::pmr::vector<RowGroup> groups_;
  std::span<Placed> slots_;
};

void add_ungrouped_steps(const Program& program, BoundBlock& bound) {
  for (int slot = 0; slot < std::ssize(program.definitions); ++slot) {
    const Definition& definition = program.definitions[slot];
    if (!definition.live || definition.kind != Node::Kind::op) continue;
    try {
      bound.steps.push_back(prepare_step(program, slot));
    } catch (...) {
      throw definition.origin()->blame(std::current_exception());
    }
  }
}

}  // namespace

bool is_split(const Definition& definition, const RowSplit& split, std::size_t read) {
  for (const auto [kind, operand] : definition.fusion.ops()) {
    if (std::cmp_equal(operand, read)) return kernels::Epilogue::has_full_operand(kind);
  }
  return split.operand_axes[read] > 0;
}

void schedule(const Program& program, BoundBlock& bound) {
  if (!program.options.optimize) return add_ungrouped_steps(program, bound);
  Grouper grouper(program);
  const std::span ops = program.memory.array<int>(program.definitions.size());
  std::size_t count = 0;
  for (int slot = 0; slot < std::ssize(program.definitions); ++slot) {
    const Definition& definition = program.definitions[slot];
    if (!definition.live || definition.kind != Node::Kind::op) continue;
    try {
      grouper.place(slot);
    } catch (...) {
      throw definition.origin()->blame(std::current_exception());
    }
    ops[count++] = slot;
  }
  grouper.add_steps(ops.first(count), bound);
}

}  // namespace troupe::detail
