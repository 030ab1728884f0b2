#include "actors/jobs/rl/status_payload.hpp"

#include <array>
#include <bit>

namespace troupe::detail {
namespace {

/// The payload's numbers. Its named tensors are the losses.
struct StatusNumbers {
  std::int64_t steps;
  std::int64_t version;
  std::int64_t episodes;
  std::int64_t max_lag;
  std::int64_t dropped;
  std::int64_t solved;
  std::int64_t has_mean_return;
  double mean_return;
  double steps_per_second;
};
using StatusWords = std::array<std::int64_t, sizeof(StatusNumbers) / sizeof(std::int64_t)>;

}  // namespace

Payload payload_of(const rl::AgentStatus& status) {
  const auto words =
      std::bit_cast<StatusWords>(StatusNumbers{.steps = status.steps,
                                               .version = status.version,
                                               .episodes = status.episodes,
                                               .max_lag = status.max_lag,
                                               .dropped = status.dropped,
                                               .solved = status.solved ? 1 : 0,
                                               .has_mean_return = status.mean_return ? 1 : 0,
                                               .mean_return = status.mean_return.value_or(0),
                                               .steps_per_second = status.steps_per_second});
  Payload payload{.numbers = {words.begin(), words.end()}};
  for (const auto& [tag, loss] : status.losses) payload.add({{tag, scalar(loss)}});
  return payload;
}

void update_status(const Payload& payload, rl::AgentStatus& status) {
  StatusWords words{};
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = payload.numbers.at(i);
  const auto numbers = std::bit_cast<StatusNumbers>(words);
  status.steps = numbers.steps;
  status.version = numbers.version;
  status.episodes = numbers.episodes;
  status.max_lag = numbers.max_lag;
  status.dropped = numbers.dropped;
  status.solved = numbers.solved != 0;
  if (numbers.has_mean_return != 0) status.mean_return = numbers.mean_return;
  status.steps_per_second = numbers.steps_per_second;
  for (const auto& [tag, loss] : payload.named()) status.losses[tag] = loss.item<double>();
}

}  // namespace troupe::detail
