#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "engine/plan/program.hpp"

namespace troupe::detail {
namespace {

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
  UpdateStep step{definition.with_setup(
                      options, [&](const auto& setup) { return update.prepare_update(setup); }),
                  definition.origin};
  for (const Use& use : definition.reads) step.inputs.push_back(use.slot);
  return step;
}

/// Sets each step's `dependencies` and `successors`, and gives a slot to its scratch memory.
void link_steps(Plan& plan) {
  std::vector<int> writers(plan.slots, -1);
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    Step& step = plan.steps[index];
    for (const int slot : step.reads()) {
      if (writers[slot] < 0) continue;
      std::vector<int>& successors = plan.steps[writers[slot]].successors;
      if (!successors.empty() && successors.back() == index) continue;
      successors.push_back(index);
      ++step.dependencies;
    }
    step.for_each_result([&](int slot, const TensorType& /*type*/) { writers[slot] = index; });
    if (step.kernel.scratch_bytes > 0) step.scratch = plan.slots++;
  }
}

bool is_trivial(const Plan& plan, std::size_t feeds) {
  constexpr double most_cost = 2'000;
  constexpr double step_cost = 20;
  double cost = 0;
  for (const Step& step : plan.steps) {
    cost += step.kernel.cost + step_cost;
    if (cost > most_cost || dynamic_cast<const Builtin*>(step.origin->op.get()) == nullptr)
      return false;
  }
  const auto is_fed = [&](const Plan::Fetch& fetch) { return std::cmp_less(fetch.slot, feeds); };
  return plan.variables.empty() && plan.updates.empty() && !plan.device &&
         std::ranges::none_of(plan.fetches, is_fed);
}

void add_steps(Plan& plan, const Program& program, const PlanOptions& options) {
  const StepOrder order = schedule(program, options);
  plan.steps.reserve(order.entries.size());
  for (const auto [slot, group] : order.entries) {
    const Definition& definition = program.definitions[slot];
    try {
      plan.steps.push_back(group < 0 ? prepare_step(definition, slot, options)
                                     : prepare_group(program, order.groups[group], options));
    } catch (...) {
      throw definition.origin->blame(std::current_exception());
    }
  }
}

}  // namespace

std::string Step::name() const {
  std::string names = origin->name();
  for (const Node* follower : followers) names += " + " + follower->name();
  return names;
}

std::vector<PlacedOp> Plan::placed_ops() const {
  std::vector<PlacedOp> ops;
  const Device other = device ? device->ledger->device() : Device::cpu();
  for (const Step& step : steps) {
    const Device place = step.segment < 0 ? Device::cpu() : other;
    if (step.origin->kind == Node::Kind::op)
      ops.push_back({step.origin->as_origin().text(), place});
    for (const Node* follower : step.followers)
      ops.push_back({follower->as_origin().text(), place});
  }
  for (const UpdateStep& update : updates)
    ops.push_back({update.origin->as_origin().text(), other});
  return ops;
}

Step prepare_step(const Definition& definition, int slot, const PlanOptions& options) {
  Step step{.binding = {.output = slot, .output_type = definition.type},
            .origin = definition.origin};
  definition.with_setup(options, [&](const KernelSetup& setup) {
    step.kernel = definition.op().prepare(setup);
    const Builtin* builtin = definition.builtin();
    if (builtin != nullptr && step.kernel.pieces == 1) step.direct = builtin->direct_call(setup);
  });
  require_valid(step.kernel);
  step.binding.inputs.reserve(definition.reads.size());
  step.binding.input_types.reserve(definition.reads.size());
  for (const Use& use : definition.reads) {
    step.binding.inputs.push_back(use.slot);
    step.binding.input_types.push_back(use.type);
  }
  return step;
}

Plan compile(const PlanRequest& request, const PlanOptions& options) {
  Program program = specialize(request, options);
  if (options.optimize) fuse(program);

  Plan plan{.graphs = std::move(program.graphs),
            .ledger = options.ledger,
            .slots = static_cast<int>(program.definitions.size())};
  std::vector<bool> needed_late(plan.slots);
  // Outputs are allocated in the shape that is fetched, so that a fetch needs no reshape.
  std::unordered_map<int, TensorType> fetched;
  for (const Use& fetch : program.fetches) {
    const Definition& definition = program.definitions[fetch.slot];
    const bool is_update = definition.kind == Node::Kind::update;
    plan.fetches.push_back({is_update ? -1 : fetch.slot, fetch.type.shape});
    fetched.emplace(fetch.slot, fetch.type);
    needed_late[fetch.slot] = true;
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
          if (fetched.contains(slot))
            plan.outputs.push_back({slot, fetched[slot], definition.origin->as_origin()});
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
  if (options.device_ledger != nullptr) {
    place(plan, program, options);
  } else {
    add_steps(plan, program, options);
  }
  for (Step& step : plan.steps) {
    if (step.kernel.compute) step.lanes = lanes_for(step.kernel.pieces, options);
  }
  link_steps(plan);
  plan.is_trivial = is_trivial(plan, request.feeds.size());
  lay_out_memory(plan, options.optimize);
  return plan;
}

}  // namespace troupe::detail
