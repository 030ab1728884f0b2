#pragma once

#include <cstdint>

#include <troupe/graph.hpp>

namespace troupe {

/// How the losses of single examples are combined.
enum class Reduction : std::uint8_t { mean, sum, none };

/// Softmax cross-entropy over the last axis of `logits`. `labels` are probabilities shaped like
/// `logits`, or integer classes without that axis. A class outside the range fails the run.
Value cross_entropy(const Arg& logits, const Arg& labels, Reduction reduction = Reduction::mean);

/// Binary cross-entropy of the probabilities `sigmoid(logits)`. `targets` must have the shape of
/// `logits`, and is never broadcast.
Value sigmoid_cross_entropy(const Arg& logits, const Arg& targets,
                            Reduction reduction = Reduction::mean);
/// The squared error. `targets` must have the shape of `predictions`, and is never broadcast.
Value mse_loss(const Arg& predictions, const Arg& targets, Reduction reduction = Reduction::mean);
/// Half the squared error up to an error of `delta`, and linear beyond. Shapes are as for
/// `mse_loss`.
Value huber_loss(const Arg& predictions, const Arg& targets, double delta = 1,
                 Reduction reduction = Reduction::mean);

}  // namespace troupe
