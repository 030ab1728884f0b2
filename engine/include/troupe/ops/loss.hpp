#pragma once

#include <cstdint>

#include <troupe/graph.hpp>

namespace troupe {

/// How the losses of single examples are combined.
enum class Reduction : std::uint8_t { mean, sum, none };

/// Softmax cross-entropy over the last axis of `logits`. `labels` are probabilities shaped like
/// `logits`, or integer classes without that axis. A class outside the range fails the run.
Value cross_entropy(const Arg& logits, const Arg& labels, Reduction reduction = Reduction::mean);

// In these, both operands have the same shape: a broadcast here is nearly always a mistake.
Value sigmoid_cross_entropy(const Arg& logits, const Arg& targets,
                            Reduction reduction = Reduction::mean);
Value mse_loss(const Arg& predictions, const Arg& targets, Reduction reduction = Reduction::mean);
Value huber_loss(const Arg& predictions, const Arg& targets, double delta = 1,
                 Reduction reduction = Reduction::mean);

}  // namespace troupe
