#include <algorithm>

#include "engine/plan/program.hpp"

// The kernel of a `RowGroup`. Each member's own kernel is prepared for the shapes of one chunk. For
// each chunk, the group's kernel fills a table with the addresses of that chunk's rows, and calls
// the members' kernels on it in order. A result that only other members read is kept in scratch
// memory, one chunk at a time, and so never leaves the cache.
namespace troupe::detail {
namespace {

using kernels::ceil_div;
using kernels::round_up;

// The target size of one tensor's chunk. A few of these fit in the L1 cache together.
constexpr Index chunk_bytes = 12 * Index{1024};

/// How to find one entry of the table of addresses.
struct Address {
  // Which of the step's inputs the entry points into, or -1 for the scratch memory. The step binds
  // its results as inputs too.
  int operand = -1;
  Index bytes = 0;  // The offset in the scratch memory, or else the operand's bytes per unit.
};

/// One member's kernel, for the shapes of a chunk.
struct Part {
  Kernel kernel;
  Binding binding;
};

struct GroupKernel {
  explicit GroupKernel(BindMemory& memory) : addresses(&memory), full(&memory), rest(&memory) {}

  void compute(const KernelCall& call, Range chunks) const {
    void** const table = static_cast<void**>(call.scratch());
    for (Index i = chunks.begin; i < chunks.end; ++i) {
      for (std::size_t entry = 0; entry < addresses.size(); ++entry) {
        const auto [operand, bytes] = addresses[entry];
        table[entry] =
            operand < 0 ? advance(call.scratch(), bytes)
                        : advance(const_cast<void*>(call.input_data(operand)), i * chunk * bytes);
      }
      for (const auto& [kernel, binding] : (i + 1) * chunk <= units ? full : rest) {
        for (Index piece = 0; piece < kernel.pieces; ++piece)
          kernel.compute(KernelCall(binding, table, piece, advance(call.scratch(), own_scratch)));
      }
    }
  }

  Index units = 0;
  Index chunk = 0;
  std::pmr::vector<Address> addresses;  // The first are those of the members' results.
  std::pmr::vector<Part> full;
  std::pmr::vector<Part> rest;  // For a shorter last chunk.
  Index own_scratch = 0;        // Where the scratch memory of the members' own kernels starts.
};

/// The units in one chunk, chosen so that the chunks divide evenly among the threads.
Index chunk_of(const Program& program, const RowGroup& group, int threads) {
  Index unit_bytes = 1;
  for (const RowGroup::Member& member : group.members)
    unit_bytes = std::max(unit_bytes, program.definitions[member.slot].type->bytes() / group.units);
  const Index chunks = group.units / std::max(group.least_chunk, chunk_bytes / unit_bytes);
  const Index even = std::max<Index>(threads, chunks - (chunks % threads));
  // Small units are taken in multiples of 16, so that each chunk starts on a cache line.
  return std::min(group.units, round_up(ceil_div(group.units, even), unit_bytes < 64 ? 16 : 1));
}

/// The type of one chunk of a tensor: `count` of the `units` parts into which its first `axes` axes
/// divide.
TensorType part_of(const TensorType& type, int axes, Index count, Index units) {
  if (axes == 0) return type;
  Lengths dims(type.shape);
  std::fill_n(dims.begin(), axes, 1);
  dims[axes - 1] = sub_shape(type.shape, 0, axes).size() / units * count;
  return {type.dtype, Shape(dims)};
}

class GroupBuilder {
 public:
  GroupBuilder(const Program& program, const RowGroup& group)
      : program_(program),
        memory_(program.memory),
        group_(group),
        kernel_(memory_.make<GroupKernel>(memory_)),
        operands_(memory_.make<std::pmr::vector<int>>(&memory_)),
        entries_read_(memory_.array<std::span<int>>(group.members.size())) {
    kernel_.units = group.units;
    kernel_.chunk = chunk_of(program, group, program.options.threads_per_op);
    kernel_.addresses.reserve(3 * group.members.size());
    kernel_.addresses.resize(group.members.size());
    operands_.reserve(3 * group.members.size());
  }

  /// Fills in the binding of `step`.
  const GroupKernel& build(Step& step) && {
    const std::size_t members = group_.members.size();
    for (std::size_t i = 0; i < members; ++i) entries_read_[i] = entries_read_by(group_.members[i]);
    bind_results(step);
    lay_out_scratch();
    const Index rest = group_.units % kernel_.chunk;
    kernel_.full.reserve(members);
    kernel_.rest.reserve(rest > 0 ? members : 0);
    for (std::size_t i = 0; i < members; ++i) {
      kernel_.full.push_back(prepare_part(i, kernel_.chunk));
      if (rest > 0) kernel_.rest.push_back(prepare_part(i, rest));
    }
    return kernel_;
  }

 private:
  Index unit_bytes(int slot) const {
    return program_.definitions[slot].type->bytes() / group_.units;
  }

  Address add_operand(int slot, Index bytes) {
    operands_.push_back(slot);
    return {static_cast<int>(operands_.size()) - 1, bytes};
  }

  /// The entry of the table of addresses for a slot, which may be divided into chunks.
  int entry_of(int slot, bool is_divided) {
    const auto member = std::ranges::find(group_.members, slot, &RowGroup::Member::slot);
    if (member != group_.members.end()) return static_cast<int>(member - group_.members.begin());
    const Index bytes = is_divided ? unit_bytes(slot) : 0;
    auto entry = std::ranges::find_if(kernel_.addresses, [&](const Address& known) {
      return known.operand >= 0 && operands_[known.operand] == slot && known.bytes == bytes;
    });
    if (entry == kernel_.addresses.end())
      entry = kernel_.addresses.insert(entry, add_operand(slot, bytes));
    return static_cast<int>(entry - kernel_.addresses.begin());
  }

  std::span<int> entries_read_by(const RowGroup::Member& member) {
    const Definition& definition = program_.definitions[member.slot];
    const std::span entries = memory_.array<int>(definition.reads.size());
    for (std::size_t i = 0; i < entries.size(); ++i)
      entries[i] = entry_of(definition.reads[i].slot, is_split(definition, member.split, i));
    return entries;
  }

  void bind_results(Step& step) {
    const std::size_t reads = operands_.size();
    const std::span results = memory_.array<Buffer>(group_.members.size());
    for (std::size_t i = 0; i < group_.members.size(); ++i) {
      const int slot = group_.members[i].slot;
      if (!group_.members[i].is_read_outside) continue;
      results[operands_.size() - reads] = {slot, program_.definitions[slot].type->bytes()};
      kernel_.addresses[i] = add_operand(slot, unit_bytes(slot));
    }
    step.binding.inputs = operands_;
    step.reads = std::span(operands_).first(reads);
    step.results = results.first(operands_.size() - reads);
  }

  void lay_out_scratch() {
    struct Room {
      Index offset;
      Index bytes;
      std::size_t last_reader;
    };
    const std::span last_readers = memory_.array<std::size_t>(kernel_.addresses.size());
    for (std::size_t i = 0; i < entries_read_.size(); ++i) {
      for (const int entry : entries_read_[i]) last_readers[entry] = i;
    }
    std::pmr::vector<Room> rooms(&memory_);
    Index end = round_up(std::ssize(kernel_.addresses) * Index{sizeof(void*)}, 64);
    for (std::size_t i = 0; i < entries_read_.size(); ++i) {
      const RowGroup::Member& member = group_.members[i];
      if (member.is_read_outside) continue;
      const Index bytes = round_up(unit_bytes(member.slot) * kernel_.chunk, 64);
      auto room = std::ranges::find_if(rooms, [&](const Room& old) {
        return old.last_reader < i && old.bytes >= bytes && old.bytes <= 4 * bytes;
      });
      if (room == rooms.end())
        room = rooms.insert(room, {std::exchange(end, end + bytes), bytes, 0});
      room->last_reader = last_readers[i];
      kernel_.addresses[i].bytes = room->offset;
    }
    kernel_.own_scratch = end;
  }

  Part prepare_part(std::size_t number, Index count) const {
    const auto& [slot, split, is_read_outside] = group_.members[number];
    Definition part = program_.definitions[slot];
    part.type = &memory_.make<TensorType>(part_of(*part.type, split.axes, count, group_.units));
    const std::span types = memory_.array<TensorType>(part.operand_types.size());
    for (std::size_t i = 0; i < types.size(); ++i)
      types[i] = part_of(part.operand_types[i], split.operand_axes.at(i), count, group_.units);
    part.operand_types = types;
    return {
        program_.with_setup(part, 1, [&](const auto& setup) { return part.op->prepare(setup); }),
        {entries_read_[number], static_cast<int>(number), types, part.type}};
  }

  const Program& program_;
  BindMemory& memory_;
  const RowGroup& group_;
  GroupKernel& kernel_;
  std::pmr::vector<int>& operands_;         // The slots that the step reads, and then its results.
  std::span<std::span<int>> entries_read_;  // By each member.
};

}  // namespace

Step prepare_group(const Program& program, const RowGroup& group) {
  const std::span origins = program.memory.array<const Node*>(group.members.size());
  for (std::size_t i = 0; i < origins.size(); ++i)
    origins[i] = program.definitions[group.members[i].slot].origin();
  Step step{.origin = origins[0], .followers = origins.subspan(1)};
  const GroupKernel& kernel = GroupBuilder(program, group).build(step);
  const KernelContext context{.memory = &program.memory};
  step.kernel =
      split({Operands({}), {}, program.options.threads_per_op, &context},
            ceil_div(group.units, kernel.chunk), group.cost,
            [&kernel](const KernelCall& call, Range chunks) { kernel.compute(call, chunks); });
  for (const auto* parts : {&kernel.full, &kernel.rest}) {
    for (const Part& part : *parts) {
      step.kernel.scratch_bytes =
          std::max(step.kernel.scratch_bytes, kernel.own_scratch + part.kernel.scratch_bytes);
    }
  }
  return step;
}

}  // namespace troupe::detail
