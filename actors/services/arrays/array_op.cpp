#include "actors/services/arrays/array_op.hpp"

#include <cstring>
#include <numeric>

#include "engine/ops/builtin.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {

ArrayOp::ArrayOp(std::shared_ptr<const Node> node, std::vector<TensorType> types,
                 std::vector<std::shared_ptr<Contents>> operands, std::shared_ptr<Ledger> ledger,
                 bool copies_views, kernels::Isa isa, int threads,
                 const std::shared_ptr<DeviceActor>& device)
    : node_(std::move(node)), operands_(std::move(operands)), ledger_(std::move(ledger)) {
  const TensorType& type = node_->type;
  if (!type.shape.is_known()) fail(Errc::shape_mismatch, "an array cannot be {}", type);
  const Operands all(types);
  const auto* builtin = dynamic_cast<const Builtin*>(node_->op.get());
  const bool is_view = builtin != nullptr && builtin->is_view(all, type);
  shares_operand_ = is_view && !copies_views;
  const bool has_work = builtin == nullptr || (!shares_operand_ && type.shape.size() > 0);
  const KernelContext context{isa, &memory_};
  const KernelSetup setup{all, type, threads, &context};
  Lowering lowering(setup);
  if (device && has_work && builtin != nullptr &&
      builtin->device_support() == Builtin::DeviceSupport::kernel) {
    is_view ? lowering.add_copy(type.shape, strides(type.shape), Lowering::operand(0),
                                Lowering::result())
            : builtin->lower(setup, lowering);
  }
  if (!lowering.launches.empty()) {
    const Range read = builtin->device_operands(operands_.size());
    operands_ = {operands_.begin() + read.begin, operands_.begin() + read.end};
    kernel_ = launch_kernel({device, ledger_, node_->as_origin()}, type, std::move(lowering));
    return;
  }

  if (!has_work) {
    kernel_.cost = 0;
  } else if (is_view) {
    kernel_.cost = memory_cost(2 * type.bytes());
    kernel_.compute = [bytes = type.bytes()](const KernelCall& call) {
      std::memcpy(call.output_data(), call.input_data(0), bytes);
    };
  } else {
    kernel_ = node_->op->prepare(setup);
    require_valid(kernel_);
    if (device) kernel_ = round_trip_kernel({device, ledger_, node_->as_origin()}, type, kernel_);
  }
  operands_.resize(data_operands(*node_->op, operands_.size()));
  types.resize(operands_.size());
  types_ = std::move(types);
  const std::span inputs = memory_.array<int>(types_.size());
  std::iota(inputs.begin(), inputs.end(), 0);
  binding_ = {inputs, static_cast<int>(types_.size()), types_, &node_->type};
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
    output_ = shares_operand_ ? operands_[0]->value.reshape(node_->type.shape)
                              : allocate_tensor(node_->type, ledger_.get(), node_->as_origin());
    for (const auto& operand : operands_) addresses_.push_back(mutable_data(operand->value));
    addresses_.push_back(mutable_data(output_));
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
      scratch = allocate_tensor({u8, {kernel_.scratch_bytes}}, ledger_.get(), {"scratch"});
    const kernels::FlushDenormals flush;
    kernel_.compute(
        KernelCall(binding_, addresses_.data(), piece, scratch ? mutable_data(scratch) : nullptr));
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
  if (cause && !error_) error_ = emergency::error_from([&] { return node_->blame(cause); });
}

void ArrayOp::take_answer(const std::exception_ptr& error, Tensor value) noexcept {
  try {
    if (error) std::rethrow_exception(error);
    require_result(node_->type, value);
    output_ = ledger_->device().is_cpu()
                  ? charge_or_copy(std::move(value), ledger_.get(), node_->as_origin())
                  : std::move(value);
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
