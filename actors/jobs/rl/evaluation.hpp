#pragma once

#include <stop_token>

#include <troupe/rl/evaluation.hpp>

namespace troupe::detail {

/// As `rl::async_evaluate`, but it fails with `Errc::cancelled` as soon as `stop` is requested,
/// even in the middle of a slow step.
Task<rl::Evaluation> evaluate_until(std::stop_token stop, Parent parent, Session session,
                                    rl::Model model, rl::EnvironmentSpec spec,
                                    rl::EvaluationOptions options);

}  // namespace troupe::detail
