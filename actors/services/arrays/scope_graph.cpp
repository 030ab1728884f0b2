#include "actors/services/arrays/scope_graph.hpp"

#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

constexpr int max_depth = 256;

}  // namespace

ArrayNode::ArrayNode(Node base, std::shared_ptr<ScopeGraph> its_scope,
                     std::shared_ptr<Contents> initial, std::weak_ptr<TapeData> its_tape)
    : Node(std::move(base)),
      scope(std::move(its_scope)),
      tape(std::move(its_tape)),
      contents_(std::move(initial)) {
  const std::lock_guard lock(scope->mutex_);
  scope->arrays_.push_back(*this);
}

ArrayNode::~ArrayNode() {
  if (scope->engine()->process().is_inherited()) {
    decltype(scope->arrays_)::node_algorithms::init(this_ptr());
    abandon(std::move(scope));
    return;
  }
  const std::lock_guard lock(scope->mutex_);
  if (is_linked()) scope->arrays_.erase(scope->arrays_.iterator_to(*this));
}

const ArrayNode& ArrayNode::of(const Value& value) {
  const Node& node = node_of(value);
  if (!node.graph->is_imperative()) {
    fail(Errc::invalid_argument, "\"{}\" is a value of a graph, not an array. A session runs it",
         node.name());
  }
  return static_cast<const ArrayNode&>(node);
}

std::shared_ptr<Contents> ArrayNode::find_contents() const {
  const std::lock_guard lock(scope->mutex_);
  return contents_;
}

std::shared_ptr<Contents> ArrayNode::contents() const {
  if (std::shared_ptr<Contents> found = find_contents()) return found;
  fail(Errc::released, "the {} from {} was released by the memory scope \"{}\"", type,
       as_origin().text(), scope->ledger()->path());
}

const ArrayNode& TapeData::add_leaf(const ArrayNode& array) {
  const std::shared_ptr<const ArrayNode> leaf = array.scope->make_node(
      {.kind = Node::Kind::constant, .type = array.type, .where = array.where}, array.contents(),
      weak_from_this());
  keep(leaf);
  return *leaf;
}

void TapeData::keep(std::shared_ptr<const ArrayNode> node) {
  const std::lock_guard lock(mutex_);
  nodes_.push_back(std::move(node));
}

ScopeGraph::ScopeGraph(std::shared_ptr<ArrayEngine> engine, std::shared_ptr<ScopeGraph> parent,
                       std::shared_ptr<Ledger> ledger)
    : GraphData({}),
      engine_(std::move(engine)),
      parent_(std::move(parent)),
      ledger_(std::move(ledger)),
      depth_(parent_ ? parent_->depth_ + 1 : 0),
      no_prefix_(intern("")) {
  if (depth_ > max_depth)
    fail(Errc::invalid_argument, "memory scopes nest at most {} deep", max_depth);
}

std::shared_ptr<ScopeGraph> ScopeGraph::make_root(const std::shared_ptr<ArrayEngine>& engine) {
  auto root = std::make_shared<ScopeGraph>(
      engine, nullptr, engine->device() ? engine->device()->ledger() : engine->host()->memory);
  engine->set_root(root);
  return root;
}

std::shared_ptr<ScopeGraph> ScopeGraph::nest(const MemoryScopeOptions& options) {
  engine_->process().require_own();
  auto ledger = std::make_shared<Ledger>(ledger_, qualified(ledger_->path() + '/', options.name),
                                         options.max_bytes);
  auto child = std::make_shared<ScopeGraph>(
      engine_, std::static_pointer_cast<ScopeGraph>(shared_from_this()), std::move(ledger));
  const std::lock_guard lock(mutex_);
  if (children_.size() == children_.capacity()) {
    std::erase_if(children_, [](const auto& earlier) { return earlier.expired(); });
    children_.reserve(2 * children_.size());  // This keeps the total cost of the sweeps linear.
  }
  children_.push_back(child);
  return child;
}

Graph ScopeGraph::as_graph() { return scope_of({.prefix = no_prefix_, .graph = this}); }

std::shared_ptr<ArrayNode> ScopeGraph::make_node(Node node, std::shared_ptr<Contents> contents,
                                                 std::weak_ptr<TapeData> tape) {
  // Arrays have no name scope. Gradients add a prefix to it, and each training step computes from
  // the last step's results, so the names would grow without end.
  node.prefix = no_prefix_;
  node.label.clear();
  node.graph = this;
  node.id = engine_->next_id();
  return std::make_shared<ArrayNode>(std::move(node),
                                     std::static_pointer_cast<ScopeGraph>(shared_from_this()),
                                     std::move(contents), std::move(tape));
}

Value ScopeGraph::add(Node node) {
  engine_->process().require_own();
  if (node.kind == Node::Kind::op) return add_op(std::move(node));
  if (node.kind != Node::Kind::constant)
    fail(Errc::invalid_argument,
         "a memory scope holds only arrays: inputs and variables need a graph");
  engine_->require_running();
  if (engine_->device()) return add_upload(std::move(node));
  auto contents = std::make_shared<Contents>(
      Contents{true, charge_or_copy(std::move(node.constant), ledger_.get(), node.as_origin())});
  return handle_of(*make_node(std::move(node), std::move(contents), {}));
}

Value ScopeGraph::add_upload(Node node) {
  Kernel kernel =
      upload_kernel({engine_->device(), ledger_, node.as_origin()}, std::move(node.constant));
  const auto contents = std::make_shared<Contents>();
  const std::shared_ptr<ArrayNode> result = make_node(std::move(node), contents, {});
  auto op = std::make_unique<ArrayOp>(result, std::move(kernel), ledger_);
  op->result = contents;
  engine_->submit(std::move(op));
  return handle_of(*result);
}

Value ScopeGraph::add_op(Node node) {
  const Node call = {.prefix = no_prefix_, .where = node.where, .op = node.op};
  try {
    std::vector<TensorType> types;
    std::vector<std::shared_ptr<Contents>> operands;
    std::shared_ptr<TapeData> tape;
    for (const Node* input : node.inputs) {
      const auto& array = static_cast<const ArrayNode&>(*input);
      types.push_back(array.type);
      operands.push_back(array.contents());
      const std::shared_ptr<TapeData> its_tape = array.tape.lock();
      if (tape && its_tape && its_tape != tape)
        fail(Errc::invalid_argument, "its operands are of different tapes");
      if (its_tape) tape = its_tape;
    }
    const bool leaves_scope = !is_within(*static_cast<const ArrayNode&>(*node.inputs[0]).scope);
    if (!tape) node.inputs.clear();
    for (const Node*& input : node.inputs) {
      const auto& array = static_cast<const ArrayNode&>(*input);
      if (array.tape.lock() != tape) input = &tape->add_leaf(array);
    }

    const auto contents = std::make_shared<Contents>();
    const std::shared_ptr<ArrayNode> result = make_node(std::move(node), contents, tape);
    auto op = std::make_unique<ArrayOp>(result, std::move(types), std::move(operands), ledger_,
                                        leaves_scope, engine_->host()->isa,
                                        engine_->scheduler().concurrency(), engine_->device());
    op->result = contents;
    engine_->submit(std::move(op));
    if (tape) tape->keep(result);
    return handle_of(*result);
  } catch (...) {
    throw call.blame(std::current_exception());
  }
}

bool ScopeGraph::is_within(const ScopeGraph& outer) const {
  return this == &outer || (parent_ && parent_->is_within(outer));
}

emergency::Vector<std::shared_ptr<ScopeGraph>> ScopeGraph::children() const {
  emergency::Vector<std::shared_ptr<ScopeGraph>> alive;
  const std::lock_guard lock(mutex_);
  for (const auto& child : children_) {
    if (auto held = child.lock()) alive.push_back(std::move(held));
  }
  return alive;
}

void ScopeGraph::release_all_except(std::vector<const Node*> kept) {
  std::ranges::sort(kept);
  for (const auto& child : children()) child->release_all_except(kept);
  // Declared first, so that it is freed outside the lock.
  emergency::Vector<std::shared_ptr<Contents>> released;
  const std::lock_guard lock(mutex_);
  arrays_.remove_and_dispose_if(
      [&](const ArrayNode& array) {
        return !std::ranges::binary_search(kept, static_cast<const Node*>(&array));
      },
      [&](ArrayNode* array) { released.push_back(std::move(array->contents_)); });
}

std::int64_t ScopeGraph::array_bytes() const {
  std::int64_t bytes = ledger_->own_bytes();
  for (const auto& child : children()) bytes += child->array_bytes();
  return bytes;
}

}  // namespace troupe::detail
