#include <troupe/batches.hpp>

#include "engine/tensor/access.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "kernels/cpu/indexing.hpp"
#include "kernels/cpu/random.hpp"

namespace troupe {
namespace {

using namespace detail;

Tensor take_rows(const Tensor& column, std::span<const Index> rows) {
  Tensor result =
      TensorAccess::allocate({column.dtype(), with_dim(column.shape(), 0, std::ssize(rows))});
  kernels::gather({column.dtype(), around(column.shape(), 0, 1), std::ssize(rows)},
                  TensorAccess::data(column), rows.data(), TensorAccess::data(result),
                  {0, std::ssize(rows)});
  return result;
}

Task<> shuffle(Queue orders, Index rows, BatchOptions options) {
  for (Index epoch = options.start.epoch; epoch < options.epochs; ++epoch) {
    const Tensor order = Tensor::generate<Index>({rows}, [&](auto out) {
      kernels::fill_permutation({options.seed, static_cast<std::uint64_t>(epoch)}, out);
    });
    Record record{order.rows(epoch == options.start.epoch ? options.start.row : 0, rows)};
    co_await orders.async_push(std::move(record));
  }
}

Task<> batch(Queue orders, Queue batches, Record columns, BatchOptions options) {
  const auto full = static_cast<std::size_t>(options.batch_size);
  while (true) {
    const Record order = co_await orders.async_pop();
    for (auto rest = order[0].values<Index>();
         rest.size() >= (options.drop_remainder ? full : 1);) {
      const auto rows = rest.first(std::min(full, rest.size()));
      rest = rest.subspan(rows.size());
      Record record;
      for (const Tensor& column : columns) record.push_back(take_rows(column, rows));
      co_await batches.async_push(std::move(record));
    }
  }
}

/// Runs a stage, and then closes its queues with its failure, if any, so that the next stage gets
/// it. A closed queue on either side is an ordinary end.
Task<> run_stage(Task<> stage, std::vector<Queue> queues) {
  std::exception_ptr failure;
  try {
    co_await std::move(stage);
  } catch (const Error& error) {
    if (error.code() != Errc::closed) failure = std::current_exception();
  } catch (...) {
    failure = std::current_exception();
  }
  for (const Queue& queue : queues) queue.close(failure);
  if (failure) std::rethrow_exception(failure);
}

Index count_rows(const Record& columns, const BatchOptions& options) {
  if (columns.empty()) fail(Errc::invalid_argument, "batches need at least one column");
  const Index rows = columns[0].shape()[0];
  for (const Tensor& column : columns) {
    if (column.shape()[0] == rows) continue;
    fail(Errc::shape_mismatch, "the columns {} and {} differ in rows", columns[0].type(),
         column.type());
  }
  if (options.batch_size < 1 || rows < (options.drop_remainder ? options.batch_size : 1)) {
    fail(Errc::invalid_argument, "{} rows make no batch of {}", rows, options.batch_size);
  }
  if (options.start.epoch < 0 || options.start.row < 0 || options.start.row > rows) {
    fail(Errc::invalid_argument, "there is no row {} of epoch {} among {} rows", options.start.row,
         options.start.epoch, rows);
  }
  return rows;
}

}  // namespace

Queue start_batches(Runtime& runtime, const Supervisor& team, Record columns,
                    const BatchOptions& options) {
  const Index rows = count_rows(columns, options);
  const Queue orders(runtime, {.capacity = 1});
  Queue batches(runtime, {.capacity = options.prefetch});
  // A restart would repeat rows, so a failure goes to the consumer instead.
  const WorkerOptions once{.restart = Restart::temporary};
  team.start(
      options.name + "/shuffle",
      [=](const Worker&) { return run_stage(shuffle(orders, rows, options), {orders}); }, once);
  team.start(
      options.name + "/batch",
      [=](const Worker&) {
        return run_stage(batch(orders, batches, columns, options), {orders, batches});
      },
      once);
  return batches;
}

}  // namespace troupe
