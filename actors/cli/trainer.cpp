#include "trainer.hpp"

#include <fmt/core.h>

#include <cmath>

namespace troupe::cli {
namespace {

constexpr std::int64_t steps_between_logs = 20;
constexpr std::int64_t test_batch = 250;

std::vector<Value> test_totals(const Graph& scope, const Classifier& classifier) {
  const Value logits = scope.enter(classifier.logits);
  const Value labels = cast(scope.enter(classifier.labels), i64);
  return {cross_entropy(logits, labels, Reduction::sum),
          sum(cast(equal(argmax(logits, -1), labels), i64))};
}

/// The first rows side by side, if they are small grey images.
Tensor contact_sheet(const Tensor& images) {
  const Shape& shape = images.shape();
  if (images.dtype() != u8 || shape.rank() != 3 || std::max(shape[1], shape[2]) > 512) return {};
  const std::int64_t count = std::min<std::int64_t>(shape[0], 10);
  return Tensor::generate<std::uint8_t>({shape[1], count * shape[2]}, [&](auto sheet) {
    auto out = sheet.begin();
    for (std::int64_t y = 0; y < shape[1]; ++y) {
      for (std::int64_t i = 0; i < count; ++i) {
        out = std::copy_n(&images.values<std::uint8_t>()[((i * shape[1]) + y) * shape[2]], shape[2],
                          out);
      }
    }
  });
}

}  // namespace

Trainer::Trainer(Runtime& runtime, const TrainOptions& options, Dataset data, Progress& progress)
    : runtime_(runtime),
      options_(options),
      data_(std::move(data)),
      progress_(progress),
      checkpoints_(runtime, options.logdir / "checkpoints"),
      resumed_(load_checkpoint()),
      state_(JobState::initial(options, data_, resumed_)),
      graph_({.seed = state_.seed}),
      classifier_(graph_, state_.model, data_),
      crew_(runtime, graph_, classifier_, state_.workers, options.async),
      test_totals_(test_totals(graph_.scope("test"), classifier_)),
      logs_(runtime, options.logdir),
      saved_step_(resumed_ ? state_.step : -1) {
  if (resumed_) crew_.session().variables().restore(graph_.variables(), resumed_->tensors);
  result_.resumed_from_step = state_.step;
  resumed_.reset();
  log_start();
}

std::optional<Checkpoint> Trainer::load_checkpoint() {
  LatestCheckpoint latest = checkpoints_.load_latest();
  for (const Error& error : latest.skipped)
    progress_.say("skipping a damaged checkpoint: " + error.message());
  return std::move(latest.checkpoint);
}

void Trainer::log_start() {
  const std::string settings =
      fmt::format("{} on {}: batch {}, {} {}workers, {} threads, {}, seed {}", state_.model,
                  state_.data, state_.batch, state_.workers, options_.async ? "asynchronous " : "",
                  runtime_.threads(), runtime_.isa(), state_.seed);
  const std::int64_t first_step = state_.step + 1;
  logs_.mark_start(first_step);
  crew_.mark_start(logs_, first_step);
  logs_.graph(graph_);
  logs_.text("settings", settings, first_step);
  if (const Tensor sheet = contact_sheet(data_.train.features))
    logs_.image("examples", sheet, first_step);
  logs_.flush();
  progress_.say("training " + settings);
  if (state_.step > 0) progress_.say(fmt::format("resuming from step {}", state_.step));
}

TrainResult Trainer::run(const std::atomic<int>& stop) {
  const Supervisor team(runtime_, {.name = "train"});
  const Queue batches = start_batches(runtime_, team, {data_.train.features, data_.train.labels},
                                      {.batch_size = state_.batch,
                                       .epochs = options_.epochs,
                                       .seed = state_.seed,
                                       .start = state_.position});
  crew_.start(team, logs_);
  const auto coordinator = [&](Worker /*self*/) -> Task<> {
    struct StopTeam {
      const Supervisor& team;
      ~StopTeam() { team.request_stop(); }
    } const however_it_ends{team};
    co_await coordinate(batches, stop);
  };
  team.start("coordinator", coordinator, {.restart = Restart::temporary});
  team.join();
  logs_.flush();
  result_.steps = state_.step;
  result_.samples_per_second = rate();
  result_.restarts = team.restarts();
  return result_;
}

Task<> Trainer::coordinate(Queue batches, const std::atomic<int>& stop) {
  while (state_.position.epoch < options_.epochs && stop == 0) {
    const Stopwatch::time_point start = Stopwatch::now();
    Record batch = co_await batches.async_pop();
    co_await take_step(std::move(batch));
    time_training_ += Stopwatch::now() - start;
    if (state_.position.row == data_.train.rows()) {
      co_await finish_epoch();
    } else if (options_.checkpoint_every > 0 && state_.step % options_.checkpoint_every == 0) {
      co_await begin_saving();
    }
  }
  if (saved_step_ != state_.step) co_await begin_saving();
  co_await finish_saving();
  if (evaluated_step_ != state_.step) co_await evaluate();
}

Task<> Trainer::take_step(Record batch) {
  const std::int64_t rows = batch[1].size();
  co_await crew_.train(std::move(batch), ++state_.step);
  state_.position.row += rows;
  rows_trained_ += rows;
  if (!std::isfinite(crew_.loss())) {
    throw Error(Errc::failed, fmt::format("the loss is {} at step {}. Scale the features down",
                                          crew_.loss(), state_.step));
  }
  loss_sum_ += crew_.loss();
  ++loss_count_;
  const double fraction =
      static_cast<double>(state_.position.row) / static_cast<double>(data_.train.rows());
  progress_.show(state_.position.epoch + 1, options_.epochs, fraction, loss_sum_ / loss_count_,
                 rate());
  if (state_.step % steps_between_logs == 0) {
    const double loss = std::exchange(loss_sum_, 0) / std::exchange(loss_count_, 0);
    co_await logs_.async_scalar("loss/train", loss, state_.step);
  }
}

Task<> Trainer::finish_epoch() {
  state_.position = {state_.position.epoch + 1, 0};
  co_await crew_.settle();
  co_await evaluate();
  co_await logs_.async_scalar("loss/test", result_.loss, state_.step);
  co_await logs_.async_scalar("accuracy/test", result_.accuracy, state_.step);
  co_await logs_.async_scalar("speed/samples_per_second", rate(), state_.step);
  const NamedTensors weights =
      co_await crew_.session().variables().async_snapshot(graph_.trainable_variables());
  for (const auto& entry : weights)
    co_await logs_.async_histogram(entry.first, entry.second, state_.step);
  co_await begin_saving();
  progress_.say(fmt::format("epoch {}/{}  test loss {:.4f}  test accuracy {:.4f}  {:.0f} samples/s",
                            state_.position.epoch, options_.epochs, result_.loss, result_.accuracy,
                            rate()));
}

Task<> Trainer::evaluate() {
  const Split& test = data_.test;
  double loss = 0;
  std::int64_t right = 0;
  for (std::int64_t begin = 0; begin < test.rows(); begin += test_batch) {
    const std::int64_t end = std::min(begin + test_batch, test.rows());
    const Feeds feeds{{classifier_.features, test.features.rows(begin, end)},
                      {classifier_.labels, test.labels.rows(begin, end)}};
    const Record totals = co_await crew_.session().async_run(feeds, test_totals_);
    loss += totals[0].item<float>();
    right += totals[1].item<std::int64_t>();
  }
  result_.loss = loss / static_cast<double>(test.rows());
  result_.accuracy = static_cast<double>(right) / static_cast<double>(test.rows());
  evaluated_step_ = state_.step;
}

// Training goes on while the file is written: the snapshot is immutable.
Task<> Trainer::begin_saving() {
  co_await crew_.settle();
  co_await finish_saving();
  // Otherwise a kill could leave a checkpoint ahead of the logs, and a gap in the curves.
  co_await logs_.async_flush();
  NamedTensors variables = co_await crew_.session().variables().async_snapshot(graph_.variables());
  saved_step_ = state_.step;
  checkpoints_.async_save(
      state_.checkpoint(std::move(variables)),
      [ended = saving_.emplace(runtime_)](std::exception_ptr error) { ended.close(error); });
}

Task<> Trainer::finish_saving() {
  if (!saving_) co_return;
  try {
    co_await saving_->async_pop();
  } catch (const Error& error) {
    if (error.code() != Errc::closed) throw;
  }
  saving_.reset();
}

double Trainer::rate() const {
  const double seconds = std::chrono::duration<double>(time_training_).count();
  return seconds > 0 ? static_cast<double>(rows_trained_) / seconds : 0;
}

}  // namespace troupe::cli
