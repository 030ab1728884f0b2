#include "engine/decoding/step_analysis.hpp"

#include <unordered_set>

#include "engine/batching/row_analysis.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/tuple_op.hpp"
#include "engine/ops/view.hpp"

namespace troupe::detail {
namespace {

/// The nodes that the logits need, apart from those that only the masks need.
std::vector<const Node*> nodes_but_masks(const StepGraph& step) {
  std::unordered_set<const Node*> masks;
  for (const Value& mask : step.masks) masks.insert(&node_of(mask));
  return ancestry(std::array{&node_of(step.logits)},
                  [&](const Node* node) { return masks.contains(node); });
}

void require_padding_is_unseen(const StepGraph& step, std::span<const Node* const> nodes) {
  const Dim width = symbolic_of(step.width).shape[0];
  const auto is_free = [&](const Dim& element) {
    return !element.is_unknown() && std::ranges::count(element.input_symbols(), width) == 0;
  };
  // For each node that depends on the padding, the first such node that is not a size.
  std::unordered_map<const Node*, const Node*> causes{{&node_of(step.width), nullptr}};
  for (const Node* node : nodes) {
    const bool is_attention = node->op && is_cached_attention(*node->op);
    const std::span inputs = std::span(node->inputs).first(is_attention ? 2 : node->inputs.size());
    const auto affected =
        std::ranges::find_if(inputs, [&](const Node* input) { return causes.contains(input); });
    if (affected == inputs.end()) continue;
    const std::optional<std::vector<Dim>> elements = symbolic_of(*node).elements;
    if (elements && std::ranges::all_of(*elements, is_free)) continue;
    const Node* cause = causes.at(*affected);
    const bool is_models = !node->graph->source_of(*node).empty();
    causes[node] = cause == nullptr && !elements && is_models ? node : cause;
  }
  if (const auto found = causes.find(&node_of(step.logits)); found != causes.end()) {
    throw(found->second != nullptr ? found->second : found->first)
        ->blame(std::make_exception_ptr(
            Error(Errc::unsupported, "it depends on the length of the longest sequence")));
  }
}

std::vector<RowFacts> follow_rows(RowAnalysis& analysis, const StepGraph& step,
                                  std::span<const Node* const> nodes) {
  RowAnalysis::Known known;
  const auto add = [&](const Value& value, bool has_rows) {
    RowFacts facts{symbolic_of(value.type())};
    for (Dim& length : facts.symbolic.shape) {
      if (length.is_unknown()) length = analysis.input_length(0);
    }
    if (has_rows) {
      facts.symbolic.shape[0] = analysis.rows();
      facts.kind = RowFacts::Kind::rows;
    }
    known[&node_of(value)] = {std::move(facts)};
  };
  for (const Value& input : {step.tokens, step.positions, step.caches}) add(input, true);
  for (const Value& mask : step.masks) add(mask, true);
  add(step.width, false);
  return analysis.follow(nodes, std::move(known), nodes);
}

/// The number that `node` is, if it is a single one.
std::optional<Index> single_number(const Node& node) {
  const std::optional<std::vector<Dim>> elements = symbolic_of(node).elements;
  if (!elements || elements->size() != 1 || !elements->front().is_number()) return {};
  return elements->front().number();
}

}  // namespace

Value logits_of_rows(const StepGraph& step, const Value& wanted) {
  const std::vector<const Node*> nodes = nodes_but_masks(step);
  require_padding_is_unseen(step, nodes);
  RowAnalysis analysis;
  std::unordered_map<const Node*, RowFacts> facts;
  for (auto node = nodes.begin(); RowFacts & found : follow_rows(analysis, step, nodes))
    facts.emplace(*node++, std::move(found));

  const auto is_shared = [&](const Node* node) {
    return facts.at(node).kind == RowFacts::Kind::shared && facts.at(node).fault.empty();
  };
  const auto is_gathered = [&, last = node_of(step.last_attention).id](const Node* node) {
    const RowFacts& own = facts.at(node);
    return node->id <= last && own.kind == RowFacts::Kind::rows && own.rows.outer == 1 &&
           own.rows.inner == 1 && node->type.shape.rank() == own.symbolic.rank() &&
           dynamic_cast<const TupleOp*>(node->op.get()) == nullptr;
  };
  const auto is_cut = [&](const Node* node) { return is_shared(node) || is_gathered(node); };
  std::unordered_map<const Node*, Value> copies;
  for (const Node* node : ancestry(std::array{&node_of(step.logits)}, is_cut)) {
    Value& copy = copies[node] = handle_of(*node);
    if (is_gathered(node)) {
      copy = gather(copy, wanted, facts.at(node).rows.axis);
    } else if (!is_shared(node)) {
      std::vector<Arg> operands;
      operands.reserve(node->inputs.size());
      for (const Node* input : node->inputs) operands.emplace_back(copies.at(input), node->where);
      copy = copy_node(*node, operands);
    }
  }
  return copies.at(&node_of(step.logits));
}

Index position_limit(const StepGraph& step) {
  // The nodes whose elements are the positions plus some number.
  std::unordered_map<const Node*, Index> offsets{{&node_of(step.positions), 0}};
  Index limit = 0;
  for (const Node* node : nodes_but_masks(step)) {
    const auto* op = dynamic_cast<const Builtin*>(node->op.get());
    if (op == nullptr) continue;
    if (op->name() == "gather" && offsets.contains(node->inputs[1])) {
      const auto axis = static_cast<int>(op->attributes().integer("axis"));
      const Index rows = node->inputs[0]->type.shape[axis];
      const Index room = std::max<Index>(1, rows - offsets.at(node->inputs[1]));
      if (rows != any_dim) limit = limit == 0 ? room : std::min(limit, room);
    }
    const auto from = offsets.find(node->inputs[0]);
    if (from == offsets.end()) continue;
    const Index offset = from->second;
    const bool adds = is_binary(*op, kernels::Binary::add);
    if (adds || is_binary(*op, kernels::Binary::sub)) {
      constexpr Index largest = 1 << 20;  // It keeps the sums from overflowing.
      const std::optional<Index> number = single_number(*node->inputs[1]);
      if (number && *number > -largest && *number < largest)
        offsets[node] = adds ? offset + *number : offset - *number;
    } else if (is_reshape(*op) || op->name() == "cast" || op->name() == "slice") {
      offsets[node] = offset;
    }
  }
  return limit;
}

}  // namespace troupe::detail
