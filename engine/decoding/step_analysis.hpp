#pragma once

#include "engine/decoding/step_builder.hpp"

namespace troupe::detail {

/// The logits of the rows that the i64 vector `wanted` lists. The ops after the last attention are
/// computed only for those rows, which saves a prompt most of its product with the vocabulary.
///
/// Throws an `Error` that names an op, unless each row's logits are shown to depend neither on the
/// other rows, nor on how far its sequence is padded. The masks are left to `probe_masks`.
Value logits_of_rows(const StepGraph& step, const Value& wanted);

/// Throws unless the masks are the same for a row alone as for one that is padded beside another.
/// Models build masks in too many ways to analyse, so this computes them, at positions that grow
/// geometrically up to `position_limit` or, if that is 0, to about 100,000.
void probe_masks(const StepGraph& step, Index position_limit);

/// How many positions the step's tables have, such as those of position embeddings. It is 0 if no
/// such table is found.
Index position_limit(const StepGraph& step);

}  // namespace troupe::detail
