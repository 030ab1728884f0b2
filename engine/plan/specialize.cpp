#include <algorithm>
#include <cstring>
#include <map>

#include "engine/ops/strided.hpp"
#include "engine/plan/program.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

class Specializer {
  using Kind = Node::Kind;

 public:
  Specializer(const Plan& plan, const Block& block, std::span<const Register> registers,
              BindMemory& memory, BoundBlock& bound)
      : plan_(plan),
        instructions_(block.instructions),
        registers_(registers),
        bound_(bound),
        program_{plan.options, memory, memory.array<Definition>(instructions_.size()),
                 std::pmr::vector<Use>(&memory)},
        types_(memory.array<TensorType>(instructions_.size())),
        roots_(memory.array<int>(instructions_.size())),
        addresses_(memory.array<void*>(instructions_.size())) {}

  Program run() && {
    bound_.slots = static_cast<int>(instructions_.size());
    bound_.inputs.reserve(4);
    for (int slot = 0; slot < bound_.slots; ++slot) {
      prefetch(slot + lookahead);
      try {
        define(slot);
      } catch (const Error& error) {
        throw instructions_[slot].origin->blame(std::make_exception_ptr(explained(error, slot)));
      } catch (...) {
        throw instructions_[slot].origin->blame(std::current_exception());
      }
    }
    for (int slot = 0; slot < bound_.slots; ++slot) {
      if (instructions_[slot].place >= 0 && instructions_[slot].kind >= Kind::op) add_export(slot);
    }
    count_readers();
    return std::move(program_);
  }

 private:
  static constexpr int lookahead = 12;

  /// A large model's weights evict its plan from the caches in every run. Without this, binding
  /// would spend most of its time waiting for what each instruction points to.
  [[gnu::always_inline]] void prefetch(int slot) const {
    if (slot >= bound_.slots) return;
    const Instruction& instruction = instructions_[slot];
    __builtin_prefetch(instruction.operands.data());
    __builtin_prefetch(instruction.reads.data());
    __builtin_prefetch(instruction.op);
    if (instruction.op != nullptr) __builtin_prefetch(kernels::advance(instruction.op, 64));
    if (instruction.constant) __builtin_prefetch(kernels::advance(instruction.constant.impl(), 64));
  }

  BindMemory& memory() const { return program_.memory; }

  /// Memory for an early value. It is never null, and has room for an empty one's alignment.
  void* room_for(const TensorType& type) const {
    return memory().allocate(static_cast<std::size_t>(std::max<Index>(1, type.bytes())), 64);
  }

  void define(int slot) {
    const Instruction& instruction = instructions_[slot];
    if (instruction.kind == Kind::result) return;  // Its op has defined it.
    Definition& definition = program_.definitions[slot];
    definition.instruction = &instruction;
    definition.type = &types_[slot];
    definition.kind = instruction.kind;
    roots_[slot] = slot;
    if (instruction.kind >= Kind::op) return define_op(slot);
    if (instruction.kind == Kind::constant) {
      types_[slot] = instruction.type;
      if (instruction.constant) fix(slot, mutable_data(instruction.constant));
      return;
    }
    const Register& given = registers_[instruction.place];
    types_[slot] = given.type;
    if (instruction.is_early) {
      addresses_[slot] = room_for(given.type);
      if (given.type.bytes() > 0) std::memcpy(addresses_[slot], given.data, given.type.bytes());
    }
    bound_.inputs.push_back({slot, instruction.place, &types_[slot],
                             given.type.bytes() > 0 ? addresses_[slot] : nullptr});
  }

  void fix(int slot, void* address) {
    addresses_[slot] = address;
    bound_.constants.push_back({slot, address});
  }

  void require_promised(int slot) const {
    const TensorType& type = types_[slot];
    const TensorType& promised = instructions_[slot].type;
    if (!type.shape.is_known() || type.dtype != promised.dtype ||
        !type.shape.is_compatible(promised.shape))
      fail(Errc::shape_mismatch, "its result is {} in the graph, but {} in this run", promised,
           type);
  }

  Operands gather_operands(const Instruction& instruction, Definition& definition) const {
    const std::size_t count = instruction.operands.size();
    const std::span types = memory().array<TensorType>(count);
    for (std::size_t i = 0; i < count; ++i) types[i] = types_[instruction.operands[i]];
    definition.operand_types = types;
    if (instruction.builtin != nullptr && instruction.builtin->is_size_operand(count - 1, count)) {
      const std::span sizes = memory().array<const Index*>(count);
      for (std::size_t i = 0; i < count; ++i)
        sizes[i] = static_cast<const Index*>(addresses_[roots_[instruction.operands[i]]]);
      definition.sizes = sizes;
    }
    return {definition.operand_types, definition.sizes};
  }

  void define_op(int slot) {
    const Instruction& instruction = instructions_[slot];
    Definition& definition = program_.definitions[slot];
    const Operands in = gather_operands(instruction, definition);
    if (instruction.results > 0) {
      define_results(slot, in);
    } else {
      types_[slot] = instruction.op->infer(in);
      require_promised(slot);
    }
    if (!instruction.is_computed) return;

    const Builtin* builtin = instruction.builtin;
    const Op* op = instruction.op;
    definition.is_on_device = instruction.is_on_device;
    if (builtin != nullptr && instruction.results == 0) {
      if (types_[slot].shape.size() == 0) return make_early(slot, room_for(types_[slot]));
      if (builtin->is_view(in, types_[slot])) {
        // A variable is only on the side that its readers are on, and they know nothing of a
        // view's.
        const int root = roots_[instruction.reads[0]];
        if (!instruction.is_on_device || program_.definitions[root].kind != Kind::variable) {
          roots_[slot] = root;
          return;
        }
        op = builtin = &copy_op();
      }
    }
    definition.op = op;
    definition.builtin = builtin;
    const bool fuses = builtin != nullptr && builtin->fusibility() != Builtin::Fusibility::none;
    definition.reads =
        memory()
            .array<Use>(instruction.reads.size() + (fuses ? kernels::Epilogue::most_post_ops : 0))
            .first(instruction.reads.size());
    for (std::size_t i = 0; const int read : instruction.reads)
      definition.reads[i++] = {roots_[read], &types_[read]};
    if (instruction.is_early) compute_early(slot);
  }

  void define_results(int slot, const Operands& in) {
    const Instruction& instruction = instructions_[slot];
    static_cast<const TupleOp*>(instruction.op)
        ->infer_results(in, types_.subspan(slot + 1, instruction.results));
    program_.definitions[slot].type = &types_[slot + 1];
    program_.definitions[slot].is_used = memory().array<bool>(instruction.results);
    for (int result = slot + 1; result <= slot + instruction.results; ++result) {
      require_promised(result);
      roots_[result] = result;
      program_.definitions[result] = {
          .kind = Kind::result, .instruction = &instructions_[result], .type = &types_[result]};
    }
  }

  void make_early(int slot, void* address) {
    Definition& definition = program_.definitions[slot];
    definition = {.instruction = definition.instruction, .type = definition.type};
    fix(slot, address);
  }

  void compute_early(int slot) {
    const Step step = prepare_step(program_, slot);
    addresses_[slot] = room_for(types_[slot]);
    void* scratch = room_for({u8, {step.kernel.scratch_bytes}});
    const kernels::FlushDenormals as_in_a_step;
    for (Index piece = 0; piece < step.kernel.pieces; ++piece)
      step.kernel.compute(KernelCall(step.binding, addresses_.data(), piece, scratch));
    make_early(slot, addresses_[slot]);
  }

  void add_export(int slot) {
    const Instruction& instruction = instructions_[slot];
    const int root = instruction.is_exported ? roots_[slot] : -1;
    bound_.exports.push_back({instruction.place, root, &types_[slot]});
    if (root < 0) return;
    program_.exports.push_back({root, &types_[slot]});
    // An output is allocated in the shape of its first export, so that a fetch needs no reshape.
    if (program_.definitions[root].readers++ == 0 && instructions_[root].kind >= Kind::op) {
      bound_.outputs.push_back({root, &types_[slot], instructions_[root].origin, addresses_[root]});
      bound_.exports.back().is_output = true;
    }
  }

  /// An op that only an empty result reads turns out not to be needed.
  void count_readers() {
    for (int slot = bound_.slots; slot-- > 0;) {
      Definition& definition = program_.definitions[slot];
      definition.live = definition.readers > 0 || definition.kind == Kind::update;
      for (int i = 0; i < definition.results(); ++i) {
        const bool is_used = program_.definitions[slot + 1 + i].live;
        definition.is_used[i] = is_used;
        definition.live |= is_used;
      }
      if (!definition.live) continue;
      for (const Use& use : definition.reads) ++program_.definitions[use.slot].readers;
    }
  }

  /// Adds to a shape error which axes of the feeds the op's shapes come from. Many feeds may share
  /// a length, so it names one axis for each length.
  Error explained(const Error& error, int slot) const {
    constexpr std::size_t most_axes = 6;
    if (error.code() != Errc::shape_mismatch) return error;
    std::map<Index, Index> tags_by_length;
    const auto add_sources = [&](const Instruction& instruction) {
      for (const Dim& dim : instruction.open_dims) {
        for (const Dim& symbol : dim.input_symbols()) {
          const Index tag = symbol.tag();
          const Shape& fed = registers_[tag / Shape::max_rank].type.shape;
          tags_by_length.try_emplace(fed.dims()[tag % Shape::max_rank], tag);
        }
      }
    };
    for (const int operand : instructions_[slot].operands) add_sources(instructions_[operand]);
    add_sources(instructions_[slot]);
    std::string axes;
    for (std::size_t count = 0; const auto [length, tag] : std::views::reverse(tags_by_length)) {
      if (++count > most_axes) break;
      axes +=
          fmt::format("{} axis {} of \"{}\" is {}", count == 1 ? ". In this run," : ", and",
                      tag % Shape::max_rank, plan_.feeds[tag / Shape::max_rank]->name(), length);
    }
    return axes.empty() ? error : Error(error.code(), error.message() + axes);
  }

  const Plan& plan_;
  const std::vector<Instruction>& instructions_;
  std::span<const Register> registers_;
  BoundBlock& bound_;
  Program program_;
  // By slot.
  std::span<TensorType> types_;
  std::span<int> roots_;        // The slot that has its memory, which differs for a view.
  std::span<void*> addresses_;  // Of constants and early values.
};

}  // namespace

Program specialize(const Plan& plan, const Block& block, std::span<const Register> registers,
                   BindMemory& memory, BoundBlock& bound) {
  Program program = Specializer(plan, block, registers, memory, bound).run();
  for (const Definition& definition : program.definitions) {
    if (definition.kind != Node::Kind::update) continue;
    for (const Use& use : definition.reads) bound.update_operands.push_back(use.slot);
  }
  for (BoundBlock::Input& input : bound.inputs)
    input.is_for_update = std::ranges::count(bound.update_operands, input.slot) > 0;
  return program;
}

}  // namespace troupe::detail
