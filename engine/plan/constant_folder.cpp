#include "engine/plan/constant_folder.hpp"

#include "engine/ops/strided.hpp"
#include "engine/plan/fold_cache.hpp"
#include "engine/plan/simplifier.hpp"
#include "engine/tensor/pages.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {
namespace {

/// The types and the sizes of a constant's operands.
Operands operands_of(const Draft& draft, const Draft::Item& item, BindMemory& memory) {
  const std::span types = memory.array<TensorType>(item.operands.size());
  const std::span sizes = memory.array<const Index*>(item.operands.size());
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Draft::Item& operand = draft.values[item.operands[i]];
    types[i] = operand.type;
    if (item.builtin->is_size_operand(i, types.size()))
      sizes[i] = operand.constant.values<Index>().data();
  }
  return {types, sizes};
}

}  // namespace

Kernel prepare_fold(const Draft& draft, const Draft::Item& item, BindMemory& memory) {
  const KernelContext context{draft.plan.options.isa, &memory};
  const Operands in = operands_of(draft, item, memory);
  const Builtin& op = item.builtin->is_view(in, item.type) ? copy_op() : *item.builtin;
  Kernel kernel = op.prepare({in, item.type, 1, &context});
  require_valid(kernel);
  return kernel;
}

ConstantFolder::ConstantFolder(Draft& draft)
    : draft_(draft), cache_(draft.plan.options.folds), readers_(draft.values.size()) {
  for (int value = static_cast<int>(draft.values.size()); value-- > 0;) {
    Draft::Item& item = draft.values[value];
    if (item.kind != Node::Kind::constant || item.constant ||
        (!item.is_computed && readers_[value] == 0))
      continue;
    if (cache_ != nullptr && !item.key.empty()) item.constant = cache_->find(item.key);
    if (item.constant) continue;
    if (item.builtin == nullptr)
      fail(Errc::unsupported, "an earlier plan has taken the elements of {}", item.origin->name());
    pending_.push_back(value);
    for (const int read : item.reads) ++readers_[read];
  }
  std::ranges::reverse(pending_);
  if (gives_up_constants()) take_constants();
  for (int value = 0; value < std::ssize(readers_); ++value) drop_if_unused(value);
}

bool ConstantFolder::gives_up_constants() const {
  return cache_ != nullptr && !draft_.plan.graphs.empty() &&
         draft_.plan.graphs[0]->gives_up_constants();
}

// What the plan holds anyway stays in the graph for later plans, and so does what the simplifier
// may have read. They find the other constants' folded forms in the cache.
void ConstantFolder::take_constants() {
  std::set<const void*> kept;
  for (int value = 0; const Draft::Item& item : draft_.values) {
    const bool is_unfolded = readers_[value++] == 0;
    if (item.constant && (item.is_computed ||
                          (is_unfolded && item.type.bytes() <= Simplifier::largest_at_hand_bytes)))
      kept.insert(item.constant.bytes().data());
  }
  std::const_pointer_cast<GraphData>(draft_.plan.graphs[0])->take_constants([&](const Node& node) {
    return node.type.bytes() > Simplifier::small_bytes &&
           !kept.contains(node.constant.bytes().data());
  });
}

void ConstantFolder::drop_if_unused(int value) {
  Draft::Item& item = draft_.values[value];
  if (item.constant && readers_[value] == 0 && !item.is_computed &&
      item.type.bytes() > Simplifier::small_bytes)
    release_pages(std::exchange(item.constant, {}));
}

void ConstantFolder::begin(const Draft::Item& item) {
  kernel_ = {};
  memory_.reset();
  piece_ = 0;
  if (item.builtin->is_view(operands_of(draft_, item, memory_), item.type)) {
    kernel_.pieces = 0;
    result_ = draft_.values[item.reads[0]].constant.reshape(item.type.shape);
    return;
  }
  kernel_ = prepare_fold(draft_, item, memory_);
  scratch_ = allocate_tensor({u8, {kernel_.scratch_bytes}});
  result_ = allocate_tensor(item.type, draft_.plan.options.ledger, item.origin->as_origin());
}

double ConstantFolder::step() {
  Draft::Item& item = draft_.values[pending_[next_]];
  try {
    if (!result_) begin(item);
    if (piece_ < kernel_.pieces) {
      std::vector<Tensor> operands;
      operands.reserve(item.reads.size());
      for (const int read : item.reads) operands.push_back(draft_.values[read].constant);
      compute_pieces(kernel_, operands, result_, scratch_, {piece_, piece_ + 1});
      ++piece_;
    }
  } catch (...) {
    throw item.origin->blame(std::current_exception());
  }
  // The result's pages are new, and take several times as long to write as the kernel expects.
  const double cost = 8 * kernel_.cost / static_cast<double>(std::max<Index>(1, kernel_.pieces));
  if (piece_ == kernel_.pieces) end(item);
  return cost;
}

void ConstantFolder::end(Draft::Item& item) {
  // A view costs nothing to make again, as long as its operand is in the graph.
  if (cache_ != nullptr && item.is_computed && !item.key.empty() &&
      (kernel_.pieces > 0 || gives_up_constants()))
    result_ = cache_->add(item.key, result_, draft_.plan.graphs[0]);
  item.constant = std::exchange(result_, {});
  for (const int read : item.reads) {
    --readers_[read];
    drop_if_unused(read);
  }
  ++next_;
}

}  // namespace troupe::detail
