#pragma once

#include <troupe/graph.hpp>

namespace troupe::rl {

/// What came of each step of a rollout. All have one shape, with time first.
struct Outcomes {
  Value reward;
  Value value;       ///< Of the observation that the step started from.
  Value next_value;  ///< Of the one that it led to, before any reset.
  Value terminated;  ///< Booleans. The episode has ended, and nothing more can be earned.
  Value truncated;   ///< Booleans. It was cut short, so `next_value` stands for the rest.
};

/// In the shape of the outcomes. No gradient flows back through them.
struct Targets {
  Value advantage;  ///< How much better the action did than was expected.
  Value value;      ///< What the value function should learn.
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
  double c_bar = 1;       ///< That in the trace.
  double pg_rho_bar = 1;  ///< That in the advantage.
};

/// V-trace (Espeholt et al., 2018). `log_ratio` is each action's log-probability under the policy
/// that is learning, less that under the one that played.
Targets vtrace(const Outcomes& outcomes, const Arg& log_ratio, const VtraceOptions& options = {});

}  // namespace troupe::rl
