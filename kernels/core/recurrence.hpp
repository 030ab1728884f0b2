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
  /// The scratch memory for `count` rows, in bytes.
  constexpr Index scratch_bytes(Index count, Index element_bytes) const {
    return count * ((gate_count(cell) * units * element_bytes) + (2 * Index{sizeof(Index)}));
  }

  Cell cell = Cell::lstm;
  Index units = 0;
  Index time = 0;  ///< The length of the time axis.
  /// Row `r` at time `t` is position `r * row_stride + t * time_stride` of each sequence.
  Index row_stride = 0;
  Index time_stride = 0;
  bool is_reversed = false;  ///< Whether this pass goes from the last time to the first.
  Range rows{};
  Range steps{};  ///< Counted in the order of this pass.
  /// Null, or a length for each row. At later times the row's states stay as they are, and its
  /// sequences get zeros.
  const std::int64_t* lengths = nullptr;
  /// `[units, gates * units]` in the forward pass, and its transpose in the backward pass.
  const void* weights = nullptr;
  bool weights_are_packed = false;
  /// The states, or in the backward pass their gradients. The kernel reads and replaces them.
  void* hidden = nullptr;
  void* cell_state = nullptr;  ///< Only for an LSTM.
  void* scratch = nullptr;
};

struct ForwardSequences {
  const void* projected = nullptr;  ///< The inputs' terms of the gates.
  const void* bias = nullptr;       ///< A GRU's recurrent bias, which is not a sequence.
  void* output = nullptr;
  /// These two are for the backward pass, and each may be null.
  void* saved = nullptr;
  void* previous = nullptr;  ///< The hidden state before each step.
};

struct BackwardSequences {
  const void* output_gradient = nullptr;  ///< Null stands for zeros.
  const void* saved = nullptr;
  const void* previous = nullptr;  ///< Only for a GRU.
  void* projected_gradient = nullptr;
  /// The gradient of the hidden state's product with the weights. Only a GRU writes it, since an
  /// LSTM's equals `projected_gradient`.
  void* product_gradient = nullptr;
};

}  // namespace troupe::kernels
