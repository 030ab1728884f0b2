#include "engine/graph/node.hpp"

#include <algorithm>
#include <array>
#include <boost/container/small_vector.hpp>
#include <unordered_set>

#include "engine/ops/tuple_op.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

/// Whether `where` is no line of the user's program: it is unknown, or it is in troupe's own code
/// that builds ops on the user's behalf. Each layer names its folders of such code with
/// `troupe_hide_source_lines`: see engine/CMakeLists.txt.
bool is_internal(const std::source_location& where) {
  static constexpr std::string_view here = __FILE__;
  static constexpr std::string_view top = here.substr(0, here.rfind("engine/graph/node.cpp"));
  static constexpr auto folders = std::to_array<std::string_view>({TROUPE_HIDDEN_FOLDERS});
  std::string_view file = where.file_name();
  if (where.line() == 0) return true;
  if (!file.starts_with(top)) return false;
  file.remove_prefix(top.size());
  return std::ranges::any_of(folders, [&](auto folder) { return file.starts_with(folder); });
}

/// Hashes with FNV-1a, which unlike std::hash gives the same result on every platform.
std::uint64_t mix(std::uint64_t seed, std::string_view text) {
  constexpr std::uint64_t prime = 0x100000001b3;
  std::uint64_t hash = 0xcbf29ce484222325;
  for (unsigned shift = 0; shift < 64; shift += 8)
    hash = (hash ^ ((seed >> shift) & 0xFFU)) * prime;
  for (const char c : text) hash = (hash ^ static_cast<unsigned char>(c)) * prime;
  return hash;
}

void infer_type(Node& node) {
  if (node.graph->is_imperative()) {
    boost::container::small_vector<TensorType, 4> types;
    for (const Node* input : node.inputs) types.push_back(input->type);
    node.type = node.op->infer(Operands({types.data(), types.size()}));
    return;
  }
  std::vector<Symbolic> operands;
  operands.reserve(node.inputs.size());
  for (const Node* input : node.inputs) operands.push_back(symbolic_of(*input));
  node.symbolic = infer_symbolic(*node.op, operands, node.graph->symbols());
  const bool is_tuple = dynamic_cast<const TupleOp*>(node.op.get()) != nullptr;
  node.type = is_tuple ? TensorType{u8, {0}} : node.symbolic[0].type();
}

Value result_of(const Node& tuple, std::size_t result) {
  return tuple.graph->add({.kind = Node::Kind::result,
                           .type = tuple.symbolic[result].type(),
                           .prefix = tuple.prefix,
                           .where = tuple.where,
                           .inputs = {&tuple},
                           .result = result,
                           .symbolic = {tuple.symbolic[result]}});
}

}  // namespace

std::string_view Node::kind_name() const {
  switch (kind) {
    case Kind::input: return "input";
    case Kind::constant: return "constant";
    case Kind::variable: return "variable";
    case Kind::result: return "result";
    default: return op->name();
  }
}

std::string Node::name() const {
  if (!label.empty()) return label;
  std::string text = *prefix;
  text += kind_name();
  // A node that failed to join its graph has no number.
  if (id > 0) text.append(1, '_').append(std::to_string(id));
  return text;
}

Error Node::blame(std::exception_ptr cause) const {
  const std::string_view source = graph != nullptr ? graph->source_of(*this) : "";
  return Error::blame(source.empty() ? fmt::format("{} \"{}\"", kind_name(), name())
                                     : fmt::format("{} of {}", kind_name(), source),
                      std::move(cause), is_internal(where) ? std::source_location() : where);
}

Origin Node::as_origin() const {
  return {label.empty() ? std::string(kind_name()) : label,
          is_internal(where) ? std::source_location() : where};
}

Tensor Node::initial_value() const {
  try {
    Tensor value = initializer(type, mix(graph->seed(), label));
    if (value.type() != type) {
      fail(Errc::shape_mismatch, "it is {}, but its initializer gave {}", type, value.type());
    }
    return value;
  } catch (...) {
    throw blame(std::current_exception());
  }
}

Value GraphData::add(Node node) {
  if (node.kind == Node::Kind::input && node.symbolic.empty()) {
    Symbolic& input = node.symbolic.emplace_back(symbolic_of(node.type));
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (input.shape[axis].is_unknown())
        input.shape[axis] = symbols_.input(fmt::format("{}[{}]", node.label, axis));
    }
  }
  std::unique_lock lock(mutex_);
  if (by_label_.contains(node.label)) {
    lock.unlock();
    throw node.blame(std::make_exception_ptr(
        Error(Errc::already_exists,
              "the graph already has this name. Graph::scope keeps equal names apart, and "
              "Graph::find_variable shares a variable")));
  }
  node.graph = this;
  node.id = nodes_.size() + 1;
  const Node& added = nodes_.emplace_back(std::move(node));
  if (!added.label.empty()) by_label_.emplace(added.label, &added);
  return handle_of(added);
}

const std::string* GraphData::intern(std::string prefix) {
  const std::lock_guard lock(mutex_);
  return &*prefixes_.insert(std::move(prefix)).first;
}

std::vector<const Node*> GraphData::labelled(std::string_view prefix) const {
  const std::lock_guard lock(mutex_);
  std::vector<const Node*> found;
  for (auto at = by_label_.lower_bound(prefix);
       at != by_label_.end() && at->first.starts_with(prefix); ++at) {
    found.push_back(at->second);
  }
  return found;
}

void GraphData::note_gradient(const Node& node) {
  const std::lock_guard lock(mutex_);
  gradients_.insert(&node);
}

bool GraphData::is_gradient(const Node& node) const {
  const std::lock_guard lock(mutex_);
  return gradients_.contains(&node);
}

void GraphData::note_source(std::span<const Node* const> nodes, std::string source) {
  const std::string* kept = intern(std::move(source));
  const std::lock_guard lock(mutex_);
  for (const Node* node : nodes) sources_.try_emplace(node, *kept);
}

std::string_view GraphData::source_of(const Node& node) const {
  const std::lock_guard lock(mutex_);
  const auto found = sources_.find(&node);
  return found != sources_.end() ? found->second : "";
}

void GraphData::note_step_form(const Node& node, const Node& form) {
  const std::lock_guard lock(mutex_);
  if (form.id < node.id) step_forms_.emplace(&node, &form);
}

const Node* GraphData::step_form_of(const Node& node) const {
  const std::lock_guard lock(mutex_);
  const auto found = step_forms_.find(&node);
  return found != step_forms_.end() ? found->second : nullptr;
}

void GraphData::take_constants(const std::function<bool(const Node&)>& is_taken) {
  for (const Node* node : nodes()) {
    if (node->id > last_given_up_ || !node->constant || !is_taken(*node)) continue;
    const auto [elements, identity] = constant_of(*node);  // They are freed outside the lock.
    const std::lock_guard lock(mutex_);
    taken_identities_.emplace(node, identity);
    const_cast<Node*>(node)->constant = {};
  }
}

// A newer constant may lie where a taken one did. The top bit, which no address has, parts them.
std::pair<Tensor, std::uintptr_t> GraphData::constant_of(const Node& node) const {
  const std::lock_guard lock(mutex_);
  if (!node.constant) return {{}, taken_identities_.at(&node)};
  return {node.constant, reinterpret_cast<std::uintptr_t>(node.constant.bytes().data()) |
                             (std::uintptr_t{node.id > last_given_up_ ? 1U : 0U} << 63U)};
}

std::size_t GraphData::last_id() const {
  const std::lock_guard lock(mutex_);
  return nodes_.size();
}

std::vector<const Node*> GraphData::nodes() const {
  const std::lock_guard lock(mutex_);
  std::vector<const Node*> all;
  all.reserve(nodes_.size());
  for (const Node& node : nodes_) all.push_back(&node);
  return all;
}

const Node& node_of(const Value& value) {
  if (!value) fail(Errc::invalid_argument, "the value is null");
  return *value.impl();
}

Symbolic symbolic_of(const Node& node) {
  // Only a small constant is read, since a plan on another thread may be taking the large ones.
  if (has_followed_elements(node.type) && node.constant) return symbolic_of(node.constant);
  return node.symbolic.empty() ? symbolic_of(node.type) : node.symbolic[0];
}

std::source_location user_line(const Arg& operand) {
  return is_internal(operand.where()) ? node_of(operand).where : operand.where();
}

std::string qualified(const std::string& prefix, std::string_view name) {
  if (name.empty() || name.starts_with('/') || name.ends_with('/')) {
    fail(Errc::invalid_argument,
         "\"{}\" cannot be a name: it is empty, or starts or ends with a slash", name);
  }
  return prefix + std::string(name);
}

void require_valid(const Kernel& kernel) {
  if (!kernel.compute == !kernel.start || kernel.pieces < 1 || kernel.scratch_bytes < 0) {
    fail(Errc::invalid_argument,
         "its kernel needs either compute or start, and at least one piece");
  }
  if (kernel.chain_length < 1 || kernel.pieces % kernel.chain_length != 0) {
    fail(Errc::invalid_argument, "its kernel's {} pieces cannot form chains of {}", kernel.pieces,
         kernel.chain_length);
  }
  // Each thread gets its own scratch memory, and the total for all threads must not overflow.
  if (kernel.scratch_bytes > std::int64_t{1} << 48) {
    fail(Errc::out_of_memory, "its kernel asks for {} bytes of scratch memory",
         kernel.scratch_bytes);
  }
}

void require_result(const TensorType& type, const Tensor& answer) {
  if (answer.type() != type)
    fail(Errc::shape_mismatch, "it should give {}, but gave {}", type, answer.type());
}

Node describe(std::shared_ptr<const Op> op, const std::vector<Arg>& operands) {
  if (!op || operands.empty()) fail(Errc::invalid_argument, "an op and an operand are needed");
  Node node{.op = std::move(op)};
  node.inputs.reserve(operands.size());
  for (const Arg& operand : operands) {
    node.inputs.push_back(&node_of(operand));
    if (is_internal(node.where)) node.where = operand.where();
  }
  const Node& newest = **std::ranges::max_element(node.inputs, {}, &Node::id);
  node.graph = newest.graph;
  for (const Node* input : node.inputs) {
    if (input->graph->depth() > node.graph->depth()) node.graph = input->graph;
  }
  node.prefix = newest.prefix;
  // If troupe's own code passed every operand, as inside `layer_norm`, the node inherits the user's
  // line from its newest operand.
  if (is_internal(node.where)) node.where = newest.where;
  try {
    for (const Node* input : node.inputs) {
      if (input->graph->family() != node.graph->family()) {
        fail(Errc::invalid_argument, "its operands are of different graphs{}",
             input->graph->is_imperative() || node.graph->is_imperative()
                 ? ". An array can only meet arrays of its own runtime and device"
                 : "");
      }
      if (input->kind == Node::Kind::update) {
        fail(Errc::invalid_argument, "the update \"{}\" can only be fetched", input->name());
      }
    }
    infer_type(node);
  } catch (...) {
    throw node.blame(std::current_exception());
  }
  return node;
}

std::vector<Value> results_of(const Node& tuple) {
  std::vector<Value> results;
  results.reserve(tuple.symbolic.size());
  while (results.size() < tuple.symbolic.size())
    results.push_back(result_of(tuple, results.size()));
  return results;
}

Value copy_node(const Node& node, const std::vector<Arg>& operands) {
  return node.kind == Node::Kind::result ? result_of(node_of(operands.at(0)), node.result)
                                         : apply_op(node.op, operands);
}

std::vector<const Node*> ancestry(std::span<const Node* const> roots,
                                  const std::function<bool(const Node*)>& is_cut) {
  std::unordered_set<const Node*> seen(roots.begin(), roots.end());
  std::vector<const Node*> found(seen.begin(), seen.end());
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (is_cut && is_cut(found[i])) continue;
    for (const Node* input : found[i]->inputs) {
      if (seen.insert(input).second) found.push_back(input);
    }
  }
  std::ranges::sort(found, {}, &Node::id);
  return found;
}

}  // namespace troupe::detail
