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

// Each of these does one pass. Those named for rows take row numbers.

Task<> number_rows(Link& link, Index count) {
  constexpr Index most_at_once = 4096;
  std::vector<Index> rows;
  for (Index first = 0; first < count; first += most_at_once) {
    rows.resize(std::min(most_at_once, count - first));
    std::iota(rows.begin(), rows.end(), first);
    co_await link.emit_rows(rows);
  }
}

Task<> expand_rows(Worker self, Link& link, const NumberedRows& table) {
  while (const std::optional<Record> item = co_await link.next()) {
    for (std::span<const Index> rows = item->front().values<Index>(); !rows.empty();) {
      std::vector<Record> records = co_await table.first_records(self, rows, link.ledger);
      rows = rows.subspan(records.size());
      for (Record& record : records) co_await link.emit(std::move(record));
    }
  }
}

Task<> map_records(Link& link, const Callback<Record(Record)>& function) {
  while (std::optional<Record> item = co_await link.next()) {
    Record mapped = co_await function(std::move(*item));
    co_await link.emit(std::move(mapped));
  }
}

Task<> shuffle_records(Link& link, std::size_t size, Shuffler shuffler) {
  std::vector<Record> buffer;
  while (std::optional<Record> item = co_await link.next()) {
    buffer.push_back(std::move(*item));
    if (buffer.size() == size) co_await link.emit(shuffler.take_from(buffer));
  }
  while (!buffer.empty()) co_await link.emit(shuffler.take_from(buffer));
}

Task<> shuffle_rows(Link& link, std::size_t size, Shuffler shuffler) {
  std::vector<Index> buffer;
  std::vector<Index> drawn;
  while (const std::optional<Record> item = co_await link.next()) {
    for (const Index row : item->front().values<Index>()) {
      buffer.push_back(row);
      if (buffer.size() == size) drawn.push_back(shuffler.take_from(buffer));
    }
    co_await link.emit_rows(drawn);
    drawn.clear();
  }
  while (!buffer.empty()) drawn.push_back(shuffler.take_from(buffer));
  co_await link.emit_rows(drawn);
}

Task<> permute_rows(Link& link, Permutation order) {
  std::vector<Index> rows;
  while (const std::optional<Record> item = co_await link.next()) {
    rows.resize(item->front().size());
    std::ranges::transform(item->front().values<Index>(), rows.begin(), order);
    co_await link.emit_rows(rows);
  }
}

Record own_part(const Link& link, Record batch) {
  if (link.ranks == 1) return batch;
  const auto [begin, end] = link.own_rows(count_rows(batch));
  return slice_rows(batch, begin, end);
}

Task<> divide_batches(Link& link) {
  while (std::optional<Record> item = co_await link.next())
    co_await link.emit(own_part(link, std::move(*item)));
}

Task<> batch_records(Link& link, std::size_t size, BatchOptions options) {
  std::vector<Record> records;
  const auto take_batch = [&] {
    Record batch = stack_rows(records, link.ledger.get());
    records.clear();
    return own_part(link, std::move(batch));
  };
  while (std::optional<Record> item = co_await link.next()) {
    records.push_back(std::move(*item));
    if (records.size() == size) co_await link.emit(take_batch());
  }
  if (!records.empty() && !options.drop_remainder) co_await link.emit(take_batch());
}

Task<> batch_rows(Worker self, Link& link, const NumberedRows& table, std::size_t size,
                  BatchOptions options) {
  std::vector<Index> rows;
  const auto emit_batch = [&]() -> Task<> {
    const kernels::Range own = link.own_rows(std::ssize(rows));
    const auto numbers = std::span(rows).subspan(own.begin, own.size());
    Record batch = co_await table.gather(self, numbers, link.ledger);
    rows.clear();
    co_await link.emit(std::move(batch));
  };
  while (const std::optional<Record> item = co_await link.next()) {
    for (const Index row : item->front().values<Index>()) {
      rows.push_back(row);
      if (rows.size() == size) co_await emit_batch();
    }
  }
  if (!rows.empty() && !options.drop_remainder) co_await emit_batch();
}

Task<> shard_records(Link& link, Index count, Index index) {
  for (Index seen = 0; std::optional<Record> item = co_await link.next(); ++seen) {
    if (seen % count == index) co_await link.emit(std::move(*item));
  }
}

Task<> shard_rows(Link& link, Index count, Index index) {
  Index seen = 0;
  while (const std::optional<Record> item = co_await link.next()) {
    std::vector<Index> kept;
    for (const Index row : item->front().values<Index>()) {
      if (seen++ % count == index) kept.push_back(row);
    }
    co_await link.emit_rows(kept);
  }
}

/// Joins each `times` passes into one.
Task<> join_passes(Link& link, std::optional<Index> times) {
  for (Index done = 0; link.has_next_pass() && done != times; ++done) {
    bool is_empty = true;
    while (std::optional<Record> item = co_await link.next()) {
      is_empty = false;
      co_await link.emit(std::move(*item));
    }
    if (is_empty && !times) link.exhausted = true;  // Or it would spin for ever.
  }
}

using Pass = std::function<Task<>(Worker, Link&, Index)>;

Task<> run_passes(const Pass& one_pass, Worker self, Link& link) {
  for (Index done = 1;; ++done) {
    co_await one_pass(self, link, link.first_pass + done - 1);
    if (link.in ? !link.has_next_pass() : done == link.passes) co_return;
    co_await link.emit_boundary();
  }
}

/// A step that calls `one_pass(self, link, pass)` for each pass.
PipelineStep step_of(std::string name, Pass one_pass,
                     std::shared_ptr<const NumberedRows> rows = {}) {
  auto run = [one_pass = std::move(one_pass)](Worker self, Link& link) {
    return run_passes(one_pass, std::move(self), link);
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
  return then(step_of("expand", [rows = last_->rows](Worker self, Link& link, Index) {
    return expand_rows(std::move(self), link, *rows);
  }));
}

Pipeline Pipeline::divisible() const {
  for (const PipelineStep* step = last_.get(); step != nullptr; step = step->previous.get()) {
    if (step->divides) return *this;
  }
  return then(
      dividing(step_of("divide", [](auto, Link& link, Index) { return divide_batches(link); })));
}

Pipeline Pipeline::numbering(std::shared_ptr<const NumberedRows> rows) {
  const auto one_pass = [count = rows->count()](auto, Link& link, Index) {
    return number_rows(link, count);
  };
  return Pipeline(with_settings(step_of("source", one_pass, rows), rows->describe()));
}

Pipeline Pipeline::rows(Record columns) { return numbering(NumberedRows::of(std::move(columns))); }
Pipeline Pipeline::rows(const DataRows& data) { return numbering(NumberedRows::of(data)); }

Pipeline Pipeline::source(Source source) {
  require(source != nullptr, "a source needs a function");
  return Pipeline(
      step_of("source", [source = std::move(source)](Worker self, Link& link, Index pass) {
        return source(std::move(self), link.out, pass);
      }));
}

Pipeline Pipeline::map(Callback<Record(Record)> function) const {
  require(static_cast<bool>(function), "a map needs a function");
  return expanded().then(step_of("map", [function = std::move(function)](auto, Link& link, Index) {
    return map_records(link, function);
  }));
}

Pipeline Pipeline::shuffle(std::int64_t buffer, std::uint64_t seed) const {
  require(buffer > 0, "a shuffle's buffer must be at least 1");
  const auto shuffle_pass = last_->rows ? shuffle_rows : shuffle_records;
  // A buffer for all rows of a data set could be larger than memory.
  const bool is_whole_data_set = last_->position == 1 && last_->rows &&
                                 last_->rows->is_data_set() && buffer >= last_->rows->count();
  const Index count = is_whole_data_set ? last_->rows->count() : 0;
  const auto one_pass = [=](auto, Link& link, Index pass) {
    const kernels::RandomStream stream{seed, static_cast<std::uint64_t>(pass)};
    return is_whole_data_set ? permute_rows(link, Permutation(count, stream))
                             : shuffle_pass(link, buffer, Shuffler(stream));
  };
  return then(with_settings(step_of("shuffle", one_pass, last_->rows),
                            fmt::format("{}, {}", buffer, seed)));
}

Pipeline Pipeline::batch(std::int64_t size, BatchOptions options) const {
  require(size > 0, "a batch's size must be at least 1");
  const auto one_pass = [=, rows = last_->rows](Worker self, Link& link, Index) {
    return rows ? batch_rows(std::move(self), link, *rows, size, options)
                : batch_records(link, size, options);
  };
  return then(with_settings(dividing(step_of("batch", one_pass)),
                            fmt::format("{}{}", size, options.drop_remainder ? ", whole" : "")));
}

Pipeline Pipeline::repeat(std::optional<std::int64_t> times) const {
  require(times.value_or(1) > 0, "a repeat must be at least once");
  PipelineStep step = step_of(
      "repeat", [times](auto, Link& link, Index) { return join_passes(link, times); }, last_->rows);
  step.repeats = times;
  return then(with_settings(std::move(step), times ? std::to_string(*times) : ""));
}

Pipeline Pipeline::shard(std::int64_t count, std::int64_t index) const {
  require(index >= 0 && index < count, "a shard's index must be from 0 to below the count");
  const auto shard_pass = last_->rows ? shard_rows : shard_records;
  const auto one_pass = [=](auto, Link& link, Index) { return shard_pass(link, count, index); };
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
