#include "train_settings.hpp"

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

/// A small table gets a small batch and more epochs, so as to take this many steps.
constexpr std::int64_t enough_steps = 400;
constexpr std::int64_t usual_epochs = 5;
constexpr std::int64_t usual_batch = 128;
constexpr std::int64_t small_batch = 32;

bool is_small_table(const Dataset& data) {
  return data.features.shape.rank() == 1 &&
         data.train.size() * usual_epochs < enough_steps * usual_batch;
}

std::int64_t default_epochs(const Dataset& data, std::int64_t batch) {
  const std::int64_t steps = (data.train.size() + batch - 1) / batch;
  return std::max(usual_epochs, is_small_table(data) ? (enough_steps + steps - 1) / steps : 0);
}

}  // namespace

DatasetOptions Job::reading(const TrainOptions& options, const std::optional<Checkpoint>& resumed) {
  DatasetOptions reading = options.reading;
  reading.hold_out = 0.2;
  reading.seed = options.seed.value_or(0);
  if (!resumed) return reading;
  reading.seed = number<std::uint64_t>(*resumed, "seed");
  require_same("seed", std::to_string(reading.seed),
               std::to_string(options.seed.value_or(reading.seed)));
  reading.as_release_0_1 = !resumed->metadata.contains("task");
  const Labels saved =
      !reading.as_release_0_1 && field(*resumed, "task") == task_name(Labels::values)
          ? Labels::values
          : Labels::classes;
  if (reading.labels != Labels::infer)
    require_same("task", task_name(saved), task_name(reading.labels));
  reading.labels = saved;
  return reading;
}

Job Job::from(const TrainOptions& options, const Dataset& dataset,
              const std::optional<Checkpoint>& resumed) {
  // Other rows would be scaled otherwise, and rows that were trained on could be held out.
  const std::string data = fmt::format(
      "{} rows of {}{}, with checksum {:08x}",
      dataset.train.size() + (dataset.is_held_out ? dataset.test.size() : 0),
      to_string(dataset.features),
      dataset.labels == Labels::classes ? fmt::format(" in {} classes", dataset.class_names.size())
                                        : "",
      dataset.checksum);
  if (!resumed) {
    const std::string model = options.model.value_or("mlp");
    const std::int64_t batch = options.batch.value_or(model == "cnn"            ? usual_batch / 2
                                                      : is_small_table(dataset) ? small_batch
                                                                                : usual_batch);
    return {.model = model,
            .data = data,
            .seed = options.reading.seed,
            .batch = batch,
            .workers = options.workers.value_or(options.device.is_cpu() ? 4 : 1),
            .task = task_name(dataset.labels),
            .epochs = options.epochs.value_or(default_epochs(dataset, batch))};
  }
  Job job{field(*resumed, "model"), field(*resumed, "data"),
          number<std::uint64_t>(*resumed, "seed"),
          options.batch.value_or(number<std::int64_t>(*resumed, "batch", 1)),
          options.workers.value_or(number<int>(*resumed, "workers", 1))};
  require_same("model", job.model, options.model.value_or(job.model));
  require_same("seed", std::to_string(job.seed), std::to_string(options.reading.seed));
  require_same("data", job.data, data);
  if (resumed->metadata.contains("task")) job.task = field(*resumed, "task");
  job.epochs =
      options.epochs.value_or(job.task ? default_epochs(dataset, job.batch) : usual_epochs);
  return job;
}

Metadata Job::metadata() const {
  Metadata metadata{{"model", model},
                    {"data", data},
                    {"seed", std::to_string(seed)},
                    {"batch", std::to_string(batch)},
                    {"workers", std::to_string(workers)}};
  if (task) metadata["task"] = *task;
  return metadata;
}

}  // namespace troupe::cli
