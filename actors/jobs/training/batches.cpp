#include "actors/jobs/training/batches.hpp"

#include "actors/services/queues/input_stage_state.hpp"
#include "actors/services/queues/records.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {

InputStage make_input_stage(const Parent& parent, std::string name, const Pipeline& pipeline,
                            const std::optional<Channel>& ranks) {
  InputStage stage(parent, std::move(name), pipeline);
  if (ranks) InputStageState::of(stage).share(ranks->rank(), ranks->size());
  return stage;
}

Task<std::optional<Record>> next_batch(const InputStage& stage) {
  try {
    Record batch = co_await stage.async_pop();
    co_return batch;
  } catch (const Error& error) {
    if (!is_end_of_input(error)) throw;
  }
  co_return std::nullopt;
}

Feeds feeds_for(const Objective& objective, const Record& batch, std::int64_t draw) {
  if (batch.size() != objective.inputs.size()) {
    fail(Errc::invalid_argument, "a batch has {} tensors, but the objective has {} inputs",
         batch.size(), objective.inputs.size());
  }
  Feeds feeds;
  for (std::size_t i = 0; i < batch.size(); ++i) feeds.push_back({objective.inputs[i], batch[i]});
  if (objective.draw) feeds.push_back({objective.draw, scalar(draw)});
  return feeds;
}

}  // namespace troupe::detail
