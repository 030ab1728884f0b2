#pragma once

#include <memory>
#include <vector>

#include <troupe/detail/reply.hpp>

#include "actors/services/arrays/device_kernels.hpp"
#include "engine/graph/node.hpp"
#include "engine/memory/bind_memory.hpp"
#include "kernels/cpu/cpu.hpp"

namespace troupe::detail {

class ArrayOp;

/// The contents of an array, which may not have been computed yet. The ops and reads that need the
/// contents share this object, so releasing the array does not affect them. Until `done` is set,
/// the engine's lock guards it.
struct Contents {
  bool done = false;
  Tensor value;
  std::exception_ptr error;
  emergency::Vector<ArrayOp*> dependents;
  std::vector<RequestId> readers;
};

/// The computation for one call of an op on arrays. It knows nothing of threads. Its engine calls
/// `begin` once the operands are done, then `compute` for each piece, and then `end`. For an
/// asynchronous op, `start` and `take_answer` replace `compute`.
class ArrayOp {
 public:
  /// `operands` has one entry for each of `types`. With `copies_views`, the result never shares
  /// the elements of its operand. `device` is null on the CPU.
  ArrayOp(std::shared_ptr<const Node> node, std::vector<TensorType> types,
          std::vector<std::shared_ptr<Contents>> operands, std::shared_ptr<Ledger> ledger,
          bool copies_views, kernels::Isa isa, int threads,
          const std::shared_ptr<DeviceActor>& device);
  /// For a node with no operands, such as an upload, whose contents an asynchronous kernel gives.
  ArrayOp(std::shared_ptr<const Node> node, Kernel kernel, std::shared_ptr<Ledger> ledger)
      : node_(std::move(node)), ledger_(std::move(ledger)), kernel_(std::move(kernel)) {}

  const Node& node() const { return *node_; }
  const Kernel& kernel() const { return kernel_; }
  /// The operands whose elements the op reads, and not those that only give it a shape.
  const std::vector<std::shared_ptr<Contents>>& operands() const { return operands_; }

  /// Allocates the result or, if an operand has failed, takes over that failure. Returns the number
  /// of pieces. `watcher` may be null.
  std::int64_t begin(bool cancelled, Watcher* watcher) noexcept;
  bool is_asynchronous() const { return !error_ && kernel_.start != nullptr; }
  /// Computes one piece. Returns the exception that it threw, or null.
  std::exception_ptr compute(std::int64_t piece) const noexcept;
  void start(const AsyncResult& answer) const noexcept;
  /// Records a failure, unless the op has failed already.
  void note_failure(const std::exception_ptr& cause) noexcept;
  void take_answer(const std::exception_ptr& error, Tensor value) noexcept;
  void end(Contents& contents) noexcept;

  // The engine's bookkeeping, under its lock.
  std::shared_ptr<Contents> result;
  std::uint64_t sequence = 0;
  // The number of operands that are not done yet.
  int missing = 0;
  std::int64_t pieces = 0;
  std::int64_t claimed = 0;
  std::int64_t finished = 0;

 private:
  std::shared_ptr<const Node> node_;
  std::vector<std::shared_ptr<Contents>> operands_;
  std::shared_ptr<Ledger> ledger_;
  bool shares_operand_ = false;
  BindMemory memory_;
  std::vector<TensorType> types_;
  Kernel kernel_;
  Binding binding_;
  std::vector<void*> addresses_;
  Tensor output_;
  std::exception_ptr error_;
};

}  // namespace troupe::detail
