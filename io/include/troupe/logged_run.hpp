#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace troupe {

/// What one run's event files hold, by tag. Values that a later `mark_start` makes TensorBoard
/// forget are left out. A step that was logged twice is there twice.
struct LoggedRun {
  /// Steps and their values, in the order that they were logged.
  template <class T>
  using Series = std::vector<std::pair<std::int64_t, T>>;

  /// Statistics of the finite values. TensorFlow 2 stores no sums, which are then NaN.
  struct Histogram {
    double min = 0;
    double max = 0;
    double count = 0;
    double sum = 0;
    double sum_of_squares = 0;
  };

  std::map<std::string, Series<float>> scalars{};
  std::map<std::string, Series<Histogram>> histograms{};
  std::map<std::string, Series<std::string>> texts{};
  std::map<std::string, Series<std::string>> images{};  ///< As PNG.
  std::vector<std::string> graph_nodes{};  ///< The names in the last graph that was logged.
  /// A line for each file that ends in a torn or damaged record, which says where that record is.
  std::vector<std::string> damage{};
};

/// Reads these kinds of summaries as troupe, TensorFlow and PyTorch write them, and passes over
/// others. A directory that does not exist holds nothing. It blocks, so call it from a plain
/// thread.
LoggedRun read_logged_run(const std::filesystem::path& directory);

}  // namespace troupe
