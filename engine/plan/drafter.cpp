#include "engine/plan/drafter.hpp"

#include "engine/ops/half.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

/// Gives `found` each length that the graph promised. Only feeding a value in the middle of a
/// graph, or a user's op, can make the two disagree.
void keep_promise(const TensorType& promised, Symbolic& found) {
  const TensorType type = found.type();
  if (type.dtype != promised.dtype || !type.shape.is_compatible(promised.shape))
    fail(Errc::shape_mismatch, "its result is {} in the graph, but {} in this run", promised, type);
  for (int axis = 0; axis < found.rank(); ++axis) {
    if (promised.shape[axis] != any_dim) found.shape[axis] = promised.shape[axis];
  }
}

}  // namespace

Drafter::Drafter(Draft& draft, const PlanRequest& request) : draft_(draft), simplifier_(draft) {
  Plan& plan = draft.plan;
  plan.symbols = std::make_unique<Symbols>();
  plan.feeds.assign(request.feeds.begin(), request.feeds.end());
  plan.fetches.assign(request.fetches.begin(), request.fetches.end());
  for (const auto nodes : {request.feeds, request.fetches}) {
    if (!nodes.empty()) plan.graphs.push_back(nodes[0]->graph->shared_from_this());
  }
  draft.bodies.emplace_back();
  Walk walk{plan.fetches};
  for (Index number = 0; const Node* feed : request.feeds) {
    if (feed->kind == Node::Kind::update || walk.values.contains(feed)) {
      const bool is_update = feed->kind == Node::Kind::update;
      throw feed->blame(std::make_exception_ptr(Error(
          Errc::invalid_argument, is_update ? "an update cannot be fed" : "it is fed twice")));
    }
    Symbolic type = symbolic_of(feed->type);
    for (int axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis].is_unknown())
        type.shape[axis] = plan.symbols->input({}, (number * Shape::max_rank) + axis);
    }
    walk.values[feed] = {add_parameter(*feed, std::move(type), 0)};
    ++number;
  }
  for (const Node* feed : request.feeds) feed_before_rounding(walk, *feed);
  begin(std::move(walk));
}

void Drafter::feed_before_rounding(Walk& walk, const Node& feed) {
  const Node* wide = before_rounding(feed);
  if (wide == nullptr || walk.values.contains(wide)) return;
  const Graph graph;
  draft_.plan.graphs.push_back(graph.impl());
  const Value input = graph.input("fed", feed.type.dtype, feed.type.shape);
  const Value widened_input = cast(input, f32);
  const Node& widening = node_of(widened_input);
  walk.values[&node_of(input)] = walk.values.at(&feed);
  visit_op(walk, widening, feed);
  walk.values[wide] = walk.values.at(&widening);
}

int Drafter::add_parameter(const Node& node, Symbolic type, int body) {
  for (Dim& dim : type.shape) dim = dim.is_unknown() ? draft_.plan.symbols->fresh() : dim;
  return draft_.bodies[body].parameters.emplace_back(
      simplifier_.add({{.kind = Node::Kind::input, .origin = &node}, std::move(type), body}));
}

void Drafter::begin(Walk walk) {
  std::vector<const Node*> roots = walk.results;
  std::erase(roots, nullptr);
  walk.nodes = ancestry(roots, [&](const Node* node) { return walk.values.contains(node); });
  walks_.push_back(std::move(walk));
}

void Drafter::end() {
  const Walk walk = std::move(walks_.back());
  walks_.pop_back();
  std::vector<int> results;
  results.reserve(walk.results.size());
  // An expansion may leave out a result that only another expanded op would have read.
  for (const Node* result : walk.results) {
    results.push_back(result != nullptr
                          ? walk.values.at(result)[0]
                          : simplifier_.add_constant(*walk.origin, allocate_tensor({u8, {0}})));
  }
  (walk.replaces != nullptr ? walks_.back().values[walk.replaces]
                            : draft_.bodies[walk.body].results) = std::move(results);
}

void Drafter::step() {
  Walk& walk = walks_.back();
  if (walk.next == walk.nodes.size()) return end();
  const Node& node = *walk.nodes[walk.next++];
  if (walk.values.contains(&node)) return;
  const Node& origin = walk.origin != nullptr ? *walk.origin : node;
  try {
    visit(walk, node, origin);
  } catch (...) {
    throw origin.blame(std::current_exception());
  }
}

void Drafter::visit(Walk& walk, const Node& node, const Node& origin) {
  int value = 0;
  switch (node.kind) {
    case Node::Kind::input:
      fail(Errc::invalid_argument, "{}",
           node.label.empty() ? "it is part of a step of a loop, and is used outside that step"
                              : "it is needed, but was not fed");
    case Node::Kind::constant: value = simplifier_.add_constant(node); break;
    case Node::Kind::variable: value = simplifier_.add_variable(node, node.type); break;
    case Node::Kind::result: value = walk.values.at(node.inputs[0])[node.result]; break;
    default: return visit_op(walk, node, origin);
  }
  walk.values[&node] = {value};
}

void Drafter::visit_op(Walk& walk, const Node& node, const Node& origin) {
  Draft::Item item{{.kind = node.kind,
                    .origin = &origin,
                    .op = node.op.get(),
                    .builtin = dynamic_cast<const Builtin*>(node.op.get())}};
  item.body = walk.body;
  std::vector<Symbolic> operands;
  operands.reserve(node.inputs.size());
  for (const Node* input : node.inputs)
    operands.push_back(
        draft_.values[item.operands.emplace_back(walk.values.at(input)[0])].symbolic);
  if (draft_.plan.options.device_ledger != nullptr && item.builtin != nullptr &&
      item.builtin->device_support() == Builtin::DeviceSupport::expansion)
    return begin_expansion(walk, node, origin, item.operands);

  std::vector<Symbolic> results = infer_symbolic(*node.op, operands, *draft_.plan.symbols);
  for (std::size_t i = 0; i < results.size(); ++i)
    keep_promise(node.symbolic[i].type(), results[i]);
  if (dynamic_cast<const TupleOp*>(item.op) == nullptr) {
    item.symbolic = std::move(results[0]);
    walk.values[&node] = {simplifier_.add_op(std::move(item))};
    return;
  }
  item.control = dynamic_cast<const ControlOp*>(item.op);
  const int op = simplifier_.add_tuple_op(std::move(item), std::move(results));
  std::vector<int>& values = walk.values[&node];
  for (int i = 1; i <= draft_.values[op].results; ++i) values.push_back(op + i);
  if (draft_.values[op].control != nullptr) begin_subgraphs(op, walk.origin);
}

void Drafter::begin_subgraphs(int op, const Node* origin) {
  const ControlOp& control = *draft_.values[op].control;
  const std::vector<int> operands = draft_.values[op].operands;
  const auto* loop = dynamic_cast<const Loop*>(&control);
  draft_.values[op].first_body = static_cast<int>(draft_.bodies.size());
  for (std::size_t number = 0; const Subgraph& subgraph : control.subgraphs()) {
    Walk walk{subgraph.results, static_cast<int>(draft_.bodies.size()), origin};
    draft_.bodies.emplace_back();
    for (std::size_t i = control.first_capture(number++); const Node* capture : subgraph.captures)
      walk.values[capture] = {operands[i++]};
    for (std::size_t i = 0; i < subgraph.parameters.size(); ++i) {
      const Node& parameter = *subgraph.parameters[i];
      Symbolic type = symbolic_of(parameter.type);
      if (loop != nullptr && loop->layout().is_scan()) {
        // A row lacks the first axis of its sequence.
        const std::vector<Dim>& given = draft_.values[operands[i]].symbolic.shape;
        type.shape.assign(given.end() - type.rank(), given.end());
      }
      walk.values[&parameter] = {add_parameter(parameter, std::move(type), walk.body)};
    }
    begin(std::move(walk));
  }
}

void Drafter::begin_expansion(const Walk& walk, const Node& node, const Node& origin,
                              const std::vector<int>& operands) {
  const Graph graph;
  draft_.plan.graphs.push_back(graph.impl());
  Walk inner{{}, walk.body, &origin, &node};
  std::vector<Value> inputs;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const TensorType& type = node.inputs[i]->type;
    inputs.push_back(graph.input(std::to_string(i), type.dtype, type.shape));
    inner.values[&node_of(inputs.back())] = {operands[i]};
  }
  for (const Value& result : static_cast<const Builtin&>(*node.op).expand(inputs))
    inner.results.push_back(result ? &node_of(result) : nullptr);
  begin(std::move(inner));
}

}  // namespace troupe::detail
