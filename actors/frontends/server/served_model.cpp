#include "actors/frontends/server/served_model.hpp"

namespace troupe::server {

void Usage::add(bool has_succeeded, std::int64_t its_rows,
                std::chrono::steady_clock::time_point start) {
  Durations& durations = has_succeeded ? successes : failures;
  ++durations.count;
  durations.total += std::chrono::steady_clock::now() - start;
  rows += has_succeeded ? its_rows : 0;
  last = std::chrono::system_clock::now();
}

Task<Response> infer(std::shared_ptr<const ServedModel> model, Request request) {
  const auto start = std::chrono::steady_clock::now();
  try {
    InferRequest parsed = co_await read_infer_request(std::move(request));
    const std::int64_t rows = model->interface.to_model(parsed.inputs);
    const std::chrono::microseconds limit = model->config.deadline;
    const Batcher timed = model->batcher.within(std::min(limit, parsed.timeout.value_or(limit)));
    NamedTensors outputs = co_await timed.async_run(std::move(parsed.inputs));
    model->interface.to_client(outputs);
    Response response = co_await write_infer_response(model->info, parsed, outputs);
    model->history->usage.add(true, rows, start);
    co_return response;
  } catch (...) {
    model->history->usage.add(false, 0, start);
    throw;
  }
}

}  // namespace troupe::server
