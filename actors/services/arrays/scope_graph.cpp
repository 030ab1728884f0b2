#include "actors/services/arrays/scope_graph.hpp"

#include <cstring>

#include "engine/ops/strided.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

constexpr int max_depth = 256;

/// Gives a tensor of one element, such as the 2 in `x * 2`. On a GPU it is a fill kernel, which
/// unlike a transfer needs no wait for the device.
class FillOne final : public Builtin {
 public:
  explicit FillOne(const Tensor& value)
      : Builtin("constant"), type_(value.type()), bits_(element_bits(value)) {}

  TensorType infer(const Operands& /*in*/) const override { return type_; }
  Kernel prepare(const KernelSetup& /*setup*/) const override {
    return {.compute = [this](const KernelCall& call) {
      std::memcpy(call.output_data(), &bits_, type_.bytes());
    }};
  }
  void lower(const KernelSetup& /*setup*/, Lowering& lowering) const override {
    lowering.add_elementwise(device::Fill{bits_}, 0);
  }

 private:
  TensorType type_;
  std::int64_t bits_;
};

const ArrayNode& array_of(const Node* input) { return static_cast<const ArrayNode&>(*input); }

bool is_view(const Node& node, const Builtin* builtin) {
  std::vector<TensorType> types;
  types.reserve(node.inputs.size());
  for (const Node* input : node.inputs) types.push_back(input->type);
  return builtin != nullptr && builtin->is_view(Operands(types), node.type);
}

/// Returns the tape that watches an input of `node`, and leaves `node` only with inputs that this
/// tape has recorded. If there is no such tape, it returns null and leaves `node` with no inputs.
std::shared_ptr<TapeData> record_inputs(Node& node) {
  std::shared_ptr<TapeData> tape;
  for (const Node* input : node.inputs) {
    const std::shared_ptr<TapeData> its_tape = array_of(input).tape.lock();
    if (tape && its_tape && its_tape != tape)
      fail(Errc::invalid_argument, "its operands are of different tapes");
    if (its_tape) tape = its_tape;
  }
  if (!tape) node.inputs.clear();
  for (const Node*& input : node.inputs) {
    if (array_of(input).tape.lock() != tape) input = &tape->add_leaf(array_of(input));
  }
  return tape;
}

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
  auto op = std::make_unique<ArrayOp>(*engine_, *ledger_);
  Tensor contents = std::move(node.constant);
  Transfer transfer;
  if (contents.size() == 1) {
    const auto fill = std::make_shared<const FillOne>(contents);
    op->call = {.op = fill.get(), .builtin = fill.get()};
    node.op = fill;
  } else {
    op->value = transfer.add(std::move(contents), *ledger_, node.as_origin());
  }
  const std::shared_ptr<const ArrayNode> result = make_node(std::move(node), op->result, {});
  op->node = result;
  result->op ? engine_->submit(std::move(op)) : engine_->upload(std::move(op), std::move(transfer));
  return handle_of(*result);
}

std::unique_ptr<ArrayOp> ScopeGraph::make_op(const Node& node, const Builtin* builtin) const {
  const std::size_t count = node.inputs.size();
  if (!node.type.shape.is_known()) fail(Errc::shape_mismatch, "an array cannot be {}", node.type);
  if (builtin != nullptr && builtin->is_size_operand(count - 1, count))
    fail(Errc::unsupported, "on arrays, its sizes must be numbers");

  auto op = std::make_unique<ArrayOp>(*engine_, *ledger_);
  op->call = {node.op.get(), builtin, count};
  const auto [first, end] = op->call.reads(engine_->device() != nullptr);
  op->operands.reserve(count);
  for (Index i = 0; const Node* input : node.inputs) {
    std::shared_ptr<Contents> contents = array_of(input).contents();
    if (i < first || i >= end) contents.reset();
    op->operands.push_back({input->type, std::move(contents)});
    ++i;
  }
  // A view would stay charged to its operand's scope, so one that leaves that scope is copied.
  if (!is_within(*array_of(node.inputs[0]).scope) && is_view(node, builtin)) {
    op->call = {&copy_op(), &copy_op(), 1};
    op->operands.resize(1);
    op->operands[0].type = node.type;
  }
  return op;
}

Value ScopeGraph::add_op(Node node) {
  const auto* builtin = dynamic_cast<const Builtin*>(node.op.get());
  if (engine_->device() && builtin != nullptr &&
      builtin->device_support() == Builtin::DeviceSupport::expansion) {
    std::vector<Value> operands;
    operands.reserve(node.inputs.size());
    for (const Node* input : node.inputs) operands.push_back(handle_of(*input));
    return builtin->expand(operands).at(0);
  }

  const std::shared_ptr<const Op> called = node.op;
  const std::source_location where = node.where;
  try {
    std::unique_ptr<ArrayOp> op = make_op(node, builtin);
    const std::shared_ptr<TapeData> tape = record_inputs(node);
    const std::shared_ptr<const ArrayNode> result = make_node(std::move(node), op->result, tape);
    op->node = result;
    engine_->submit(std::move(op));
    if (tape) tape->keep(result);
    return Value(result);
  } catch (...) {
    throw Node{.prefix = no_prefix_, .where = where, .op = called}.blame(std::current_exception());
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
