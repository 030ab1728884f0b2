#include <algorithm>
#include <cstring>

#include "engine/plan/program.hpp"

namespace troupe::detail {
namespace {

/// Sets each step's `lanes`, and gives a slot to its scratch memory.
void add_lanes(const Program& program, BoundBlock& bound) {
  for (Step& step : bound.steps) {
    if (step.kernel.scratch_bytes > 0) step.scratch = bound.slots++;
    if (!step.kernel.compute) continue;
    const Index chains = step.kernel.pieces / step.kernel.chain_length;
    step.lanes = static_cast<int>(std::min<Index>(chains, program.options.threads_per_op));
  }
}

/// Sets each step's `dependencies` and `successors`.
void link_steps(const Program& program, BoundBlock& bound) {
  struct Edge {
    int from;
    int to;
  };
  std::pmr::vector<Edge> edges(&program.memory);
  edges.reserve(2 * bound.steps.size());
  const std::span writers = program.memory.array<int>(bound.slots);
  std::ranges::fill(writers, -1);
  // For each step, one more than its latest successor, and then how many successors it has.
  const std::span latest = program.memory.array<int>(bound.steps.size());
  const std::span counts = program.memory.array<std::size_t>(bound.steps.size());
  for (int index = 0; index < std::ssize(bound.steps); ++index) {
    Step& step = bound.steps[index];
    for (const int slot : step.reads) {
      if (writers[slot] < 0 || std::exchange(latest[writers[slot]], index + 1) > index) continue;
      edges.push_back({writers[slot], index});
      ++counts[writers[slot]];
      ++step.dependencies;
    }
    for (const Buffer& result : step.results) writers[result.slot] = index;
  }
  for (std::size_t i = 0; i < counts.size(); ++i)
    bound.steps[i].successors = program.memory.array<int>(counts[i]);
  for (const auto [from, to] : std::views::reverse(edges))
    bound.steps[from].successors[--counts[from]] = to;
}

/// Whether nothing is lost if the steps run in their order. While an asynchronous step waits for
/// its answer, other steps should go on.
bool may_be_serial(const Program& program, const BoundBlock& bound) {
  return program.options.has_one_thread && program.options.optimize &&
         std::ranges::all_of(bound.steps,
                             [](const Step& step) { return step.kernel.compute != nullptr; });
}

void link_in_order(const Program& program, BoundBlock& bound) {
  const std::span next = program.memory.array<int>(bound.steps.size() - 1);
  for (std::size_t i = 0; i < next.size(); ++i) {
    next[i] = static_cast<int>(i) + 1;
    bound.steps[i].successors = next.subspan(i, 1);
    bound.steps[i + 1].dependencies = 1;
  }
}

Index constant_bytes(const Program& program) {
  Index bytes = 0;
  for (const Definition& one : program.definitions) {
    if (one.kind == Node::Kind::constant && one.readers > 0) bytes += one.type->bytes();
  }
  return bytes;
}

bool is_trivial(const Program& program, const BoundBlock& bound) {
  constexpr double most_cost = 2'000;
  constexpr double step_cost = 20;
  double cost = 0;
  for (const Step& step : bound.steps) cost += step.kernel.cost + step_cost;
  const auto is_users = [](const Definition& one) {
    return one.op != nullptr && one.builtin == nullptr;
  };
  return cost <= most_cost && !bound.device && std::ranges::none_of(program.definitions, is_users);
}

}  // namespace

std::string Step::name() const {
  // An array's name has a serial number, which would give each call its own name in a trace.
  if (origin->graph->is_imperative()) return std::string(origin->kind_name());
  std::string names = origin->name();
  for (const Node* follower : followers) names += " + " + follower->name();
  return names;
}

bool BoundBlock::suits(std::span<const Register> registers) const {
  return std::ranges::all_of(inputs, [&](const Input& input) {
    const Register& given = registers[input.place];
    return given.type == *input.type &&
           (input.elements == nullptr || input.type->bytes() == 0 ||
            std::memcmp(input.elements, given.data, input.type->bytes()) == 0);
  });
}

Step prepare_step(const Program& program, int slot) {
  const Definition& definition = program.definitions[slot];
  const std::span reads = program.memory.array<int>(definition.reads.size());
  std::ranges::transform(definition.reads, reads.begin(), &Use::slot);
  const bool is_tuple = definition.results() > 0;
  const std::span results = program.memory.array<Buffer>(std::max(1, definition.results()));
  std::size_t used = 0;
  for (int i = 0; i < definition.results(); ++i) {
    if (definition.is_used[i]) results[used++] = {slot + 1 + i, definition.type[i].bytes()};
  }
  if (!is_tuple) results[used++] = {slot, definition.type->bytes()};
  Step step{
      .binding = {reads, is_tuple ? slot + 1 : slot, definition.operand_types, definition.type},
      .reads = reads,
      .results = results.first(used),
      .origin = definition.origin()};
  program.with_setup(definition, program.options.threads_per_op, [&](const KernelSetup& setup) {
    step.kernel = definition.op->prepare(setup);
    if (definition.builtin != nullptr && step.kernel.pieces == 1)
      step.direct = definition.builtin->direct_call(setup);
  });
  require_valid(step.kernel);
  return step;
}

const BoundBlock& bind(const Plan& plan, const Block& block, std::span<const Register> registers,
                       BindMemory& memory) {
  auto& bound = memory.make<BoundBlock>(memory);
  Program program = specialize(plan, block, registers, memory, bound);
  program.streams_constants = constant_bytes(program) > 2 * cached_weight_bytes;
  if (plan.options.optimize) fuse(program);
  plan.options.device_ledger != nullptr ? place(program, bound) : schedule(program, bound);
  bound.is_serial = may_be_serial(program, bound);
  if (bound.steps.size() > 1) (bound.is_serial ? link_in_order : link_steps)(program, bound);
  add_lanes(program, bound);
  bound.is_trivial = is_trivial(program, bound);
  lay_out_memory(program, bound);
  return bound;
}

}  // namespace troupe::detail
