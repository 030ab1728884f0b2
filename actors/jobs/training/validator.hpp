#pragma once

#include <map>
#include <optional>
#include <string>

#include "actors/jobs/training/training_config.hpp"

namespace troupe::detail {

/// Computes `Objective::metrics` over the validation pipeline. In a cluster each rank takes its
/// share of every batch.
class Validator {
 public:
  /// `config` must outlive the validator.
  Validator(const Parent& parent, const TrainingConfig& config, std::optional<Channel> ranks);

  /// A collective. Gives each metric's mean over all validation rows, by its tag. The result is
  /// empty if the training has no validation pipeline.
  Task<std::map<std::string, double>> run(const Session& session);
  /// A text by which ranks can compare their validation pipelines.
  std::string describe() const;

 private:
  const Objective& objective_;
  std::optional<Channel> ranks_;
  std::optional<InputStage> batches_;
};

}  // namespace troupe::detail
