#include "train_settings.hpp"

#include <fmt/core.h>

#include <charconv>

#include "setup.hpp"

namespace troupe::cli {
namespace {

const std::string& field(const Metadata& saved, const char* key) {
  const auto found = saved.find(key);
  if (found == saved.end()) {
    throw UsageError(
        fmt::format("the checkpoint is not one of troupe train: it has no \"{}\"", key));
  }
  return found->second;
}

template <class T>
T number(const Metadata& saved, const char* key, T least = 0) {
  const std::string& text = field(saved, key);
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

DatasetOptions TrainSettings::dataset_options(const TrainOptions& options,
                                              const std::optional<Metadata>& saved) {
  DatasetOptions reading = options.reading;
  reading.hold_out = 0.2;
  reading.seed = options.seed.value_or(0);
  if (!saved) return reading;
  reading.seed = number<std::uint64_t>(*saved, "seed");
  require_same("seed", std::to_string(reading.seed),
               std::to_string(options.seed.value_or(reading.seed)));
  reading.as_release_0_1 = !saved->contains("task");
  const Labels labels =
      !reading.as_release_0_1 && field(*saved, "task") == task_name(Labels::values)
          ? Labels::values
          : Labels::classes;
  if (reading.labels != Labels::infer)
    require_same("task", task_name(labels), task_name(reading.labels));
  reading.labels = labels;
  return reading;
}

TrainSettings TrainSettings::from(const TrainOptions& options, const Dataset& dataset,
                                  std::uint64_t seed, const std::optional<Metadata>& saved) {
  // A resumed run must have the same data. Other data would change the features' scaling, and could
  // put rows that were trained on into the test set.
  const std::string data = fmt::format(
      "{} rows of {}{}, with checksum {:08x}",
      dataset.train.size() + (dataset.is_held_out ? dataset.test.size() : 0),
      to_string(dataset.features),
      dataset.labels == Labels::classes ? fmt::format(" in {} classes", dataset.class_names.size())
                                        : "",
      dataset.checksum);
  if (!saved) {
    const std::string model = options.model.value_or("mlp");
    const std::int64_t batch = options.batch.value_or(model == "cnn"            ? usual_batch / 2
                                                      : is_small_table(dataset) ? small_batch
                                                                                : usual_batch);
    return {.model = model,
            .data = data,
            .seed = seed,
            .batch = batch,
            .workers = options.workers.value_or(options.device.is_cpu() ? 4 : 1),
            .task = task_name(dataset.labels),
            .epochs = options.epochs.value_or(default_epochs(dataset, batch))};
  }
  TrainSettings settings{.model = field(*saved, "model"),
                         .data = field(*saved, "data"),
                         .seed = number<std::uint64_t>(*saved, "seed"),
                         .batch = options.batch.value_or(number<std::int64_t>(*saved, "batch", 1)),
                         .workers = options.workers.value_or(number<int>(*saved, "workers", 1))};
  require_same("model", settings.model, options.model.value_or(settings.model));
  require_same("seed", std::to_string(settings.seed), std::to_string(seed));
  require_same("data", settings.data, data);
  if (saved->contains("task")) settings.task = field(*saved, "task");
  settings.epochs = options.epochs.value_or(settings.task ? default_epochs(dataset, settings.batch)
                                                          : usual_epochs);
  return settings;
}

Metadata TrainSettings::metadata() const {
  Metadata metadata{{"model", model},
                    {"data", data},
                    {"seed", std::to_string(seed)},
                    {"batch", std::to_string(batch)},
                    {"workers", std::to_string(workers)}};
  if (task) metadata["task"] = *task;
  return metadata;
}

}  // namespace troupe::cli
