#include <algorithm>
#include <map>

#include "engine/plan/program.hpp"

// Divides a program between the host and a GPU. Ops are put in numbered phases, of which the even
// ones run on the host and the odd ones on the GPU. Each op goes in the earliest phase of its own
// side in which its operands are ready. Each odd phase becomes a segment, which is one step of the
// host's plan.
//
// A segment starts only when all of its uploads are ready, and with asynchronous ops that could
// deadlock. Take an asynchronous op `a`, a GPU op `g` that reads `a`, and a GPU op `h` that feeds a
// second asynchronous op `b`. If `a` is waiting for `b`, then `g` and `h` must not share a segment:
// the segment would wait for `a`, and `b` for the segment. So ops are first sorted into strata, by
// the greatest number of asynchronous ops on a path that leads to them, and each stratum gets later
// phases than the one before. Here `h` is in stratum 0, and `g` in stratum 1.
namespace troupe::detail {
namespace {

using Segment = DevicePlan::Segment;

/// Lays out the arena of ops that run one after another.
class SerialArena {
 public:
  explicit SerialArena(DevicePlan& plan) : plan_(plan) {}

  /// Adds space at the end of the arena, and returns its offset.
  Index append(Index bytes) {
    const Index offset = plan_.arena_bytes;
    if (__builtin_add_overflow(offset, padded(bytes), &plan_.arena_bytes))
      fail(Errc::out_of_memory, "the run needs more memory than can be addressed");
    return offset;
  }

  void take(const Buffer& buffer) {
    const Index bytes = padded(buffer.bytes);
    const auto fit = free_.lower_bound(bytes);
    // A much larger buffer is left for a tensor that fits it better.
    const bool fits = fit != free_.end() && fit->first / 4 <= bytes;
    taken_[buffer.slot] = fits ? fit->first : bytes;
    plan_.offsets[buffer.slot] = fits ? free_.extract(fit).mapped() : append(bytes);
  }

  /// Makes the slot's buffer available again. It does nothing unless `take` placed the slot.
  void release(int slot) {
    if (const auto taken = taken_.extract(slot)) free_.emplace(taken.mapped(), plan_.offsets[slot]);
  }

 private:
  static Index padded(Index bytes) { return kernels::round_up(bytes, device::Backend::alignment); }

  DevicePlan& plan_;
  std::map<int, Index> taken_;        // Sizes, by slot.
  std::multimap<Index, Index> free_;  // Offsets, by size.
};

class Placer {
 public:
  Placer(const Program& program, BoundBlock& bound)
      : bound_(bound),
        program_(program),
        definitions_(program.definitions),
        options_(program.options),
        needs_(definitions_.size()) {
    for (const Use& use : program.exports) {
      needs_[use.slot].on_host = !options_.registers_on_device;
    }
    if (!options_.registers_on_device) return;
    for (const BoundBlock::Output& output : bound.outputs) make_resident(output.slot);
    for (const BoundBlock::Input& input : bound.inputs) make_resident(input.slot);
    device_.may_replay = false;  // The tensors in the registers move from run to run.
  }

  void run() {
    for (const std::vector<int>& stratum : stratify()) {
      const int earliest = static_cast<int>(phases_.size());
      for (const int slot : stratum) assign_phase(slot, earliest);
    }
    device_.segments.resize(phases_.size() / 2);
    for (int slot = 0; slot < std::ssize(definitions_); ++slot) bring_across(slot);
    for (BoundBlock::Input& input : bound_.inputs) {
      input.is_on_device =
          definitions_[input.slot].kind == Node::Kind::variable && needs_[input.slot].device_phase;
    }
    for (int phase = 0; phase < std::ssize(phases_); ++phase) {
      if (phase % 2 == 0) {
        for (const int slot : phases_[phase]) bound_.steps.push_back(std::move(host_steps_[slot]));
      } else {
        for (const int slot : phases_[phase]) add_op(segment_of(phase), slot);
        add_segment_step(phase / 2);
      }
    }
    if (device_.segments.empty()) return;
    lay_out_arena();
    bound_.device = std::make_unique<DevicePlan>(std::move(device_));
  }

 private:
  struct Need {
    int phase = 0;  // The phase that computes the slot.
    bool on_host = false;
    std::optional<int> device_phase;  // The first phase that reads the slot on the GPU.
    bool is_for_update = false;
    bool is_resident = false;
  };

  void make_resident(int slot) {
    needs_[slot].is_resident = true;
    device_.resident.push_back(slot);
  }

  Segment& segment_of(int phase) { return device_.segments[phase / 2]; }
  Buffer buffer_of(int slot) const { return {slot, definitions_[slot].type->bytes()}; }

  /// The slots of the live ops and updates, by stratum.
  std::vector<std::vector<int>> stratify() {
    std::vector<std::vector<int>> strata;
    // The most asynchronous ops on a path to each slot, its own op included.
    std::vector<std::size_t> waits(definitions_.size());
    for (int slot = 0; slot < std::ssize(definitions_); ++slot) {
      const Definition& definition = definitions_[slot];
      if (!definition.live ||
          (definition.kind != Node::Kind::op && definition.kind != Node::Kind::update))
        continue;
      for (const Use& use : definition.reads) waits[slot] = std::max(waits[slot], waits[use.slot]);
      strata.resize(std::max(strata.size(), waits[slot] + 1));
      strata[waits[slot]].push_back(slot);
      for (int i = 1; i <= definition.results(); ++i) waits[slot + i] = waits[slot];
      if (definition.is_on_device) continue;
      try {
        const Step& step = host_steps_[slot] = prepare_step(program_, slot);
        if (step.kernel.start) ++waits[slot];
      } catch (...) {
        throw definition.origin()->blame(std::current_exception());
      }
    }
    return strata;
  }

  void assign_phase(int slot, int earliest) {
    const Definition& definition = definitions_[slot];
    const bool is_update = definition.kind == Node::Kind::update;
    int& phase = needs_[slot].phase = earliest;
    for (const Use& use : definition.reads) phase = std::max(phase, needs_[use.slot].phase);
    if ((phase % 2 == 1) != definition.is_on_device) ++phase;
    for (int i = 1; i <= definition.results(); ++i) needs_[slot + i].phase = phase;
    for (const Use& use : definition.reads) {
      Need& need = needs_[use.slot];
      need.on_host |= !definition.is_on_device;
      need.is_for_update |= is_update;
      if (definition.is_on_device)
        need.device_phase = std::min(phase, need.device_phase.value_or(phase));
    }
    if (phase >= std::ssize(phases_)) phases_.resize(phase + 1);
    if (is_update) {  // Updates run after all the phases.
      update_ = definition.origin();
    } else {
      phases_[phase].push_back(slot);
    }
  }

  void bring_across(int slot) {
    const Definition& definition = definitions_[slot];
    const Need& need = needs_[slot];
    if (!definition.live || need.is_resident) return;
    if (definition.is_on_device) {
      if (need.on_host && definition.kind == Node::Kind::op)
        segment_of(need.phase).downloads.push_back(buffer_of(slot));
    } else if (need.device_phase && definition.kind == Node::Kind::constant) {
      device_.constants.push_back(
          {slot, definition.instruction->constant, definition.origin()->as_origin()});
    } else if (need.device_phase && definition.kind != Node::Kind::variable) {
      segment_of(*need.device_phase).uploads.push_back(buffer_of(slot));
      device_.commit_reads_uploads |= need.is_for_update;
    }
  }

  void add_op(Segment& segment, int slot) {
    const Definition& definition = definitions_[slot];
    Lowering lowering = program_.with_setup(definition, 1, [&](const KernelSetup& setup) {
      Lowering launches(setup);
      definition.builtin->lower(setup, launches);
      return launches;
    });
    segment.launches += std::ssize(lowering.launches);
    DevicePlan::Op& op =
        segment.ops.emplace_back(DevicePlan::Op{.origin = definition.origin(),
                                                .result = buffer_of(slot),
                                                .scratch = {bound_.slots++, lowering.scratch_bytes},
                                                .launches = std::move(lowering.launches)});
    for (const Use& use : definition.reads) op.reads.push_back(buffer_of(use.slot));
  }

  /// Adds the step that runs a segment. The step has an empty result, which the next segment's step
  /// reads, so that segments run in order.
  void add_segment_step(int index) {
    const Segment& segment = device_.segments[index];
    BindMemory& memory = program_.memory;
    auto& reads = memory.make<std::vector<int>>();
    if (index > 0) reads.push_back(last_segment_slot_);
    for (const Buffer& upload : segment.uploads) reads.push_back(upload.slot);
    auto& results = memory.make<std::vector<Buffer>>(segment.downloads);
    last_segment_slot_ = results.emplace_back(Buffer{bound_.slots++, 0}).slot;
    auto& origins = memory.make<std::vector<const Node*>>();
    for (const DevicePlan::Op& op : segment.ops) origins.push_back(op.origin);
    if (origins.empty()) origins.push_back(update_);
    // It should start at once, so that the host's work overlaps with the GPU's.
    bound_.steps.push_back({.kernel = {.cost = 0},
                            .reads = reads,
                            .results = results,
                            .origin = origins[0],
                            .followers = std::span(origins).subspan(1),
                            .segment = index});
  }

  bool is_awaited(const Segment& segment) const {
    const auto has_refusal = [](const DevicePlan::Op& op) {
      return std::ranges::any_of(
          op.launches, [](const Lowering::Launch& launch) { return may_refuse(launch.kernel); });
    };
    return !options_.registers_on_device || !segment.uploads.empty() ||
           !segment.downloads.empty() || std::ranges::any_of(segment.ops, has_refusal);
  }

  void lay_out_arena() {
    device_.offsets.assign(bound_.slots, -1);
    SerialArena arena(device_);
    std::vector<int> readers(bound_.slots);
    for (Segment& segment : device_.segments) {
      segment.begin = device_.arena_bytes;
      for (const auto [slot, bytes] : segment.uploads) device_.offsets[slot] = arena.append(bytes);
      segment.is_awaited = is_awaited(segment);
      if (segment.is_awaited) segment.refusal = arena.append(sizeof(device::Refusal));
      for (const auto [slot, bytes] : segment.downloads)
        device_.offsets[slot] = arena.append(bytes);
      segment.end = device_.arena_bytes;
      for (const DevicePlan::Op& op : segment.ops) {
        for (const Buffer& read : op.reads) ++readers[read.slot];
      }
    }
    for (const Segment& segment : device_.segments) {
      for (const DevicePlan::Op& op : segment.ops) {
        if (device_.offsets[op.result.slot] < 0 && !needs_[op.result.slot].is_resident)
          arena.take(op.result);
        if (op.scratch.bytes > 0) arena.take(op.scratch);
        if (!options_.optimize) continue;
        arena.release(op.scratch.slot);
        for (const Buffer& read : op.reads) {
          if (--readers[read.slot] == 0 && !needs_[read.slot].is_for_update)
            arena.release(read.slot);
        }
      }
    }
  }

  BoundBlock& bound_;
  const Program& program_;
  std::span<const Definition> definitions_;
  const PlanOptions& options_;
  DevicePlan device_{options_.device_ledger, options_.device_constants, options_.may_replay};
  std::vector<Need> needs_;               // By slot.
  std::vector<std::vector<int>> phases_;  // The slots of each phase's ops.
  std::map<int, Step> host_steps_;        // By slot.
  int last_segment_slot_ = -1;
  const Node* update_ = nullptr;
};

}  // namespace

void place(const Program& program, BoundBlock& bound) { Placer(program, bound).run(); }

}  // namespace troupe::detail
