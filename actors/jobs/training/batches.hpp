#pragma once

#include <optional>
#include <string>

#include <troupe/training.hpp>

#include "actors/net/channel.hpp"

// How batches get from a pipeline into a run, for training and for validation alike.
namespace troupe::detail {

/// A stage that gives this rank's rows of each batch of `pipeline`.
InputStage make_input_stage(const Parent& parent, std::string name, const Pipeline& pipeline,
                            const std::optional<Channel>& ranks);

/// The stage's next batch, or nothing at the end of its pass.
Task<std::optional<Record>> next_batch(const InputStage& stage);

/// Feeds the tensors of `batch` to `objective.inputs`, and `draw` to `objective.draw`.
Feeds feeds_for(const Objective& objective, const Record& batch, std::int64_t draw);

}  // namespace troupe::detail
