#include "actors/imperative/array_op.hpp"

#include <cstring>
#include <numeric>

#include "engine/ops/builtin.hpp"
#include "engine/tensor/access.hpp"

namespace troupe::detail {

ArrayOp::ArrayOp(std::shared_ptr<const Node> node, std::vector<TensorType> types,
                 std::vector<std::shared_ptr<Contents>> operands, std::shared_ptr<Ledger> ledger,
                 bool copies_views, kernels::Isa isa, int threads)
    : node_(std::move(node)), operands_(std::move(operands)), ledger_(std::move(ledger)) {
  const TensorType& type = node_->type;
  if (!type.shape.is_known()) fail(Errc::shape_mismatch, "an array cannot be {}", type);
  const Operands all(types);
  const auto* builtin = dynamic_cast<const Builtin*>(node_->op.get());
  if (builtin != nullptr && builtin->is_view(all, type)) {
    shares_operand_ = !copies_views;
    kernel_.cost = copies_views ? memory_cost(2 * type.bytes()) : 0;
    if (copies_views) {
      kernel_.compute = [bytes = type.bytes()](const KernelCall& call) {
        std::memcpy(call.output_data(), call.input_data(0), bytes);
      };
    }
  } else if (builtin == nullptr || type.shape.size() > 0) {
    const KernelContext context{isa, {}};
    kernel_ = node_->op->prepare({all, type, threads, &context});
    require_valid(kernel_);
  }
  operands_.resize(data_operands(*node_->op, operands_.size()));
  types.resize(operands_.size());
  binding_ = {std::vector<int>(types.size()), static_cast<int>(types.size()), std::move(types),
              type};
  std::iota(binding_.inputs.begin(), binding_.inputs.end(), 0);
}

std::int64_t ArrayOp::begin(bool cancelled, Watcher* watcher) noexcept {
  for (const auto& operand : operands_) {
    if (!error_) error_ = operand->error;
  }
  if (!error_ && cancelled) error_ = cancelled_error();
  if (error_) return 1;
  try {
    if (watcher != nullptr) watcher->before_op(*node_);
    if (kernel_.start) return 1;
    output_ = shares_operand_
                  ? operands_[0]->value.reshape(node_->type.shape)
                  : TensorAccess::allocate(node_->type, ledger_.get(), node_->as_origin());
    for (const auto& operand : operands_) addresses_.push_back(TensorAccess::data(operand->value));
    addresses_.push_back(TensorAccess::data(output_));
    return kernel_.pieces;
  } catch (...) {
    note_failure(std::current_exception());
    return 1;
  }
}

std::exception_ptr ArrayOp::compute(std::int64_t piece) const noexcept {
  if (!kernel_.compute || addresses_.size() <= operands_.size()) return nullptr;
  try {
    Tensor scratch;
    if (kernel_.scratch_bytes > 0)
      scratch = TensorAccess::allocate({u8, {kernel_.scratch_bytes}}, ledger_.get(), {"scratch"});
    const kernels::FlushDenormals flush;
    kernel_.compute(
        {binding_, addresses_.data(), piece, scratch ? TensorAccess::data(scratch) : nullptr});
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

void ArrayOp::start(const AsyncResult& answer) const noexcept {
  try {
    std::vector<Tensor> inputs;
    inputs.reserve(operands_.size());
    for (const auto& operand : operands_) inputs.push_back(operand->value);
    kernel_.start(std::move(inputs), answer);
  } catch (...) {
    answer.set_error(std::current_exception());
  }
}

void ArrayOp::note_failure(const std::exception_ptr& cause) noexcept {
  if (cause && !error_) error_ = std::make_exception_ptr(node_->blame(cause));
}

void ArrayOp::take_answer(const std::exception_ptr& error, Tensor value) noexcept {
  try {
    if (error) std::rethrow_exception(error);
    require_result(node_->type, value);
    output_ = TensorAccess::take(std::move(value), ledger_.get(), node_->as_origin());
  } catch (...) {
    note_failure(std::current_exception());
  }
}

void ArrayOp::end(Contents& contents) noexcept {
  contents.done = true;
  contents.error = error_;
  if (!error_) contents.value = std::move(output_);
}

}  // namespace troupe::detail
