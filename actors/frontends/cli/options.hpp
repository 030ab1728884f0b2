#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <troupe/checkpoint.hpp>
#include <troupe/dataset.hpp>
#include <troupe/device.hpp>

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

/// The flags of every command that computes.
struct ComputeOptions : InfoOptions {
  Device device;
  bool allow_tf32 = false;
};

/// The flags of every command that trains.
struct LearnOptions : ComputeOptions {
  std::filesystem::path logdir;
  std::int64_t liveness = 60;  ///< In seconds.
};

/// What is left unset comes from the checkpoint when a run resumes.
struct TrainOptions : LearnOptions {
  std::optional<std::filesystem::path> data;
  DatasetOptions reading{.labels = Labels::infer};
  std::optional<std::string> model;
  std::optional<std::int64_t> batch;
  std::optional<int> workers;
  std::optional<std::uint64_t> seed;
  std::optional<std::int64_t> epochs;
  std::int64_t checkpoint_every = 0;
  bool async = false;
};

struct RlOptions : LearnOptions {
  Metadata settings;  ///< Those of `rl::all_settings` that were given, by name.
  std::optional<std::int64_t> steps;
  std::optional<double> target_return;
  std::int64_t checkpoint_every = 100'000;
  std::int64_t step_deadline = 300;  ///< In seconds.
  std::optional<std::filesystem::path> eval;
  std::int64_t eval_every = 0;
  std::optional<std::int64_t> episodes;
  std::filesystem::path video;
  std::optional<std::int64_t> max_episode_steps;
  std::string python;
};

struct RunOptions : ComputeOptions {
  std::filesystem::path model;
  std::vector<std::string> inputs;
  std::filesystem::path output_directory;
  std::int64_t repeat = 1;
  std::int64_t new_tokens = 0;  ///< If it is not 0, the model is a language model, which generates.
  std::int64_t sequences = 1;
  std::vector<std::int64_t> stop_tokens;
};

struct InspectOptions {
  std::filesystem::path path;
  bool is_dataset = false;  ///< Read even a .npy or .npz file as a data set.
  DatasetOptions reading{.labels = Labels::infer};
  bool json = false;
};

struct ServeOptions {
  std::filesystem::path model;
  std::optional<std::string> name;
  std::string host = "127.0.0.1";
  std::uint16_t port = 8000;
  int threads = 0;
  bool is_on_loop = false;
  std::optional<int> batch_axis;
  std::string pad;
  int pad_axis = 1;
  std::int64_t max_batch = 32;
  std::int64_t max_delay_us = 1000;
  std::int64_t max_waiting = 1024;
  std::int64_t deadline_ms = 5000;
  std::int64_t max_body_bytes = 16 << 20;
  std::optional<std::int64_t> max_upload_bytes;
  std::int64_t max_connections = 1000;
  std::int64_t idle_ms = 30'000;
  std::optional<std::int64_t> max_memory;
  std::int64_t max_cache_bytes = 1 << 30;
  bool allows_loading = false;
};

// Each returns the exit status.
int info(const InfoOptions& options);
int train(const TrainOptions& options);
int run_rl(const RlOptions& options);
int run_model(const RunOptions& options);
int inspect(const InspectOptions& options);
int serve(const ServeOptions& options);

}  // namespace troupe::cli
