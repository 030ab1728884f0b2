#include "actors/jobs/rl/status_payload.hpp"

#include <bit>

namespace troupe::detail {

Payload payload_of(const rl::AgentStatus& status) {
  Payload payload{.numbers = {status.steps, status.version, status.episodes, status.max_lag,
                              status.dropped, status.solved ? 1 : 0,
                              std::bit_cast<std::int64_t>(status.steps_per_second)}};
  if (status.mean_return)
    payload.numbers.push_back(std::bit_cast<std::int64_t>(*status.mean_return));
  for (const auto& [tag, loss] : status.losses) payload.add({{tag, scalar(loss)}});
  return payload;
}

void take_progress(const Payload& payload, rl::AgentStatus& status) {
  auto number = payload.numbers.begin();
  for (std::int64_t* count :
       {&status.steps, &status.version, &status.episodes, &status.max_lag, &status.dropped})
    *count = *number++;
  status.solved = *number++ != 0;
  status.steps_per_second = std::bit_cast<double>(*number++);
  if (number != payload.numbers.end()) status.mean_return = std::bit_cast<double>(*number);
  for (const auto& [tag, loss] : payload.named()) status.losses[tag] = loss.item<double>();
}

}  // namespace troupe::detail
