#include <algorithm>
#include <map>
#include <unordered_map>

#include "engine/graph/routine.hpp"
#include "engine/plan/program.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

// How much larger than its operands a folded constant may be. Without a limit, folding a broadcast
// would leave the plan holding a huge tensor.
constexpr Index most_folded_growth_bytes = 64 * Index{1024};
constexpr Index merged_constant_bytes = 64;

/// Appends the bytes of `parts` to a key that identifies a computation. Equal keys mean equal
/// results.
template <class... Parts>
void add_to_key(std::string& key, const Parts&... parts) {
  const auto add = [&]<class Part>(const Part& part) {
    if constexpr (std::ranges::range<Part>) {
      add_to_key(key, part.size());
      key.append(reinterpret_cast<const char*>(part.data()), std::span(part).size_bytes());
    } else {
      key.append(reinterpret_cast<const char*>(&part), sizeof part);
    }
  };
  (add(parts), ...);
}

/// A small constant is identified by its elements, and a large one by its address.
void add_constant_to_key(std::string& key, const Tensor& value) {
  add_to_key(key, value.dtype(), value.shape().dims());
  if (value.type().bytes() <= merged_constant_bytes) {
    add_to_key(key, value.bytes());
  } else {
    add_to_key(key, reinterpret_cast<std::uintptr_t>(value.bytes().data()));
  }
}

void mark_live(Program& program) {
  std::vector<Definition>& definitions = program.definitions;
  for (const Use& fetch : program.fetches) definitions[fetch.slot].live = true;
  for (const Definition& definition : std::views::reverse(definitions)) {
    if (!definition.live) continue;
    for (const Use& use : definition.reads) definitions[use.slot].live = true;
  }
}

class Specializer {
 public:
  explicit Specializer(const PlanOptions& options) : options_(options) {}

  Program run(const PlanRequest& request) {
    for (std::size_t i = 0; i < request.feeds.size(); ++i)
      feed(*request.feeds[i], request.feed_values[i]);
    for (const auto nodes : {request.feeds, request.fetches}) {
      if (!nodes.empty()) program_.graphs.push_back(nodes[0]->graph->shared_from_this());
    }
    visit_all(request.fetches);
    for (const Node* fetch : request.fetches) program_.fetches.push_back(uses_.at(fetch));
    mark_live(program_);
    for (const auto& [slot, folding] : deferred_) {
      try {
        if (program_.definitions[slot].live) value_of(slot);
      } catch (...) {
        throw program_.definitions[slot].origin->blame(std::current_exception());
      }
    }
    return std::move(program_);
  }

 private:
  /// The results of one call of a routine. The ops behind a result are visited only when that
  /// result is needed.
  using Expansion = std::vector<Value>;

  /// A chain of ops to fold. The first op takes the constant `operands`, and each later op takes
  /// the result of the one before.
  struct Folding {
    std::string key;
    std::vector<Tensor> operands;
    std::vector<Definition> ops;
  };

  /// Visits `roots` and their ancestors. Nodes that were visited before are skipped, so the total
  /// time of many calls is linear in the size of the graph.
  void visit_all(std::span<const Node* const> roots) {
    for (const Node* node : ancestry(roots, [&](const Node* at) { return uses_.contains(at); })) {
      try {
        if (!uses_.contains(node)) uses_.emplace(node, visit(*node));
      } catch (...) {
        throw node->blame(std::current_exception());
      }
    }
  }

  void feed(const Node& node, const Tensor& value) {
    try {
      const TensorType& type = value.type();
      if (node.kind == Node::Kind::update) fail(Errc::invalid_argument, "an update cannot be fed");
      if (type.dtype != node.type.dtype || !type.shape.is_compatible(node.type.shape)) {
        fail(mismatch_of(type.dtype, node.type.dtype), "it is {}, but was fed {}", node.type, type);
      }
      const Use use = define({.kind = Node::Kind::input, .origin = &node, .type = type});
      if (!uses_.emplace(&node, use).second) fail(Errc::invalid_argument, "it is fed twice");
    } catch (...) {
      throw node.blame(std::current_exception());
    }
  }

  Use visit(const Node& node) {
    switch (node.kind) {
      case Node::Kind::input: fail(Errc::invalid_argument, "it is needed, but was not fed");
      case Node::Kind::constant: return constant(node, node.constant);
      case Node::Kind::variable:
        return define({.kind = node.kind, .origin = &node, .type = node.type});
      default: return visit_op(node);
    }
  }

  static void require_promised(const Node& node, const TensorType& type) {
    if (!type.shape.is_known() || type.dtype != node.type.dtype ||
        !type.shape.is_compatible(node.type.shape)) {
      fail(Errc::shape_mismatch, "its result is {} in the graph, but {} in this run", node.type,
           type);
    }
  }

  Use visit_routine(const Node& node, const RoutineResult& op) {
    std::string key;
    add_to_key(key, reinterpret_cast<std::uintptr_t>(&op.routine()));
    for (const Node* input : node.inputs)
      add_to_key(key, uses_.at(input).slot, uses_.at(input).type.shape.dims());
    Expansion& results = expansions_[key];
    if (results.empty()) {
      const Graph graph;
      program_.graphs.push_back(graph.impl());
      std::vector<Value> operands;
      for (const Node* input : node.inputs) {
        const Use use = uses_.at(input);
        operands.push_back(
            graph.input(std::to_string(operands.size()), use.type.dtype, use.type.shape));
        uses_.emplace(&node_of(operands.back()), use);
      }
      results = op.routine().build(graph, operands);
    }
    const Node* result = &node_of(results.at(op.index()));
    visit_all({&result, 1});
    require_promised(node, result->type);
    return uses_.at(result);
  }

  Use visit_op(const Node& node) {
    if (const auto* result = dynamic_cast<const RoutineResult*>(node.op.get()))
      return visit_routine(node, *result);
    Definition definition{.kind = node.kind, .origin = &node};
    const std::size_t read = data_operands(*node.op, node.inputs.size());
    for (const Node* input : node.inputs) {
      const Use& use = uses_.at(input);
      definition.operand_types.push_back(use.type);
      if (definition.reads.size() < read) definition.reads.push_back(use);
    }
    const Operands operands(definition.operand_types);
    const TensorType type = definition.type = node.op->infer(operands);
    require_promised(node, type);

    const auto* builtin = dynamic_cast<const Builtin*>(node.op.get());
    const bool has_device = options_.device_ledger != nullptr;
    definition.is_on_device = has_device && node.kind == Node::Kind::update;
    if (builtin == nullptr) return define(std::move(definition));
    if (builtin->is_view(operands, type)) return {definition.reads[0].slot, type};
    if (type.shape.size() == 0) return constant(node, allocate_tensor(type));
    if (has_device && !(options_.optimize && is_foldable(definition))) try_on_device(definition);
    if (!options_.optimize) return define(std::move(definition));
    if (!is_foldable(definition)) pack_second_operand(*builtin, definition);
    return simplify(std::move(definition));
  }

  void try_on_device(Definition& definition) const {
    if (definition.lower(options_).launches.empty()) return;
    definition.is_on_device = true;
    const std::vector<const Node*>& inputs = definition.origin->inputs;
    const Range read = definition.builtin()->device_operands(inputs.size());
    definition.reads.clear();
    for (Index i = read.begin; i < read.end; ++i) definition.reads.push_back(uses_.at(inputs[i]));
  }

  void pack_second_operand(const Builtin& builtin, Definition& definition) {
    if (definition.reads.size() < 2) return;
    const Use plain = definition.reads[1];
    Definition packed{.origin = definition.origin};
    if (!definition.is_on_device) {
      packed.packer =
          builtin.packer(Operands(definition.operand_types), options_.isa, is_constant(plain));
    } else if (is_constant(plain)) {
      packed.packer = builtin.device_packer();
    }
    if (!packed.packer) return;
    packed.operand_types = {plain.type};
    packed.reads = {plain};
    packed.type = packed.packer->infer(Operands(packed.operand_types));
    definition.reads[1] = simplify(std::move(packed));
    definition.is_packed = true;
  }

  /// Folds a built-in op whose operands are all constants, or else merges the op with an equal
  /// earlier one.
  Use simplify(Definition definition) {
    const Builtin& builtin = *definition.builtin();
    std::string key;
    add_to_key(key, builtin.name(), builtin.attributes(), definition.operand_types.size());
    for (const TensorType& operand : definition.operand_types)
      add_to_key(key, operand.dtype, operand.shape.dims());
    if (!is_foldable(definition)) {
      for (const Use& use : definition.reads) add_to_key(key, use.slot);
      return define_once(std::move(key), std::move(definition));
    }

    const auto source =
        definition.packer ? deferred_.find(definition.reads[0].slot) : deferred_.end();
    if (source != deferred_.end()) {
      Folding folding = source->second;
      folding.key += key;
      folding.ops.push_back(definition);
      return constant(*definition.origin, fold_once(folding));
    }
    Folding folding{std::move(key), {}, {definition}};
    for (const Use& use : definition.reads)
      add_constant_to_key(folding.key, folding.operands.emplace_back(value_of(use.slot)));
    if (definition.packer || definition.type.bytes() <= most_folded_growth_bytes)
      return constant(*definition.origin, fold_once(folding));
    const Use use = define_once(
        folding.key,
        {.kind = Node::Kind::constant, .origin = definition.origin, .type = definition.type});
    deferred_.emplace(use.slot, std::move(folding));
    return use;
  }

  bool is_constant(const Use& use) const {
    return program_.definitions[use.slot].kind == Node::Kind::constant;
  }

  bool is_foldable(const Definition& definition) const {
    if (definition.is_on_device) return false;
    Index limit = most_folded_growth_bytes;
    for (const Use& use : definition.reads) {
      if (!is_constant(use)) return false;
      limit += use.type.bytes();
    }
    return definition.packer || definition.type.bytes() <= limit;
  }

  const Tensor& value_of(int slot) {
    Tensor& value = program_.definitions[slot].constant;
    if (!value) value = fold_once(deferred_.at(slot));
    return value;
  }

  Tensor fold_once(const Folding& folding) const {
    const auto fold_all = [&] {
      std::vector<Tensor> operands = folding.operands;
      for (const Definition& op : folding.ops) operands = {fold(op, operands)};
      return operands[0];
    };
    if (options_.folds == nullptr || folding.ops.back().type.bytes() <= merged_constant_bytes)
      return fold_all();
    return options_.folds->find_or_fold(folding.key, folding.operands, fold_all);
  }

  Tensor fold(const Definition& definition, const std::vector<Tensor>& operands) const {
    const Step step =
        prepare_step(definition, 0, {.isa = options_.isa, .optimize = definition.is_packed});
    return compute_whole(
        step.kernel, operands,
        allocate_tensor(definition.type, options_.ledger, definition.origin->as_origin()));
  }

  Use constant(const Node& node, const Tensor& value) {
    Definition definition{
        .kind = Node::Kind::constant, .origin = &node, .type = value.type(), .constant = value};
    if (!options_.optimize) return define(std::move(definition));
    std::string key;
    add_to_key(key, std::string_view("constant"));
    add_constant_to_key(key, value);
    return define_once(std::move(key), std::move(definition));
  }

  Use define(Definition definition) {
    program_.definitions.push_back(std::move(definition));
    return {static_cast<int>(program_.definitions.size()) - 1, program_.definitions.back().type};
  }

  Use define_once(std::string key, Definition definition) {
    const auto [known, added] = slots_by_key_.emplace(std::move(key), program_.definitions.size());
    return added ? define(std::move(definition)) : Use{known->second, definition.type};
  }

  PlanOptions options_;
  Program program_;
  std::unordered_map<const Node*, Use> uses_;
  std::unordered_map<std::string, int> slots_by_key_;
  std::unordered_map<std::string, Expansion> expansions_;
  /// Large constants whose folding is put off until something reads them unpacked. For weights that
  /// are transposed and then packed, only the packed form is then kept, and all plans share it.
  std::map<int, Folding> deferred_;
};

}  // namespace

Program specialize(const PlanRequest& request, const PlanOptions& options) {
  return Specializer(options).run(request);
}

}  // namespace troupe::detail
