#pragma once

#include <chrono>
#include <map>
#include <string>
#include <variant>
#include <vector>

// What a `SummaryWriter` logs, besides numbers, text and tensors.
namespace troupe {

/// When an event happened. Event files hold it as seconds since 1970.
using EventTime = std::chrono::sys_time<std::chrono::duration<double>>;

/// A histogram whose values have already been counted.
struct BinnedHistogram {
  double min = 0;
  double max = 0;
  double count = 0;
  double sum = 0;
  double sum_of_squares = 0;
  std::vector<double> limits{};  ///< The upper edge of each bin, in rising order.
  std::vector<double> counts{};  ///< How many values each bin holds.
};

using Hyperparameter = std::variant<bool, double, std::string>;
/// A job's settings, by name.
using Hyperparameters = std::map<std::string, Hyperparameter>;

/// One run of a sweep, as a row of TensorBoard's HParams table.
struct Trial {
  Hyperparameters values{};
  /// The run's scalars that the table shows. If no run chooses any, it shows them all.
  std::vector<std::string> metric_tags{};
  /// For some of `values`, all that the sweep tries. The table offers them as filters.
  std::map<std::string, std::vector<Hyperparameter>> domains{};
  bool has_succeeded = false;  ///< Otherwise the table gives the run's status as unknown.
};

}  // namespace troupe
