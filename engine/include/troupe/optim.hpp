#pragma once

#include <variant>
#include <vector>

#include <troupe/graph.hpp>
#include <troupe/schedule.hpp>

/// Optimizers. The formulas are PyTorch's.
namespace troupe::optim {

struct Sgd {
  Schedule rate = 0.01;
  double momentum = 0;
  bool nesterov = false;
};

struct RmsProp {
  Schedule rate = 0.001;
  double alpha = 0.99;  ///< How much of the running mean of squared gradients an update keeps.
  double epsilon = 1e-8;
};

struct Adam {
  Schedule rate = 0.001;
  double beta1 = 0.9;    ///< How much of the running mean of gradients an update keeps.
  double beta2 = 0.999;  ///< The same, for squared gradients.
  double epsilon = 1e-8;
  double weight_decay = 0;  ///< Decoupled, which makes this AdamW.
};

/// The algorithm of an `Optimizer`, with its settings. Later releases may add alternatives.
using Rule = std::variant<Sgd, RmsProp, Adam>;

/// Builds updates (see `assign`) that move `parameters` against their gradients. Its own state
/// is a set of variables in `scope`, so a snapshot of the graph's variables includes it.
class Optimizer {
 public:
  Optimizer(const Graph& scope, std::vector<Variable> parameters, Rule rule);

  /// An update from one gradient for each parameter. It starts from what the parameters hold when
  /// it commits, and makes one pass over their memory.
  Value apply(const std::vector<Value>& gradients,
              std::source_location where = std::source_location::current()) const;
  /// `apply(gradients(loss, parameters))`.
  Value minimize(const Arg& loss) const;

  /// The number of updates so far, as an i64 scalar.
  const Variable& steps() const noexcept { return steps_; }

 private:
  Rule rule_;
  Variable steps_;
  std::vector<Variable> parameters_;
  std::vector<Variable> moments_;
};

/// The L2 norm of all of `values` together.
Value global_norm(const std::vector<Value>& values);

/// Scales all of `gradients` by `min(1, max_norm / (global_norm + 1e-6))`.
std::vector<Value> clip_by_global_norm(const std::vector<Value>& gradients, double max_norm);

}  // namespace troupe::optim
