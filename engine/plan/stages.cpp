#include <map>
#include <unordered_map>
#include <unordered_set>

#include "engine/plan/draft.hpp"

// Each value has a level, which is the number of the first block of its body that can compute it. A
// value is one level above a size operand that a step computes, since its block cannot be bound
// before that step has run. A branch or a loop runs after the block of its own level, so its
// results are one level up.
namespace troupe::detail {
namespace {

class StageCutter {
  using Item = Draft::Item;
  using Kind = Node::Kind;

 public:
  explicit StageCutter(Draft& draft)
      : draft_(draft), plan_(draft.plan), uses_(draft.values.size()) {}

  void run() {
    plan_.bodies.resize(draft_.bodies.size());
    std::vector<std::vector<Level>> levels = sort_into_levels();
    // A sub-graph's body comes after the body of its op, which says whether it is needed.
    std::vector<bool> is_needed(levels.size());
    is_needed[0] = true;
    for (body_ = 0; body_ < std::ssize(levels); ++body_) {
      if (!is_needed[body_]) continue;
      for (const int parameter : draft_.bodies[body_].parameters)
        body().parameters.push_back(place_of(parameter));
      for (const Level& level : levels[body_]) {
        if (!level.ops.empty()) add_block(level.ops);
        for (const int op : level.controls) {
          add_control(op);
          std::fill_n(is_needed.begin() + at(op).first_body, at(op).control->subgraphs().size(),
                      true);
        }
      }
      // A run can yield and be cancelled only between blocks, so every loop must have one.
      const auto is_block = [](const Stage& stage) { return stage.control == nullptr; };
      if (body_ > 0 && std::ranges::none_of(body().stages, is_block)) add_block({});
      add_results();
    }
    for (int value = 0; value < std::ssize(uses_); ++value) finish_register(value);
  }

 private:
  struct Level {
    std::vector<int> ops;
    std::vector<int> controls;
  };
  /// Where a value is computed, and how it is used outside that block.
  struct Uses {
    int block = -1;
    int slot = -1;
    int place = -1;
    int last_stage = -1;  // Of its own body.
    bool is_result = false;
    bool on_host = false;
    bool on_device = false;
  };

  const Item& at(int value) const { return draft_.values[value]; }
  Body& body() { return plan_.bodies[body_]; }

  static bool holds_sizes(const Item& op, std::size_t operand) {
    return op.builtin != nullptr && op.builtin->is_size_operand(operand, op.operands.size());
  }

  bool is_in_a_block(const Item& item) const {
    return item.is_inferred && item.control == nullptr && !draft_.is_control_result(item) &&
           item.kind >= Kind::op;
  }

  std::vector<std::vector<Level>> sort_into_levels() {
    std::vector<std::vector<Level>> levels(draft_.bodies.size());
    std::vector<std::size_t> level_of(draft_.values.size());
    std::vector<int> updates;
    for (int value = 0; value < std::ssize(level_of); ++value) {
      const Item& item = at(value);
      if (!item.is_inferred || item.kind < Kind::op) continue;
      std::size_t& level = level_of[value];
      const auto follow = [&](int operand, bool is_awaited) {
        if (at(operand).body == item.body)
          level = std::max(level, level_of[operand] + (is_awaited ? 1 : 0));
      };
      for (std::size_t i = 0; i < item.operands.size(); ++i) {
        const Item& operand = at(item.operands[i]);
        follow(item.operands[i],
               operand.control != nullptr ||
                   (holds_sizes(item, i) && is_in_a_block(operand) && !operand.is_early));
      }
      for (const int read : item.reads) follow(read, false);
      if (item.kind == Kind::update) updates.push_back(value);
      if (item.kind != Kind::op) continue;
      std::vector<Level>& own = levels[item.body];
      own.resize(std::max(own.size(), level + 1));
      (item.control != nullptr ? own[level].controls : own[level].ops).push_back(value);
    }
    if (updates.empty()) return levels;
    if (levels[0].empty() || !levels[0].back().controls.empty()) levels[0].emplace_back();
    std::ranges::copy(updates, std::back_inserter(levels[0].back().ops));
    return levels;
  }

  int place_of(int value) {
    Uses& uses = uses_[value];
    if (uses.place < 0) uses.place = plan_.registers++;
    return uses.place;
  }

  /// The register of a value that the stage being added uses.
  int read_register(int value) {
    if (at(value).body == body_) uses_[value].last_stage = static_cast<int>(body().stages.size());
    return place_of(value);
  }

  /// The slot of a value in the block being added.
  int slot_of(int value) {
    std::vector<Instruction>& instructions = plan_.blocks.back().instructions;
    const auto [slot, is_new] = slots_.emplace(value, instructions.size());
    if (!is_new) return slot->second;
    const Item& item = at(value);
    Instruction outer{.kind = Kind::constant,
                      .origin = item.origin,
                      .type = item.type,
                      .open_dims = item.open_dims};
    if (item.is_inferred && item.kind != Kind::constant) {
      outer.kind = item.kind == Kind::variable ? Kind::variable : Kind::input;
      outer.place = read_register(value);
    }
    instructions.push_back(std::move(outer));
    return slot->second;
  }

  /// As `slot_of`, for a value whose elements `reader` needs.
  int slot_with_elements(int value, bool is_early, bool is_on_device) {
    const int slot = slot_of(value);
    Instruction& instruction = plan_.blocks.back().instructions[slot];
    if (instruction.kind >= Kind::op) return slot;
    instruction.is_computed = true;
    instruction.constant = at(value).constant;
    instruction.is_early |= is_early && instruction.kind != Kind::constant;
    (is_on_device && instruction.kind == Kind::variable ? uses_[value].on_device
                                                        : uses_[value].on_host) = true;
    return slot;
  }

  void add_instruction(int value, Instruction instruction) {
    std::vector<Instruction>& instructions = plan_.blocks.back().instructions;
    uses_[value].block = static_cast<int>(plan_.blocks.size()) - 1;
    slots_[value] = uses_[value].slot = static_cast<int>(instructions.size());
    instructions.push_back(std::move(instruction));
  }

  void add_block(const std::vector<int>& ops) {
    plan_.blocks.emplace_back();
    slots_.clear();
    for (const int op : ops) {
      const Item& item = at(op);
      Instruction instruction = static_cast<const Instruction&>(item);
      for (std::size_t i = 0; i < item.operands.size(); ++i) {
        instruction.operands[i] = holds_sizes(item, i)
                                      ? slot_with_elements(item.operands[i], true, false)
                                      : slot_of(item.operands[i]);
      }
      if (!item.is_computed) instruction.reads.clear();
      for (int& read : instruction.reads)
        read = slot_with_elements(read, item.is_early, item.is_on_device);
      add_instruction(op, std::move(instruction));
      for (int result = op + 1; result <= op + item.results; ++result) {
        instruction = static_cast<const Instruction&>(at(result));
        instruction.operands.clear();
        add_instruction(result, std::move(instruction));
      }
      if (item.kind == Kind::update) add_update(item);
    }
    body().stages.push_back({.block = static_cast<int>(plan_.blocks.size()) - 1});
  }

  /// An update's operands always have the types of its variables, so its kernel serves every run.
  void add_update(const Item& item) {
    const auto& update = static_cast<const Update&>(*item.op);
    try {
      std::vector<TensorType> types;
      for (const Node* target : update.targets()) {
        if (!updated_.insert(target).second)
          fail(Errc::invalid_argument, "one run updates the variable \"{}\" twice", target->label);
        if (types.size() < item.operands.size()) types.push_back(target->type);
      }
      const PlanOptions& options = plan_.options;
      const KernelContext context{.isa = options.isa, .is_on_device = item.is_on_device};
      plan_.updates.push_back(
          {update.prepare_update({Operands(types), item.type, options.threads_per_op, &context}),
           item.origin});
    } catch (...) {
      throw item.origin->blame(std::current_exception());
    }
    const UpdateKernel& kernel = plan_.updates.back().kernel;
    plan_.commit_pieces += kernel.pieces;
    plan_.commit_cost += kernel.cost;
    plan_.commit_lanes = static_cast<int>(
        std::clamp<Index>(kernel.pieces, plan_.commit_lanes, plan_.options.threads_per_op));
  }

  void add_control(int op) {
    const Item& item = at(op);
    Stage stage{.control = item.control, .origin = item.origin, .first_body = item.first_body};
    for (const int operand : item.operands) stage.operands.push_back(read_register(operand));
    for (const int read : item.reads) uses_[read].on_host = true;
    for (int result = op + 1; result <= op + item.results; ++result)
      stage.results.push_back(at(result).is_computed ? read_register(result) : -1);
    body().stages.push_back(std::move(stage));
  }

  void add_results() {
    for (const int result : draft_.bodies[body_].results) {
      const bool is_given = at(result).is_computed && at(result).kind != Kind::update;
      body().results.push_back(is_given ? place_of(result) : -1);
      if (!is_given) continue;
      uses_[result].on_host = true;
      uses_[result].is_result |= at(result).body == body_ || body_ == 0;
    }
  }

  /// Says what writes the value's register, if it has one, and when it is released.
  void finish_register(int value) {
    const Item& item = at(value);
    const Uses& uses = uses_[value];
    if (uses.place < 0) return;
    if (item.body < 0 || (!item.is_inferred && item.kind != Kind::input)) {
      plan_.fixed.push_back({uses.place, item.type, uses.on_host ? item.constant : Tensor()});
      if (item.kind == Kind::variable && item.is_computed) add_variable(item, uses);
      return;
    }
    if (uses.block >= 0) {
      Instruction& instruction = plan_.blocks[uses.block].instructions[uses.slot];
      instruction.place = uses.place;
      instruction.is_exported = uses.on_host;
    }
    Body& own = plan_.bodies[item.body];
    own.locals.push_back(uses.place);
    if (uses.last_stage >= 0 && !uses.is_result)
      own.stages[uses.last_stage].released.push_back(uses.place);
  }

  void add_variable(const Item& item, const Uses& uses) {
    const auto [number, is_new] = variables_.emplace(item.origin, plan_.variables.size());
    if (is_new) plan_.variables.push_back({item.origin});
    Plan::VariableRead& read = plan_.variables[number->second];
    read.places.push_back(uses.place);
    read.on_host |= uses.on_host;
    read.on_device |= uses.on_device;
    read.is_fetched |= uses.is_result;
  }

  Draft& draft_;
  Plan& plan_;
  std::vector<Uses> uses_;  // By value.
  int body_ = 0;
  std::unordered_map<int, int> slots_;  // Of the block being added, by value.
  std::unordered_set<const Node*> updated_;
  std::map<const Node*, std::size_t> variables_;
};

}  // namespace

Plan cut_into_stages(Draft draft) {
  StageCutter(draft).run();
  return std::move(draft.plan);
}

}  // namespace troupe::detail
