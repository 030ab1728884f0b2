#pragma once

#include <troupe/op.hpp>

namespace troupe::detail {

/// An i64 scalar for `RandomKey::draw`, which is 0 the first time that it is computed, and then 1,
/// 2 and so on. It is for models whose random ops have no input that tells one run from another.
///
/// It is no `Builtin`, so a plan never folds it or merges it with another. It would not give the
/// same number again, so a branch or a loop that holds one has no gradient.
Value next_draw(const Graph& graph);
bool is_next_draw(const Op& op);

}  // namespace troupe::detail
