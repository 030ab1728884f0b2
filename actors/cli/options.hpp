#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>

namespace troupe::cli {

enum ExitStatus : std::uint8_t { done = 0, run_failed = 1, bad_usage = 2, after_signal = 128 };

/// A fault in the command line or in the user's files, found before any work is done.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct InfoOptions {
  int threads = 0;
  bool json = false;
};

/// What is left unset comes from the checkpoint when a run resumes.
struct TrainOptions {
  std::optional<std::filesystem::path> data;
  std::optional<std::string> model;
  std::optional<std::int64_t> batch;
  std::optional<int> workers;
  std::optional<std::uint64_t> seed;
  std::int64_t epochs = 5;
  std::int64_t checkpoint_every = 0;
  bool async = false;
  int threads = 0;
  std::string device = "cpu";
  std::filesystem::path logdir;
  bool json = false;
};

// Each returns the exit status.
int info(const InfoOptions& options);
int train(const TrainOptions& options);

}  // namespace troupe::cli
