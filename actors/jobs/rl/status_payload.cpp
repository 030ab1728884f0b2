#include "actors/jobs/rl/status_payload.hpp"

#include <array>
#include <bit>
#include <cmath>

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
  double steps_per_second;
  double mean_return;  // These three are NaN for none.
  double eval_return;
  double best_eval_return;
};
using StatusWords = std::array<std::int64_t, sizeof(StatusNumbers) / sizeof(std::int64_t)>;

std::optional<double> unless_nan(double number) {
  return std::isnan(number) ? std::nullopt : std::optional(number);
}

}  // namespace

Payload payload_of(const rl::AgentStatus& status) {
  const auto words = std::bit_cast<StatusWords>(
      StatusNumbers{.steps = status.steps,
                    .version = status.version,
                    .episodes = status.episodes,
                    .max_lag = status.max_lag,
                    .dropped = status.dropped,
                    .solved = status.solved ? 1 : 0,
                    .steps_per_second = status.steps_per_second,
                    .mean_return = status.mean_return.value_or(NAN),
                    .eval_return = status.eval_return.value_or(NAN),
                    .best_eval_return = status.best_eval_return.value_or(NAN)});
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
  status.mean_return = unless_nan(numbers.mean_return);
  status.eval_return = unless_nan(numbers.eval_return);
  status.best_eval_return = unless_nan(numbers.best_eval_return);
  status.steps_per_second = numbers.steps_per_second;
  for (const auto& [tag, loss] : payload.named()) status.losses[tag] = loss.item<double>();
}

}  // namespace troupe::detail
