#pragma once

#include <boost/container/small_vector.hpp>
#include <boost/intrusive/list.hpp>
#include <memory>
#include <vector>

#include "actors/core/scheduler/scheduler.hpp"
#include "engine/plan/op_plan.hpp"

namespace troupe::detail {

class ArrayEngine;
class OpFrame;
struct ArrayOp;
struct ArrayOperand;

/// The contents of an array, which may not have been computed yet. The ops and reads that need the
/// contents share this object, so releasing the array does not affect them. `value` and `error` may
/// be read once `done` is set, and the engine's lock guards the other members.
struct Contents {
  bool done = false;
  Tensor value;
  std::exception_ptr error;
  ArrayOperand* waiting = nullptr;  ///< A list, with the latest op's operand first.
  std::vector<RequestId> readers;
};

struct ArrayOperand {
  TensorType type;
  std::shared_ptr<Contents> contents;  ///< Null if the op needs only the type.
  // While the contents are not done, the operand is in their `waiting` list.
  ArrayOp* reader = nullptr;
  ArrayOperand* next_waiting = nullptr;
};

/// One call of an op on arrays, from the call until its result is published. It is run twice: when
/// its operands are done, to start it, and when its frame or its upload has ended, to finish it.
struct ArrayOp final : Runnable, Completion<void>, boost::intrusive::list_base_hook<> {
  /// `its_ledger` is that of the result's scope, which `node` keeps alive.
  ArrayOp(ArrayEngine& its_engine, Ledger& its_ledger) : engine(its_engine), ledger(its_ledger) {}

  void run() noexcept override;
  Label label() const noexcept override;
  /// Receives the answer to an upload.
  void complete(std::exception_ptr failure, std::monostate /*nothing*/) noexcept override;

  ArrayEngine& engine;
  Ledger& ledger;
  std::shared_ptr<const Node> node;
  OpCall call;
  boost::container::small_vector<ArrayOperand, 2> operands;
  std::shared_ptr<Contents> result = std::make_shared<Contents>();

  // The engine's lock guards these two.
  std::uint64_t sequence = 0;
  int missing = 0;  ///< How many operands are not done yet.

  bool has_started = false;
  OpFrame* frame = nullptr;
  Tensor value;
  std::exception_ptr error;
};

}  // namespace troupe::detail
