#pragma once

#include "engine/decoding/step_builder.hpp"

namespace troupe::detail {

/// The logits of the rows that the i64 vector `wanted` lists. The ops after the last attention are
/// computed only for those rows, which saves a prompt most of its product with the vocabulary.
///
/// Throws an `Error` that names an op, unless each row's logits are shown to depend neither on the
/// other rows, nor on how far its sequence is padded. The masks are trusted to allow for both.
Value logits_of_rows(const StepGraph& step, const Value& wanted);

/// How many positions the step's tables have, such as those of position embeddings. It is 0 if no
/// such table is found.
Index position_limit(const StepGraph& step);

}  // namespace troupe::detail
