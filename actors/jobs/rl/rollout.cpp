#include "actors/jobs/rl/rollout.hpp"

#include <array>

// A record is the trajectory's extras, its states if it has any, its other tensors, the returns of
// its episodes, and last some integers: the worker, the version, whether there are states, and
// then the length and the end of each episode.
namespace troupe::detail {
namespace {

using rl::Trajectory;
constexpr std::array sent_tensors{&Trajectory::observations, &Trajectory::actions,
                                  &Trajectory::rewards,      &Trajectory::terminated,
                                  &Trajectory::truncated,    &Trajectory::final_observations,
                                  &Trajectory::next_rows};

}  // namespace

Record Rollout::pack() && {
  std::vector<double> returns;
  std::vector<std::int64_t> integers{worker, version, trajectory.states ? 1 : 0};
  for (const rl::Episode& episode : trajectory.episodes) {
    returns.push_back(episode.total_reward);
    integers.insert(integers.end(), {episode.length, episode.end});
  }
  Record record = std::move(trajectory.extras);
  if (trajectory.states) record.push_back(std::move(trajectory.states));
  for (const auto member : sent_tensors) record.push_back(std::move(trajectory.*member));
  record.push_back(tensor(returns, {std::ssize(returns)}));
  record.push_back(tensor(integers, {std::ssize(integers)}));
  return record;
}

Rollout Rollout::unpack(Record record) {
  const auto take_last = [&] {
    Tensor last = std::move(record.back());
    record.pop_back();
    return last;
  };
  const Tensor header = take_last();
  const Tensor returns = take_last();
  auto next = header.values<std::int64_t>().begin();
  Rollout rollout{.worker = *next++, .version = *next++};
  const bool has_states = *next++ != 0;
  Trajectory& trajectory = rollout.trajectory;
  for (const double total : returns.values<double>())
    trajectory.episodes.push_back({.total_reward = total, .length = *next++, .end = *next++});
  for (std::size_t i = sent_tensors.size(); i-- > 0;) trajectory.*sent_tensors[i] = take_last();
  if (has_states) trajectory.states = take_last();
  trajectory.extras = std::move(record);
  return rollout;
}

}  // namespace troupe::detail
