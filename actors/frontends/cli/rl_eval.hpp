#pragma once

#include <troupe/runtime.hpp>

#include "options.hpp"

namespace troupe::cli {

/// `troupe rl --eval`: runs episodes with the most likely actions of a checkpoint's policy, and
/// prints their returns. Returns the exit status.
int evaluate_agent(const Runtime& runtime, const RlOptions& options);

}  // namespace troupe::cli
