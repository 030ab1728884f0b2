#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <random>
#include <thread>

#include <troupe/checkpoint.hpp>

#include "tests/soak/endurance.hpp"
#include "tests/support/files.hpp"
#include "tests/support/process.hpp"

// If `troupe train` is killed at any moment and then run again, it must leave the same files as a
// run that was never killed.
namespace troupe::endurance {
namespace {

using Seconds = std::chrono::duration<double>;

// An epoch has 11 steps, so some of the checkpoints of every third step fall on an epoch's end.
constexpr const char* last_checkpoint = "checkpoints/step-66.safetensors";
constexpr const char* first_line = "training ";
constexpr const char* last_line = "epoch 6/6  test";

void require_success(const test::Exit& exit) {
  require(exit.status == 0, fmt::format("troupe train ended with {}:\n{}", exit.status, exit.err));
}

/// The steps of each series of scalars or histograms, by run and tag.
std::map<std::string, std::vector<std::int64_t>> logged_under(const fs::path& logdir) {
  std::map<std::string, std::vector<std::int64_t>> all;
  for (const char* name : {".", "workers/w0", "workers/w1"}) {
    const LoggedRun run = read_logged_run(logdir / name);
    for (const auto& [tag, series] : run.scalars)
      all[fmt::format("{}/{}", name, tag)] = steps_of(series);
    for (const auto& [tag, series] : run.histograms)
      all[fmt::format("{}/{}", name, tag)] = steps_of(series);
  }
  return all;
}

std::string listed(const std::vector<std::int64_t>& steps) {
  std::string text;
  for (const std::int64_t step : steps) text += fmt::format(" {}", step);
  return text;
}

/// Where a kill landed, by what it left.
const char* phase_of(const fs::path& logdir) {
  if (fs::exists(logdir / "model.onnx")) return "kills_after_the_end";
  if (fs::exists(logdir / "model.onnx.partial")) return "kills_in_the_export";
  std::vector<std::string> names;
  if (fs::exists(logdir / "checkpoints")) names = test::names_in(logdir / "checkpoints");
  const auto is_partial = [](const std::string& name) { return name.ends_with(".partial"); };
  if (std::ranges::all_of(names, is_partial)) return "kills_before_the_first_checkpoint";
  if (std::ranges::any_of(names, is_partial)) return "kills_in_a_checkpoint";
  return fs::exists(logdir / last_checkpoint) ? "kills_after_the_last_checkpoint"
                                              : "kills_between_checkpoints";
}

/// One model's command, with the results and the times of an unbroken run.
class TrainCommand {
 public:
  TrainCommand(const test::Scratch& scratch, const char* model)
      : data_(scratch / "data"), unbroken_(scratch / model), model_(model) {
    const auto start = std::chrono::steady_clock::now();
    test::Child child(command(unbroken_));
    const bool has_started = child.wait_for(first_line);
    start_up_ = std::chrono::steady_clock::now() - start;
    const bool has_trained = child.wait_for(last_line);
    const auto trained = std::chrono::steady_clock::now();
    require_success(child.finish());
    ending_ = std::chrono::steady_clock::now() - trained;
    whole_ = trained - start + ending_;
    require(has_started && has_trained, "troupe train no longer prints the lines that time a kill");
  }

  /// Starts the command, and kills it after `share` (from 0 to 1) of its usual time. A random
  /// moment would seldom fall in the short start-up or ending, so a fifth of the kills aim at each
  /// of those.
  void kill(const fs::path& logdir, std::int64_t number, double share) const {
    test::Child child(command(logdir));
    Seconds span = whole_;
    if (number % 5 == 1) span = start_up_;
    if (number % 5 == 2 && child.wait_for(last_line)) span = ending_;
    std::this_thread::sleep_for(span * share);
    child.signal(SIGKILL);
    if (const test::Exit exit = child.finish(); exit.status != -SIGKILL) require_success(exit);
  }

  void resume_and_compare(const fs::path& logdir) const {
    require_success(test::Child(command(logdir)).finish());
    const Checkpoint got = read_checkpoint(logdir / last_checkpoint);
    const Checkpoint wanted = read_checkpoint(unbroken_ / last_checkpoint);
    require(got.metadata == wanted.metadata && got.tensors.size() == wanted.tensors.size(),
            "the last checkpoint holds other things");
    for (const auto& [name, tensor] : wanted.tensors)
      require(std::ranges::equal(got.tensors.at(name).bytes(), tensor.bytes()), name + " differs");
    require(test::read_file(logdir / "model.onnx") == test::read_file(unbroken_ / "model.onnx"),
            "model.onnx differs");

    auto logged = logged_under(logdir);
    for (const auto& [tag, steps] : logged_under(unbroken_)) {
      require(
          logged[tag] == steps && std::ranges::adjacent_find(steps) == steps.end(),
          fmt::format("{} has the steps{}, and not{}", tag, listed(logged[tag]), listed(steps)));
    }
  }

 private:
  std::vector<std::string> command(const fs::path& logdir) const {
    // clang-format off
    return {TROUPE_PROGRAM, "train", "--data", data_, "--logdir", logdir, "--model", model_,
            "--epochs", "6", "--batch", "20", "--workers", "2", "--checkpoint-every", "3"};
    // clang-format on
  }

  fs::path data_;
  fs::path unbroken_;
  std::string model_;
  Seconds start_up_{};
  Seconds ending_{};
  Seconds whole_{};
};

}  // namespace

void run_kills(std::int64_t kills, std::uint64_t seed, Report& report) {
  const test::Scratch scratch;
  test::write_banded_images(scratch);
  const std::array commands{TrainCommand(scratch, "mlp"), TrainCommand(scratch, "cnn")};
  const fs::path logdir = scratch / "killed";
  std::mt19937_64 random(seed);
  report.counts["kills"] = kills;
  for (std::int64_t number = 0; number < kills; ++number) {
    const TrainCommand& command = commands.at(number % 2);
    command.kill(logdir, number, std::uniform_real_distribution()(random));
    const char* phase = phase_of(logdir);
    ++report.counts[phase];
    try {
      command.resume_and_compare(logdir);
      ++report.counts["resumed_to_the_same"];
    } catch (const std::exception& error) {
      report.fault(fmt::format("kill {}, one of the {}: {}", number, phase, error.what()));
    }
    fs::remove_all(logdir);
  }
}

}  // namespace troupe::endurance
