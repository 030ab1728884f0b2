#pragma once

#include <troupe/graph.hpp>

/// @file
/// The recurrence of an LSTM or a GRU over a whole sequence, as one op. The formulas and the order
/// of the gates are PyTorch's. `nn::Lstm` and `nn::Gru` add the weights and the inputs' product.
namespace troupe {

struct RecurrentOptions {
  /// The first hidden state, `[batch, units]`, or `[1, units]` for all rows. Null stands for zeros.
  Value hidden{};
  Value cell{};  ///< The same for the cell state, which only an LSTM has.
  /// Null, or an integer for each row, from 0 to the length of the time axis. The row's later steps
  /// are padding: they are skipped, and their output is 0. Any other length fails the run.
  Value lengths{};
  /// Starts at each row's last step, and ends at its first. Each output stays at its own time.
  bool reverse = false;
  /// Whether sequences are `[time, batch, ...]`, and not `[batch, time, ...]`.
  bool time_major = false;
};

struct RecurrentResult {
  Value output{};  ///< The hidden state after each step, `[batch, time, units]`.
  Value hidden{};  ///< The hidden state after each row's final step, `[batch, units]`.
  Value cell{};    ///< The same for the cell state. It is null for a GRU.
};

/// `projected` is `[batch, time, 4 * units]`, and holds the inputs' terms and the biases of the
/// input, forget, candidate and output gates. `weights` is `[units, 4 * units]`, a known shape.
///
///     i, f, g, o = projected[t] + matmul(hidden, weights)
///     cell = sigmoid(f) * cell + sigmoid(i) * tanh(g)
///     hidden = sigmoid(o) * tanh(cell)
RecurrentResult lstm(const Arg& projected, const Arg& weights,
                     const RecurrentOptions& options = {});

/// As `lstm`, with three gates: reset, update and candidate. `bias` is `[3 * units]`.
///
///     r, z, n = projected[t]
///     hr, hz, hn = matmul(hidden, weights) + bias
///     update = sigmoid(z + hz)
///     hidden = update * hidden + (1 - update) * tanh(n + sigmoid(r + hr) * hn)
RecurrentResult gru(const Arg& projected, const Arg& weights, const Arg& bias,
                    const RecurrentOptions& options = {});

}  // namespace troupe
