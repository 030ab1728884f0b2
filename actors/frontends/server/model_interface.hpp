#pragma once

#include <string>
#include <vector>

#include "actors/frontends/server/model_config.hpp"

namespace troupe::server {

/// Whether its first axis is open, or its rank is unknown.
bool may_have_rows(const Port& port);

/// A model's inputs and outputs as its clients see them: those of its file, as its configuration
/// narrows and reshapes them.
class ModelInterface {
 public:
  /// Throws `Errc::invalid_argument` if `config` does not describe `model`.
  ModelInterface(const ModelConfig& config, const Predictor& model);

  /// Each has a `dtype`. One that is not reshaped has no `shape` if its rank is unknown.
  const std::vector<TensorConfig>& inputs() const { return inputs_; }
  const std::vector<TensorConfig>& outputs() const { return outputs_; }

  /// Checks a request against the configuration, and reshapes it for the model. Returns its number
  /// of rows, which is 1 for a model with no `max_batch_size`.
  std::int64_t to_model(NamedTensors& inputs) const;
  /// Reshapes an answer for the client, and drops the outputs that are not served.
  void to_client(NamedTensors& outputs) const;

 private:
  std::int64_t max_batch_size_;
  bool has_declared_inputs_;
  bool has_declared_outputs_;
  std::vector<TensorConfig> inputs_;
  std::vector<TensorConfig> outputs_;
  // Those whose dims the configuration gives. Runs are not held to the shapes in a model's file.
  std::set<std::string> shaped_outputs_;
};

}  // namespace troupe::server
