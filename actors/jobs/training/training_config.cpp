#include "actors/jobs/training/training_config.hpp"

#include "engine/tensor/fail.hpp"

namespace troupe::detail {

TrainingConfig::TrainingConfig(Graph given_graph, Objective given_objective,
                               TrainingOptions given_options, bool has_other_ranks)
    : graph(std::move(given_graph)),
      objective(std::move(given_objective)),
      options(std::move(given_options)) {
  if (options.async && has_other_ranks)
    fail(Errc::invalid_argument, "asynchronous workers share one store, and so need a single rank");
  if (options.workers < 1 || options.log_every < 1 ||
      std::min({options.epochs, options.max_steps.value_or(0), options.checkpoint_every}) < 0) {
    fail(Errc::invalid_argument,
         "training needs workers and log_every of at least 1, and no negative count");
  }
  if (!objective.loss || objective.loss.shape().size() != 1)
    fail(Errc::invalid_argument, "training needs a loss that is one number");
  for (const auto& [key, value] : options.metadata) {
    if (key == "epoch" || key == "row" || key.starts_with("training."))
      fail(Errc::invalid_argument, "the metadata key \"{}\" is reserved", key);
  }
}

JobSettings TrainingConfig::job_settings() const {
  std::vector<Value> computed = objective.inputs;
  computed.push_back(objective.loss);
  computed.insert(computed.end(), objective.updates.begin(), objective.updates.end());
  for (const auto& metric : objective.metrics) computed.push_back(metric.second);
  JobSettings all = settings_of(graph, computed);
  all.insert({{"checkpoint_every", std::to_string(options.checkpoint_every)},
              {"device", options.device.is_cpu() ? "cpu" : "cuda"},  // They round differently.
              {"epochs", std::to_string(options.epochs)},
              {"log_every", std::to_string(options.log_every)},
              {"logdir", options.logdir},
              {"max_gradient_norm", text_of(options.max_gradient_norm)},
              {"max_steps", text_of(options.max_steps)},
              {"the optimizer", text_of(options.optimizer)},
              {"workers", std::to_string(options.workers)}});
  add_metadata(all, options.metadata);
  return all;
}

}  // namespace troupe::detail
