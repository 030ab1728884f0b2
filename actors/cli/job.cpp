#include "job.hpp"

#include <fmt/core.h>

#include <charconv>

#include "setup.hpp"

namespace troupe::cli {
namespace {

const std::string& field(const Checkpoint& checkpoint, const char* key) {
  const auto found = checkpoint.metadata.find(key);
  if (found == checkpoint.metadata.end()) {
    throw UsageError(
        fmt::format("the checkpoint is not one of troupe train: it has no \"{}\"", key));
  }
  return found->second;
}

template <class T>
T number(const Checkpoint& checkpoint, const char* key, T least = 0) {
  const std::string& text = field(checkpoint, key);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least) {
    throw UsageError(fmt::format("the checkpoint's \"{}\" cannot be {}", key, text));
  }
  return value;
}

}  // namespace

Job Job::from(const TrainOptions& options, const Dataset& dataset,
              const std::optional<Checkpoint>& resumed) {
  // Other rows would be scaled otherwise, and rows that were trained on could be held out.
  const std::string data =
      fmt::format("{} rows of {} in {} classes, with checksum {:08x}", dataset.train.size(),
                  to_string(dataset.features), dataset.class_names.size(), dataset.checksum);
  if (!resumed) {
    const std::string model = options.model.value_or("mlp");
    return {model, data, options.seed.value_or(0),
            options.batch.value_or(model == "cnn" ? 64 : 128),
            options.workers.value_or(options.device.is_cpu() ? 4 : 1)};
  }
  Job job{field(*resumed, "model"), field(*resumed, "data"),
          number<std::uint64_t>(*resumed, "seed"),
          options.batch.value_or(number<std::int64_t>(*resumed, "batch", 1)),
          options.workers.value_or(number<int>(*resumed, "workers", 1))};
  require_same("model", job.model, options.model.value_or(job.model));
  require_same("seed", std::to_string(job.seed), std::to_string(options.seed.value_or(job.seed)));
  require_same("data", job.data, data);
  return job;
}

Metadata Job::metadata() const {
  return {{"model", model},
          {"data", data},
          {"seed", std::to_string(seed)},
          {"batch", std::to_string(batch)},
          {"workers", std::to_string(workers)}};
}

}  // namespace troupe::cli
