#include "io/onnx/scope.hpp"

#include "engine/ops/control.hpp"
#include "io/onnx/sequence.hpp"

namespace troupe::detail::onnx {
namespace {

constexpr int deepest_fork = 128;

/// Whether a value of one side can serve the other side too.
bool are_interchangeable(const Value& a, const Value& b) {
  const Tensor& first = node_of(a).constant;
  const Tensor& second = node_of(b).constant;
  if (!first || !second) return &node_of(a) == &node_of(b);
  return first.type() == second.type() &&
         (first.impl() == second.impl() || std::ranges::equal(first.bytes(), second.bytes()));
}

/// Whether two shapes, or lists of axes, would no longer be known as the result of a `cond`.
bool would_hide_sizes(const Item& first, const Item& second) {
  if (first.is_sequence || first.values.empty()) return false;
  const Value& a = first.values[0];
  const Value& b = second.values[0];
  if (a.dtype() != i64 || a.rank() != 1 || !has_followed_elements(a.type()) ||
      !has_followed_elements(b.type()))
    return false;
  return a.shape() != b.shape() ||
         (node_of(a).constant && node_of(b).constant && !are_interchangeable(a, b));
}

}  // namespace

struct Scope::Fork {
  Fork(Scope& outer, const Value& its_condition, std::string its_source)
      : condition(its_condition),
        source(std::move(its_source)),
        builder(its_condition.graph()),
        if_true(outer.budget_, &outer),
        if_false(outer.budget_, &outer) {
    if_true.depth_ = if_false.depth_ = outer.depth_ + 1;
  }

  Scope& side(bool holds) { return holds ? if_true : if_false; }

  Value condition;
  std::string source;
  SubgraphBuilder builder;
  Scope if_true;
  Scope if_false;
};

Scope::Scope(ImportBudget& budget, const Scope* outer)
    : budget_(budget), outer_(outer), depth_(outer != nullptr ? outer->depth_ : 0) {}

Scope::~Scope() = default;

const Item* Scope::find(ValueId id) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->items_.find(id); found != scope->items_.end())
      return &found->second;
  }
  return nullptr;
}

void Scope::define(ValueId id, Item item) { items_[id] = std::move(item); }

void Scope::release(std::span<const ValueId> ids) {
  for (const ValueId id : ids) items_.erase(id);
  if (!fork_) return;
  budget_.spend_ops(1 + std::ssize(ids));
  for (const bool holds : {true, false}) fork_->side(holds).release(ids);
}

bool Scope::differs_in(std::span<const ValueId> ids) const {
  if (!fork_) return false;
  budget_.spend_ops(1 + std::ssize(ids));
  // Both sides have the same items, though perhaps in sides of their own.
  const Scope& side = fork_->if_true;
  return std::ranges::any_of(ids, [&](ValueId id) { return side.items_.contains(id); }) ||
         side.differs_in(ids);
}

void Scope::fork(const Value& condition, std::string source, const SideAction& action) {
  if (depth_ >= deepest_fork)
    fail(Errc::unsupported, "it is inside more than the limit of {} branches", deepest_fork);
  fork_ = std::make_unique<Fork>(*this, condition, std::move(source));
  on_each_side(action);
}

void Scope::on_each_side(const SideAction& action) {
  std::optional<bool> failed;
  std::string failure;
  for (const bool holds : {true, false}) {
    try {
      action(fork_->side(holds), holds);
    } catch (const Error& error) {
      if (failed || !can_defer(error, budget_)) throw;
      constexpr Index exception_ops = 20;
      budget_.spend_ops(exception_ops);
      failed = holds;
      failure = error.description();
    }
  }
  if (failed) keep_side(!*failed, failure);
}

void Scope::on_each_path(const std::function<void(Scope&)>& action) {
  if (!fork_) return action(*this);
  on_each_side([&](Scope& side, bool /*holds*/) { side.on_each_path(action); });
}

void Scope::guard_items(const Value& holds, std::string_view failure) {
  const Size condition(holds);
  for (auto& [id, item] : items_) {
    budget_.spend_ops(4 * std::ssize(item.values));
    budget_.spend_bytes(std::ssize(item.values) * std::ssize(failure));
    const std::size_t last_id = holds.graph().impl()->last_id();
    for (Value& value : item.values) value = require_that(value, condition, failure);
    note_new_nodes(item.values, last_id, "a branch or a loop");
  }
  if (!fork_) return;
  for (const bool side : {true, false}) fork_->side(side).guard_items(holds, failure);
}

void Scope::keep_side(bool holds, std::string_view failure) {
  const std::unique_ptr<Fork> ended = std::move(fork_);
  Scope& kept = ended->side(holds);
  kept.guard_items(holds ? ended->condition : equal(cast(ended->condition, i64), 0), failure);
  items_.merge(kept.items_);
  fork_ = std::move(kept.fork_);
  if (fork_) fork_->if_true.outer_ = fork_->if_false.outer_ = this;
}

bool Scope::join(Join when) {
  if (!fork_) return true;
  const bool has_first_joined = fork_->if_true.join(when);
  if (!fork_->if_false.join(when) || !has_first_joined) return false;
  std::map<ValueId, Item>& others = fork_->if_false.items_;
  for (const auto& [id, item] : fork_->if_true.items_) {
    const Item& other = others.at(id);
    budget_.spend_ops(1 + std::ssize(item.values) + std::ssize(other.values));
    if (!can_have_same_form(item, other)) return false;
    if (when == Join::if_harmless && would_hide_sizes(item, other)) return false;
  }

  const std::unique_ptr<Fork> ended = std::move(fork_);
  std::vector<Value*> places;
  Values if_true;
  Values if_false;
  for (auto& [id, given] : ended->if_true.items_) {
    Item& item = items_[id] = std::move(given);
    Item& other = others.at(id);
    if (item.needs_earlier != other.needs_earlier) {
      use_whole(item);
      use_whole(other);
    }
    give_same_form(item, other);
    for (std::size_t i = 0; i < item.values.size(); ++i) {
      if (are_interchangeable(item.values[i], other.values[i])) continue;
      places.push_back(&item.values[i]);
      if_true.push_back(item.values[i]);
      if_false.push_back(other.values[i]);
    }
  }
  if (places.empty()) return true;
  const std::size_t last_id = ended->condition.graph().impl()->last_id();
  const Values results =
      add_cond(ended->condition, ended->builder.finish(if_true), ended->builder.finish(if_false));
  budget_.spend_ops(std::ssize(node_of(results[0]).inputs[0]->inputs));
  note_new_nodes(results, last_id, ended->source);
  for (std::size_t i = 0; i < places.size(); ++i) *places[i] = results[i];
  return true;
}

void Scope::join_or_drop(const std::function<int(const Scope&)>& merit, std::string_view reason) {
  if (!fork_) return;
  for (const bool holds : {true, false}) fork_->side(holds).join_or_drop(merit, reason);
  if (!join(Join::if_possible)) keep_side(merit(fork_->if_true) >= merit(fork_->if_false), reason);
}

bool can_defer(const Error& error, const ImportBudget& budget) {
  return !budget.is_spent() && error.code() != Errc::cancelled &&
         error.code() != Errc::out_of_memory;
}

void note_new_nodes(const Values& values, std::size_t last_id, std::string source) {
  const auto is_old = [&](const Node* node) { return node->id <= last_id; };
  std::vector<const Node*> nodes = nodes_of(values);
  nodes = ancestry(nodes, is_old);
  std::erase_if(nodes, is_old);
  if (!nodes.empty()) nodes[0]->graph->note_source(nodes, std::move(source));
}

}  // namespace troupe::detail::onnx
