#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <troupe/batcher.hpp>

namespace troupe::server {

/// An input or an output, as config.pbtxt declares it. Its shapes include the batch axis.
struct TensorConfig {
  std::string name{};
  std::optional<DType> dtype{};
  std::optional<Shape> shape{};    ///< As clients see it.
  std::optional<Shape> reshape{};  ///< As the model sees it, if that differs.
  bool is_optional = false;
  std::string format = "FORMAT_NONE";  ///< Only passed on to clients.
  std::string label_file{};
};

/// Which of a model's versions are served.
struct VersionPolicy {
  std::optional<std::int64_t> latest = 1;  ///< How many of the highest. If it is unset, all.
  std::set<std::int64_t> specific{};       ///< If there are any, these instead.

  /// Throws `Errc::not_found` if it would choose none, or needs one that is not `present`.
  std::set<std::int64_t> choose(const std::set<std::int64_t>& present) const;
};

/// How one model is served. The command's flags give the defaults, and config.pbtxt changes them.
struct ModelConfig {
  std::string name{};
  std::string file = "model.onnx";  ///< In each version's folder.
  VersionPolicy versions{};
  /// If it is not 0, the first axis of every input is a batch of at most this many rows.
  std::int64_t max_batch_size = 0;
  std::vector<TensorConfig> inputs{};
  std::vector<TensorConfig> outputs{};  ///< If there are any, clients get no others.
  Device device{};
  BatcherOptions batching{.shed_load = true};
  std::chrono::microseconds deadline = std::chrono::seconds(5);
  std::int64_t max_cache_bytes = std::int64_t{1} << 30;
  /// The settings that only tune the speed of ONNX Runtime or of Triton, and have no effect here.
  std::set<std::string> unused{};
};

/// Applies the text of a config.pbtxt to `defaults`. Throws, naming the line and the field, if the
/// text is damaged or has a setting that would not be honoured.
ModelConfig parse_model_config(std::string_view text, ModelConfig defaults);

/// Reads a list such as `input_ids=0,attention_mask=0`. Throws `Errc::invalid_argument`.
std::map<std::string, Scalar> parse_fills(std::string_view list);

/// The name that config.pbtxt has for an element type, such as "TYPE_FP32".
std::string config_type_of(DType dtype);

}  // namespace troupe::server
