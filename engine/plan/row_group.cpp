#include <algorithm>
#include <map>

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
  // Which of the step's inputs the entry points into. One past the last input means the step's
  // output, and -1 means the scratch memory.
  int operand = -1;
  Index bytes = 0;  // The offset in the scratch memory, or else the operand's bytes per unit.
};

struct GroupKernel {
  void compute(const KernelCall& call, Range chunks) const {
    void** const table = static_cast<void**>(call.scratch());
    for (Index i = chunks.begin; i < chunks.end; ++i) {
      for (std::size_t entry = 0; entry < addresses.size(); ++entry) {
        const auto [operand, bytes] = addresses[entry];
        if (operand < 0) {
          table[entry] = advance(call.scratch(), bytes);
        } else {
          void* whole =
              operand == output ? call.output_data() : const_cast<void*>(call.input_data(operand));
          table[entry] = advance(whole, i * chunk * bytes);
        }
      }
      for (const Step& step : (i + 1) * chunk <= units ? full : rest) {
        for (Index piece = 0; piece < step.kernel.pieces; ++piece) {
          step.kernel.compute(
              KernelCall(step.binding, table, piece, advance(call.scratch(), own_scratch)));
        }
      }
    }
  }

  Index units = 0;
  Index chunk = 0;
  int output = 0;
  std::vector<Address> addresses;
  std::vector<Step> full;
  std::vector<Step> rest;  // For a shorter last chunk.
  Index own_scratch = 0;   // Where the scratch memory of the members' own kernels starts.
};

/// The units in one chunk, chosen so that the chunks divide evenly among the threads.
Index chunk_of(const Program& program, const RowGroup& group, int threads) {
  Index unit_bytes = 1;
  for (const RowGroup::Member& member : group.members)
    unit_bytes = std::max(unit_bytes, program.definitions[member.slot].type.bytes() / group.units);
  const Index chunks = group.units / std::max(group.least_chunk, chunk_bytes / unit_bytes);
  const Index even = std::max<Index>(threads, chunks - (chunks % threads));
  // Small units are taken in multiples of 16, so that each chunk starts on a cache line.
  return std::min(group.units, round_up(ceil_div(group.units, even), unit_bytes < 64 ? 16 : 1));
}

/// The type of one chunk of a tensor: `count` of the `units` parts into which its first `axes` axes
/// divide.
TensorType part_of(const TensorType& type, int axes, Index count, Index units) {
  if (axes == 0) return type;
  Dims dims = dims_of(type.shape);
  std::fill_n(dims.begin(), axes, 1);
  dims[axes - 1] = sub_shape(type.shape, 0, axes).size() / units * count;
  return {type.dtype, Shape(dims)};
}

class GroupBuilder {
 public:
  GroupBuilder(const Program& program, const RowGroup& group, const PlanOptions& options)
      : definitions_(program.definitions), group_(group), options_(options) {
    kernel_.units = group.units;
    kernel_.chunk = chunk_of(program, group, options.threads_per_op);
    options_.threads_per_op = 1;
  }

  /// Fills in the binding of `step`.
  GroupKernel build(Step& step) && {
    std::vector<std::vector<int>> inputs;
    for (const RowGroup::Member& member : group_.members) {
      entries_[{member.slot, true}] = add_address({});
      inputs.push_back(entries_read_by(member, step.binding));
    }
    bind_results(step);
    lay_out_scratch(inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      kernel_.full.push_back(prepare_part(group_.members[i], inputs[i], kernel_.chunk));
      if (const Index rest = group_.units % kernel_.chunk)
        kernel_.rest.push_back(prepare_part(group_.members[i], inputs[i], rest));
    }
    return std::move(kernel_);
  }

 private:
  int add_address(Address address) {
    kernel_.addresses.push_back(address);
    return static_cast<int>(kernel_.addresses.size()) - 1;
  }

  int entry_of(const RowGroup::Member& member) const { return entries_.at({member.slot, true}); }
  Index unit_bytes(int slot) const { return definitions_[slot].type.bytes() / group_.units; }

  Address add_operand(Binding& binding, int slot, bool is_divided) const {
    binding.inputs.push_back(slot);
    binding.input_types.push_back(definitions_[slot].type);
    return {static_cast<int>(binding.inputs.size()) - 1, is_divided ? unit_bytes(slot) : 0};
  }

  std::vector<int> entries_read_by(const RowGroup::Member& member, Binding& binding) {
    const Definition& definition = definitions_[member.slot];
    std::vector<int> read;
    for (std::size_t i = 0; i < definition.reads.size(); ++i) {
      const std::pair key(definition.reads[i].slot, is_split(definition, member.split, i));
      if (!entries_.contains(key))
        entries_[key] = add_address(add_operand(binding, key.first, key.second));
      read.push_back(entries_[key]);
    }
    return read;
  }

  void bind_results(Step& step) {
    Binding& binding = step.binding;
    const std::size_t reads = binding.inputs.size();
    for (const RowGroup::Member& member : group_.members) {
      if (member.is_read_outside)
        kernel_.addresses[entry_of(member)] = add_operand(binding, member.slot, true);
    }
    binding.output = binding.inputs.back();
    binding.output_type = binding.input_types.back();
    binding.inputs.pop_back();
    binding.input_types.pop_back();
    kernel_.output = static_cast<int>(binding.inputs.size());
    step.further_results = static_cast<int>(binding.inputs.size() - reads);
  }

  void lay_out_scratch(const std::vector<std::vector<int>>& inputs) {
    struct Buffer {
      Index offset;
      Index bytes;
      std::size_t last_reader;
    };
    std::vector<std::size_t> last_readers(kernel_.addresses.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      for (const int entry : inputs[i]) last_readers[entry] = i;
    }
    std::vector<Buffer> buffers;
    Index end = round_up(std::ssize(kernel_.addresses) * Index{sizeof(void*)}, 64);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const RowGroup::Member& member = group_.members[i];
      if (member.is_read_outside) continue;
      const Index bytes = round_up(unit_bytes(member.slot) * kernel_.chunk, 64);
      auto buffer = std::ranges::find_if(buffers, [&](const Buffer& old) {
        return old.last_reader < i && old.bytes >= bytes && old.bytes <= 4 * bytes;
      });
      if (buffer == buffers.end())
        buffer = buffers.insert(buffer, {std::exchange(end, end + bytes), bytes, 0});
      buffer->last_reader = last_readers[entry_of(member)];
      kernel_.addresses[entry_of(member)].bytes = buffer->offset;
    }
    kernel_.own_scratch = end;
  }

  Step prepare_part(const RowGroup::Member& member, const std::vector<int>& inputs,
                    Index count) const {
    Definition part = definitions_[member.slot];
    part.type = part_of(part.type, member.split.axes, count, group_.units);
    for (std::size_t i = 0; i < part.operand_types.size(); ++i) {
      part.operand_types[i] =
          part_of(part.operand_types[i], member.split.operand_axes[i], count, group_.units);
    }
    // Built-in kernels take their shapes from the setup, so the binding needs only addresses.
    part.reads.clear();
    Step step = prepare_step(part, entry_of(member), options_);
    step.binding.inputs = inputs;
    return step;
  }

  const std::vector<Definition>& definitions_;
  const RowGroup& group_;
  PlanOptions options_;
  GroupKernel kernel_;
  // Indices into the table of addresses, by slot and by whether the slot is divided into chunks.
  std::map<std::pair<int, bool>, int> entries_;
};

}  // namespace

Step prepare_group(const Program& program, const RowGroup& group, const PlanOptions& options) {
  Step step{.origin = program.definitions[group.members[0].slot].origin};
  for (const RowGroup::Member& member : std::span(group.members).subspan(1))
    step.followers.push_back(program.definitions[member.slot].origin);
  const auto kernel =
      std::make_shared<const GroupKernel>(GroupBuilder(program, group, options).build(step));
  const KernelSetup setup{Operands({}), step.binding.output_type, options.threads_per_op};
  step.kernel =
      split(setup, ceil_div(group.units, kernel->chunk), group.cost,
            [kernel](const KernelCall& call, Range chunks) { kernel->compute(call, chunks); });
  for (const std::vector<Step>* parts : {&kernel->full, &kernel->rest}) {
    for (const Step& part : *parts) {
      step.kernel.scratch_bytes =
          std::max(step.kernel.scratch_bytes, kernel->own_scratch + part.kernel.scratch_bytes);
    }
  }
  return step;
}

}  // namespace troupe::detail
