#pragma once

#include <troupe/rl/collector.hpp>
#include <troupe/rl/model.hpp>

namespace troupe::detail {

/// Carries a recurrent model's state from step to step, for the environments of one collector. For
/// any other model, its functions do nothing.
class CarriedState {
 public:
  CarriedState(const rl::Model& model, std::int64_t environments);

  /// Adds the state for this step to `feeds`. It is zero where an episode starts.
  void feed(const rl::Collector& collector, Feeds& feeds);
  /// `results` end in the next state, which is kept. This step's state is added after it, so that
  /// the collector records both as extras.
  void take(Record& results);
  /// Turns those two extras into `trajectory.states`.
  void set_states(rl::Trajectory& trajectory) const;

 private:
  Value input_;
  Tensor state_;
};

}  // namespace troupe::detail
