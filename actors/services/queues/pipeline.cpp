#include <troupe/pipeline.hpp>

#include <numeric>

#include "actors/services/queues/numbered_rows.hpp"
#include "actors/services/queues/shuffler.hpp"
#include "actors/services/queues/step.hpp"
#include "engine/tensor/fail.hpp"
#include "io/datasets/permutation.hpp"

namespace troupe {
namespace {

using namespace detail;

// Each of the coroutines below makes one pass of one kind of step. Those named `..._rows` work on
// row numbers, and the others on records.

Task<> number_rows(StepContext& context, Index count) {
  constexpr Index most_at_once = 4096;
  std::vector<Index> rows;
  for (Index first = 0; first < count; first += most_at_once) {
    rows.resize(std::min(most_at_once, count - first));
    std::iota(rows.begin(), rows.end(), first);
    co_await context.emit_rows(rows);
  }
}

Task<> expand_rows(Worker self, StepContext& context, const NumberedRows& table) {
  while (const std::optional<Record> item = co_await context.next()) {
    for (std::span<const Index> rows = item->front().values<Index>(); !rows.empty();) {
      std::vector<Record> records = co_await table.first_records(self, rows, context.ledger);
      rows = rows.subspan(records.size());
      for (Record& record : records) co_await context.emit(std::move(record));
    }
  }
}

Task<> map_records(StepContext& context, const Callback<Record(Record)>& function) {
  while (std::optional<Record> item = co_await context.next()) {
    Record mapped = co_await function(std::move(*item));
    co_await context.emit(std::move(mapped));
  }
}

Task<> shuffle_records(StepContext& context, std::size_t size, Shuffler shuffler) {
  std::vector<Record> buffer;
  while (std::optional<Record> item = co_await context.next()) {
    buffer.push_back(std::move(*item));
    if (buffer.size() == size) co_await context.emit(shuffler.take_from(buffer));
  }
  while (!buffer.empty()) co_await context.emit(shuffler.take_from(buffer));
}

Task<> shuffle_rows(StepContext& context, std::size_t size, Shuffler shuffler) {
  std::vector<Index> buffer;
  std::vector<Index> drawn;
  while (const std::optional<Record> item = co_await context.next()) {
    for (const Index row : item->front().values<Index>()) {
      buffer.push_back(row);
      if (buffer.size() == size) drawn.push_back(shuffler.take_from(buffer));
    }
    co_await context.emit_rows(drawn);
    drawn.clear();
  }
  while (!buffer.empty()) drawn.push_back(shuffler.take_from(buffer));
  co_await context.emit_rows(drawn);
}

Task<> permute_rows(StepContext& context, Permutation order) {
  std::vector<Index> rows;
  while (const std::optional<Record> item = co_await context.next()) {
    rows.resize(item->front().size());
    std::ranges::transform(item->front().values<Index>(), rows.begin(), order);
    co_await context.emit_rows(rows);
  }
}

Record own_part(const StepContext& context, Record batch) {
  if (context.ranks == 1) return batch;
  const auto [begin, end] = context.own_rows(count_rows(batch));
  return slice_rows(batch, begin, end);
}

Task<> divide_batches(StepContext& context) {
  while (std::optional<Record> item = co_await context.next())
    co_await context.emit(own_part(context, std::move(*item)));
}

Task<> batch_records(StepContext& context, std::size_t size, BatchOptions options) {
  std::vector<Record> records;
  const auto take_batch = [&] {
    Record batch = stack_rows(records, context.ledger.get());
    records.clear();
    return own_part(context, std::move(batch));
  };
  while (std::optional<Record> item = co_await context.next()) {
    records.push_back(std::move(*item));
    if (records.size() == size) co_await context.emit(take_batch());
  }
  if (!records.empty() && !options.drop_remainder) co_await context.emit(take_batch());
}

Task<> batch_rows(Worker self, StepContext& context, const NumberedRows& table, std::size_t size,
                  BatchOptions options) {
  std::vector<Index> rows;
  const auto emit_batch = [&]() -> Task<> {
    const kernels::Range own = context.own_rows(std::ssize(rows));
    const auto numbers = std::span(rows).subspan(own.begin, own.size());
    Record batch = co_await table.gather(self, numbers, context.ledger);
    rows.clear();
    co_await context.emit(std::move(batch));
  };
  while (const std::optional<Record> item = co_await context.next()) {
    for (const Index row : item->front().values<Index>()) {
      rows.push_back(row);
      if (rows.size() == size) co_await emit_batch();
    }
  }
  if (!rows.empty() && !options.drop_remainder) co_await emit_batch();
}

Task<> shard_records(StepContext& context, Index count, Index index) {
  for (Index seen = 0; std::optional<Record> item = co_await context.next(); ++seen) {
    if (seen % count == index) co_await context.emit(std::move(*item));
  }
}

Task<> shard_rows(StepContext& context, Index count, Index index) {
  Index seen = 0;
  while (const std::optional<Record> item = co_await context.next()) {
    std::vector<Index> kept;
    for (const Index row : item->front().values<Index>()) {
      if (seen++ % count == index) kept.push_back(row);
    }
    co_await context.emit_rows(kept);
  }
}

/// Joins `times` passes of the input into one pass of the output.
Task<> join_passes(StepContext& context, std::optional<Index> times) {
  for (Index done = 0; context.has_next_pass() && done != times; ++done) {
    bool is_empty = true;
    while (std::optional<Record> item = co_await context.next()) {
      is_empty = false;
      co_await context.emit(std::move(*item));
    }
    // Repeating an empty pass without end would spin for ever.
    if (is_empty && !times) context.exhausted = true;
  }
}

using Pass = std::function<Task<>(Worker, StepContext&, Index)>;

Task<> run_passes(const Pass& one_pass, Worker self, StepContext& context) {
  for (Index done = 1;; ++done) {
    co_await one_pass(self, context, context.first_pass + done - 1);
    if (context.in ? !context.has_next_pass() : done == context.passes) co_return;
    co_await context.emit_boundary();
  }
}

/// A step that calls `one_pass(self, context, pass)` for each pass.
PipelineStep step_of(std::string name, Pass one_pass,
                     std::shared_ptr<const NumberedRows> rows = {}) {
  auto run = [one_pass = std::move(one_pass)](Worker self, StepContext& context) {
    return run_passes(one_pass, std::move(self), context);
  };
  return {std::move(name), std::move(run), std::move(rows)};
}

PipelineStep with_settings(PipelineStep step, std::string settings) {
  step.settings = std::move(settings);
  return step;
}

PipelineStep dividing(PipelineStep step) {
  step.divides = true;
  return step;
}

void require(bool condition, const char* rule) {
  if (!condition) throw Error(Errc::invalid_argument, rule);
}

}  // namespace

Pipeline::Pipeline(PipelineStep last)
    : last_(std::make_shared<const PipelineStep>(std::move(last))) {}

Pipeline Pipeline::then(PipelineStep step) const {
  require(last_->position < 256, "a pipeline has at most 256 steps");
  step.position = last_->position + 1;
  step.previous = last_;
  return Pipeline(std::move(step));
}

Pipeline Pipeline::expanded() const {
  if (!last_->rows) return *this;
  return then(step_of("expand", [rows = last_->rows](Worker self, StepContext& context, Index) {
    return expand_rows(std::move(self), context, *rows);
  }));
}

Pipeline Pipeline::divisible() const {
  for (const PipelineStep* step = last_.get(); step != nullptr; step = step->previous.get()) {
    if (step->divides) return *this;
  }
  return then(dividing(step_of(
      "divide", [](auto, StepContext& context, Index) { return divide_batches(context); })));
}

Pipeline Pipeline::numbering(std::shared_ptr<const NumberedRows> rows) {
  const auto one_pass = [count = rows->count()](auto, StepContext& context, Index) {
    return number_rows(context, count);
  };
  return Pipeline(with_settings(step_of("source", one_pass, rows), rows->describe()));
}

Pipeline Pipeline::rows(Record columns) { return numbering(NumberedRows::of(std::move(columns))); }
Pipeline Pipeline::rows(const DataRows& data) { return numbering(NumberedRows::of(data)); }

Pipeline Pipeline::source(Source source) {
  require(source != nullptr, "a source needs a function");
  return Pipeline(step_of(
      "source", [source = std::move(source)](Worker self, StepContext& context, Index pass) {
        return source(std::move(self), context.out, pass);
      }));
}

Pipeline Pipeline::map(Callback<Record(Record)> function) const {
  require(static_cast<bool>(function), "a map needs a function");
  return expanded().then(
      step_of("map", [function = std::move(function)](auto, StepContext& context, Index) {
        return map_records(context, function);
      }));
}

Pipeline Pipeline::shuffle(std::int64_t buffer, std::uint64_t seed) const {
  require(buffer > 0, "a shuffle's buffer must be at least 1");
  const auto shuffle_pass = last_->rows ? shuffle_rows : shuffle_records;
  // A buffer for all the rows of a data set could be larger than memory, so a full shuffle computes
  // a permutation of the row numbers instead.
  const bool is_whole_data_set = last_->position == 1 && last_->rows &&
                                 last_->rows->is_data_set() && buffer >= last_->rows->count();
  const Index count = is_whole_data_set ? last_->rows->count() : 0;
  const auto one_pass = [=](auto, StepContext& context, Index pass) {
    const kernels::RandomStream stream{seed, static_cast<std::uint64_t>(pass)};
    return is_whole_data_set ? permute_rows(context, Permutation(count, stream))
                             : shuffle_pass(context, buffer, Shuffler(stream));
  };
  return then(with_settings(step_of("shuffle", one_pass, last_->rows),
                            fmt::format("{}, {}", buffer, seed)));
}

Pipeline Pipeline::batch(std::int64_t size, BatchOptions options) const {
  require(size > 0, "a batch's size must be at least 1");
  const auto one_pass = [=, rows = last_->rows](Worker self, StepContext& context, Index) {
    return rows ? batch_rows(std::move(self), context, *rows, size, options)
                : batch_records(context, size, options);
  };
  return then(with_settings(dividing(step_of("batch", one_pass)),
                            fmt::format("{}{}", size, options.drop_remainder ? ", whole" : "")));
}

Pipeline Pipeline::repeat(std::optional<std::int64_t> times) const {
  require(times.value_or(1) > 0, "a repeat must be at least once");
  PipelineStep step = step_of(
      "repeat", [times](auto, StepContext& context, Index) { return join_passes(context, times); },
      last_->rows);
  step.repeats = times;
  return then(with_settings(std::move(step), times ? std::to_string(*times) : ""));
}

Pipeline Pipeline::shard(std::int64_t count, std::int64_t index) const {
  require(index >= 0 && index < count, "a shard's index must be from 0 to below the count");
  const auto shard_pass = last_->rows ? shard_rows : shard_records;
  const auto one_pass = [=](auto, StepContext& context, Index) {
    return shard_pass(context, count, index);
  };
  return then(
      with_settings(step_of("shard", one_pass, last_->rows), fmt::format("{}, {}", count, index)));
}

Pipeline Pipeline::prefetch(std::int64_t records) const {
  require(records > 0, "a prefetch must be of at least 1 record");
  PipelineStep step = *expanded().last_;
  step.capacity = records;
  return Pipeline(std::move(step));
}

}  // namespace troupe
