#pragma once

#include "engine/ops/builtin.hpp"

// What the files of the ops "lstm" and "gru", and of their gradients, share. recurrent.cpp has the
// ops, recurrent_kernels.cpp their kernels, and recurrent_expansion.cpp their form as a `scan`.
namespace troupe::detail {

struct RecurrentSpec {
  bool is_lstm() const { return cell == kernels::Cell::lstm; }
  int batch_axis() const { return time_major ? 1 : 0; }
  int time_axis() const { return time_major ? 0 : 1; }

  kernels::Cell cell = kernels::Cell::lstm;
  Index units = 0;
  bool reverse = false;
  bool time_major = false;
};

/// The positions of the forward op's operands. The lengths are i64, and may be absent.
struct RecurrentIn {
  static constexpr std::size_t projected = 0;
  static constexpr std::size_t weights = 1;
  static constexpr std::size_t hidden = 2;
  static constexpr std::size_t cell = 3;  ///< An LSTM's.
  static constexpr std::size_t bias = 3;  ///< A GRU's.
  static constexpr std::size_t lengths = 4;
};

/// The positions of its results. `saved` and `previous` are for the gradient: see
/// `kernels::ForwardSequences`.
struct RecurrentOut {
  static constexpr std::size_t output = 0;
  static constexpr std::size_t saved = 1;
  static constexpr std::size_t previous = 2;
  static constexpr std::size_t hidden = 3;
  static constexpr std::size_t cell = 4;  ///< An LSTM's.
};

/// The operands of the gradient op. Those with `d_` are the gradients of the forward op's results.
struct RecurrentGradientIn {
  static constexpr std::size_t saved = 0;
  static constexpr std::size_t weights = 1;
  static constexpr std::size_t d_output = 2;
  static constexpr std::size_t d_hidden = 3;
  static constexpr std::size_t d_cell = 4;    ///< An LSTM's.
  static constexpr std::size_t previous = 4;  ///< A GRU's.
  static constexpr std::size_t lengths = 5;
};

/// Its results: see `kernels::BackwardSequences`. The states' gradients have a row for each row of
/// the batch.
struct RecurrentGradientOut {
  static constexpr std::size_t d_projected = 0;
  static constexpr std::size_t d_hidden = 1;
  static constexpr std::size_t d_cell = 2;     ///< An LSTM's.
  static constexpr std::size_t d_product = 2;  ///< A GRU's.
};

Kernel recurrent_kernel(const KernelSetup& setup, const RecurrentSpec& spec);
Kernel recurrent_gradient_kernel(const KernelSetup& setup, const RecurrentSpec& spec);

std::vector<Value> expand_recurrent(const std::vector<Value>& in, const RecurrentSpec& spec);
std::vector<Value> expand_recurrent_gradient(const std::vector<Value>& in,
                                             const RecurrentSpec& spec);

using RecurrentStep =
    std::function<Scanned(const std::vector<Value>& state, const std::vector<Value>& rows)>;

/// `scan` over padded sequences. The states and the step's outputs are `[batch, ...]` matrices. A
/// first state may have one row, which then serves the whole batch. `options` gives the lengths,
/// the direction, and the layout of the sequences and the outputs.
Scanned scan_batch(const RecurrentStep& step, std::vector<Value> initial,
                   std::vector<Value> sequences, const RecurrentOptions& options);

/// Block `number` of the last axis of `x`, which is divided into blocks of `units`.
Value gate_of(const Value& x, Index number, Index units);

}  // namespace troupe::detail
