#pragma once

#include <troupe/graph.hpp>

#include "engine/tensor/shapes.hpp"

namespace troupe::detail {

/// The f32 `[rows, classes]` probabilities that agree best with those of one class against another.
/// `pairwise` has a column for each pair of classes, in the order (0, 1), (0, 2), ..., (1, 2), ...,
/// which holds the probability of the pair's first class.
///
/// This is the second method of Wu, Lin and Weng. It stops where LIBSVM does, which is well short
/// of f32's precision, because models are expected to give LIBSVM's results.
Value couple_pairwise(const Arg& pairwise, Index classes);

}  // namespace troupe::detail
