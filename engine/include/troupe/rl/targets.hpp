#pragma once

#include <troupe/graph.hpp>

namespace troupe::rl {

/// The outcome of each step of a rollout. All members have the same shape, whose first axis is
/// time.
struct Outcomes {
  Value reward{};
  Value value{};       ///< The value of the observation that the step started from.
  Value next_value{};  ///< The value of the observation that the step led to, before any reset.
  Value terminated{};  ///< Booleans. The episode has ended, and nothing more can be earned.
  /// Booleans. The episode was cut short, so `next_value` estimates the rest.
  Value truncated{};
};

/// Training targets, shaped like the outcomes. No gradient flows back through them.
struct Targets {
  Value advantage{};  ///< How much better the action did than was expected.
  Value value{};      ///< What the value function should learn.
};

struct GaeOptions {
  double gamma = 0.99;   ///< The discount, from 0 to 1.
  double lambda = 0.95;  ///< From 0, which looks one step ahead, to 1, which looks to the end.
};

/// Generalised advantage estimation (Schulman et al., 2016).
Targets gae(const Outcomes& outcomes, const GaeOptions& options = {});

struct VtraceOptions {
  double gamma = 0.99;    ///< As in `GaeOptions`.
  double lambda = 1;      ///< As in `GaeOptions`.
  double rho_bar = 1;     ///< The cap on the importance ratio in the value target.
  double c_bar = 1;       ///< The cap on the ratio in the trace coefficients.
  double pg_rho_bar = 1;  ///< The cap on the ratio in the advantage.
};

/// V-trace (Espeholt et al., 2018). `log_ratio` is each action's log-probability under the policy
/// that is learning, minus its log-probability under the policy that collected it.
Targets vtrace(const Outcomes& outcomes, const Arg& log_ratio, const VtraceOptions& options = {});

}  // namespace troupe::rl
