#pragma once

#include <cstdint>

#include "kernels/core/index.hpp"

// What the kernels of recurrent layers are told. A *position* is one time step of one row of the
// batch. A *sequence* has a vector for each position, and a *state* has one for each row.
namespace troupe::kernels {

/// The gates are in PyTorch's order. An LSTM has input, forget, candidate and output. A GRU has
/// reset, update and candidate, and applies the reset after the product with the weights.
enum class Cell : std::uint8_t { lstm, gru };

constexpr Index gate_count(Cell cell) { return cell == Cell::lstm ? 4 : 3; }
/// How many values the backward pass needs for each unit and position. They are the gates, and then
/// an LSTM's earlier cell state, or the term that a GRU's reset gate multiplies.
constexpr Index saved_count(Cell cell) { return gate_count(cell) + 1; }

/// Some rows and time steps of one pass. The states carry the pass from one call to the next, so
/// the calls for a row must take its steps in order.
struct Recurrence {
  constexpr Index width() const { return gate_count(cell) * units; }
  /// Which row of the batch is row `i` of this call.
  constexpr Index batch_row(Index i) const { return first_row + (i * row_step); }

  Cell cell = Cell::lstm;
  Index units = 0;
  Index time = 0;  ///< The length of the time axis.
  /// Row `r` of the batch at time `t` is position `r * row_stride + t * time_stride`.
  Index row_stride = 0;
  Index time_stride = 0;
  bool is_reversed = false;  ///< Whether this pass goes from the last time to the first.
  Range steps{};             ///< Counted in the order of this pass.
  Index rows = 0;
  Index first_row = 0;
  Index row_step = 1;
  /// Null, or a length for each row of the batch. At later times the row's states stay as they are,
  /// and its sequences get zeros.
  const Index* lengths = nullptr;
  const void* weights = nullptr;  ///< `[units, width]`.
  /// Whether `weights` are from `Arithmetic::pack`. The backward pass needs the packed transpose.
  bool weights_are_packed = false;
  /// `[rows, units]`: the states, or in the backward pass their gradients. The kernel reads and
  /// replaces them.
  void* hidden = nullptr;
  void* cell_state = nullptr;  ///< Only for an LSTM.
  // Scratch memory.
  void* gates = nullptr;     ///< `[rows, width]`.
  void* sums = nullptr;      ///< `[rows, units]`.
  Index* offsets = nullptr;  ///< `[rows]`.
};

/// A sequence that is written may be null, and is then left out.
struct ForwardSequences {
  const void* projected = nullptr;  ///< The inputs' terms of the gates.
  const void* bias = nullptr;       ///< A GRU's recurrent bias, which is not a sequence.
  void* output = nullptr;
  void* saved = nullptr;     ///< See `saved_count`.
  void* previous = nullptr;  ///< The hidden state before each step.
};

/// A sequence that is written may be null, and is then left out.
struct BackwardSequences {
  const void* output_gradient = nullptr;
  const void* saved = nullptr;
  const void* previous = nullptr;  ///< Only for a GRU.
  void* projected_gradient = nullptr;
  /// The gradient of the hidden state's product with the weights. It is only for a GRU, since an
  /// LSTM's equals `projected_gradient`.
  void* product_gradient = nullptr;
};

}  // namespace troupe::kernels
