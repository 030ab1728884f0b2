#include "actors/services/queues/step.hpp"

#include "engine/tensor/storage.hpp"

namespace troupe::detail {

Task<std::optional<Record>> StepContext::next() {
  std::optional<Record> item;
  try {
    item = co_await in->async_pop();
  } catch (const Error& error) {
    // When an earlier step fails, its queue is closed with an error whose subject is the worker.
    // Check the subject first, because that error's code could be `Errc::closed` too.
    if (!error.subject().empty()) throw Interrupted{std::current_exception()};
    if (error.code() != Errc::closed) throw;
    exhausted = true;
  }
  if (item && item->size() == 1 && item->front() &&
      mutable_data(item->front()) == mutable_data(boundary))
    item.reset();
  co_return item;
}

Task<bool> StepContext::is_output_open() const {
  try {
    co_await out.async_push_many(std::vector<Record>());
  } catch (const Error&) {
    co_return false;
  }
  co_return true;
}

Task<> StepContext::emit(Record record) const {
  try {
    co_await out.async_push(std::move(record));
  } catch (const Error& error) {
    if (error.code() == Errc::closed) throw Interrupted{};
    throw;
  }
}

Task<> StepContext::emit_rows(std::span<const Index> rows) const {
  if (rows.empty()) co_return;
  Record numbers(
      1, copy_to_tensor({i64, {std::ssize(rows)}}, rows.data(), ledger.get(), {"row numbers"}));
  co_await emit(std::move(numbers));
}

}  // namespace troupe::detail
