#include <algorithm>
#include <unordered_set>

#include "engine/plan/program.hpp"

namespace troupe::detail {
namespace {

/// Calls `prepare(setup)` for an op or an update.
template <class Prepare>
auto with_setup(const Definition& definition, const PlanOptions& options, Prepare prepare) {
  const KernelContext context{options.isa, definition.fusion};
  return prepare(KernelSetup{Operands(definition.operand_types), definition.type,
                             options.threads_per_op, &context});
}

int lanes_for(Index pieces, const PlanOptions& options) {
  return static_cast<int>(std::min<Index>(pieces, options.threads_per_op));
}

UpdateStep prepare_update(const Definition& definition, const PlanOptions& options,
                          std::unordered_set<const Node*>& updated) {
  const auto& update = static_cast<const Update&>(*definition.origin->op);
  for (const Node* target : update.targets()) {
    if (updated.insert(target).second) continue;
    fail(Errc::invalid_argument, "one run updates the variable \"{}\" twice", target->label);
  }
  UpdateStep step{with_setup(definition, options,
                             [&](const auto& setup) { return update.prepare_update(setup); }),
                  definition.origin};
  for (const Use& use : definition.reads) step.inputs.push_back(use.slot);
  return step;
}

void link_steps(Plan& plan) {
  std::vector<int> writers(plan.slots, -1);
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    Step& step = plan.steps[index];
    for (const int slot : step.binding.inputs) {
      if (writers[slot] < 0) continue;
      std::vector<int>& successors = plan.steps[writers[slot]].successors;
      if (!successors.empty() && successors.back() == index) continue;
      successors.push_back(index);
      ++step.dependencies;
    }
    writers[step.binding.output] = index;
    if (step.kernel.scratch_bytes > 0) step.scratch = plan.slots++;
  }
}

}  // namespace

Step prepare_step(const Definition& definition, int slot, const PlanOptions& options) {
  Step step{.kernel = with_setup(
                definition, options,
                [&](const auto& setup) { return definition.origin->op->prepare(setup); }),
            .binding = {.output = slot, .output_type = definition.type},
            .origin = definition.origin};
  const Kernel& kernel = step.kernel;
  require_valid(kernel);
  if (kernel.compute) step.lanes = lanes_for(kernel.pieces, options);
  for (const Use& use : definition.reads) {
    step.binding.inputs.push_back(use.slot);
    step.binding.input_types.push_back(use.type);
  }
  return step;
}

Plan compile(const PlanRequest& request, const PlanOptions& options) {
  Program program = specialize(request, options);
  mark_live(program);
  if (options.optimize) fuse(program);

  Plan plan{.graphs = std::move(program.graphs),
            .ledger = options.ledger,
            .slots = static_cast<int>(program.definitions.size())};
  std::vector<bool> needed_late(plan.slots);
  std::vector<bool> fetched(plan.slots);
  for (const Use& fetch : program.fetches) {
    const Definition& definition = program.definitions[fetch.slot];
    const bool is_update = definition.kind == Node::Kind::update;
    plan.fetches.push_back({is_update ? -1 : fetch.slot, fetch.type.shape});
    fetched[fetch.slot] = needed_late[fetch.slot] = true;
    if (!is_update) continue;
    for (const Use& use : definition.reads) needed_late[use.slot] = true;
  }

  std::unordered_set<const Node*> updated;
  for (int slot = 0; slot < plan.slots; ++slot) {
    const Definition& definition = program.definitions[slot];
    if (!definition.live) continue;
    try {
      switch (definition.kind) {
        case Node::Kind::input: break;
        case Node::Kind::constant: plan.constants.push_back({slot, definition.constant}); break;
        case Node::Kind::variable:
          plan.variables.push_back({slot, definition.origin, needed_late[slot]});
          break;
        case Node::Kind::update:
          plan.updates.push_back(prepare_update(definition, options, updated));
          break;
        case Node::Kind::op:
          plan.steps.push_back(prepare_step(definition, slot, options));
          if (fetched[slot])
            plan.outputs.push_back({slot, definition.type, definition.origin->as_origin()});
      }
    } catch (...) {
      throw definition.origin->blame(std::current_exception());
    }
  }
  for (const UpdateStep& update : plan.updates) {
    plan.commit_pieces += update.kernel.pieces;
    plan.commit_lanes = std::max(plan.commit_lanes, lanes_for(update.kernel.pieces, options));
    plan.commit_cost += update.kernel.cost;
  }
  link_steps(plan);
  lay_out_memory(plan, options.optimize);
  return plan;
}

}  // namespace troupe::detail
