#include "actors/jobs/rl/carried_state.hpp"

#include "engine/tensor/shapes.hpp"

namespace troupe::detail {

CarriedState::CarriedState(const rl::Model& model, std::int64_t environments)
    : input_(model.state) {
  if (input_) state_ = Tensor::full({f32, with_dim(input_.shape(), 0, environments)}, 0);
}

void CarriedState::feed(const rl::Collector& collector, Feeds& feeds) {
  if (!input_) return;
  state_ = Tensor::generate<float>(state_.shape(), [&](std::span<float> out) {
    std::ranges::copy(state_.values<float>(), out.begin());
    const Index size = state_.shape()[1];
    for (Index row = 0; row < state_.shape()[0]; ++row) {
      if (collector.is_starting(row)) std::ranges::fill(out.subspan(row * size, size), 0.F);
    }
  });
  feeds.push_back({input_, state_});
}

void CarriedState::take(Record& results) {
  if (input_) results.push_back(std::exchange(state_, results.back()));
}

void CarriedState::set_states(rl::Trajectory& trajectory) const {
  if (!input_) return;
  Record& extras = trajectory.extras;
  const std::span<const float> before = extras.back().values<float>();
  const std::span<const float> after = extras[extras.size() - 2].values<float>();
  const std::span<const Index> next_rows = trajectory.next_rows.values<Index>();
  const Index steps = std::ssize(next_rows);
  const Index size = state_.shape()[1];
  const Shape shape{steps + trajectory.final_observations.shape()[0], size};
  trajectory.states = Tensor::generate<float>(shape, [&](std::span<float> out) {
    std::ranges::copy(before, out.begin());
    for (Index row = 0; row < steps; ++row) {
      if (next_rows[row] >= steps)
        std::ranges::copy(after.subspan(row * size, size), out.begin() + (next_rows[row] * size));
    }
  });
  extras.resize(extras.size() - 2);
}

}  // namespace troupe::detail
