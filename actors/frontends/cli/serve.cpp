#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <charconv>
#include <iostream>
#include <map>
#include <sstream>

#include "actors/frontends/server/http.hpp"
#include "actors/frontends/server/routes.hpp"
#include "setup.hpp"

namespace troupe::cli {
namespace {

namespace asio = boost::asio;
using server::HttpServer;
using server::Routes;

/// Reads a list such as `input_ids=0,attention_mask=0`.
std::map<std::string, troupe::Scalar> parse_fills(const std::string& list) {
  std::map<std::string, troupe::Scalar> fills;
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, ',');) {
    const std::size_t equals = item.rfind('=');
    const char* const end = item.data() + item.size();
    double fill = 0;
    const auto read =
        std::from_chars(equals != std::string::npos ? &item[equals + 1] : end, end, fill);
    if (read.ec != std::errc() || read.ptr != end)
      throw UsageError("--pad needs NAME=NUMBER, and not " + item);
    fills[item.substr(0, equals)] = fill;
  }
  return fills;
}

server::ModelOptions model_options(const ServeOptions& options) {
  server::ModelOptions model{.path = options.model,
                             .name = options.name.value_or(options.model.stem()),
                             .deadline = std::chrono::milliseconds(options.deadline_ms)};
  model.batching.batch_axis = options.batch_axis;
  model.batching.max_batch = options.max_batch;
  model.batching.max_delay = std::chrono::microseconds(options.max_delay_us);
  model.batching.max_waiting = options.max_waiting;
  model.batching.padding = {.axis = options.pad_axis, .fill = parse_fills(options.pad)};
  return model;
}

void rethrow(const std::exception_ptr& error) {
  if (error) std::rethrow_exception(error);
}

Task<> reload_on(asio::signal_set& hangups, Routes& routes) {
  while (!routes.is_draining()) {
    boost::system::error_code cancelled;
    co_await hangups.async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
    if (cancelled) break;
    try {
      co_await routes.reload({});
      std::cerr << "swapped in the model again\n";
    } catch (const troupe::Error& error) {
      std::cerr << "keeping the old model: " << error.what() << '\n';
    }
  }
}

Task<> stop_on(asio::signal_set& stops, asio::signal_set& hangups, Routes& routes,
               HttpServer& server) {
  co_await stops.async_wait(asio::use_awaitable);
  std::cerr << "stopping\n";
  hangups.cancel();
  server.stop();
  co_await routes.drain();
}

}  // namespace

int serve(const ServeOptions& options) {
  boost::system::error_code error;
  const server::tcp::endpoint address(asio::ip::make_address(options.host, error), options.port);
  if (error) throw UsageError("--host must be an IP address");
  const server::ModelOptions model = model_options(options);
  const server::HttpLimits limits{.body_bytes = options.max_body_bytes,
                                  .upload_bytes = options.max_upload_bytes,
                                  .connections = options.max_connections,
                                  .idle_time = std::chrono::milliseconds(options.idle_ms)};
  asio::io_context loop(1);
  RuntimeOptions where{.threads = options.threads};
  if (options.is_on_loop) where = {.executor = loop.get_executor(), .file_thread = true};
  const Runtime runtime = errors_as_usage([&] { return Runtime(where); });
  Routes routes = errors_as_usage(
      [&] { return Routes(runtime, Predictor(runtime, read_onnx(model.path)), model); });
  HttpServer server(loop.get_executor(), address, limits,
                    [&](server::Request request) { return routes.answer(std::move(request)); });
  asio::signal_set stops(loop, SIGINT, SIGTERM);
  asio::signal_set hangups(loop, SIGHUP);
  asio::co_spawn(loop, server.run(), rethrow);
  asio::co_spawn(loop, reload_on(hangups, routes), rethrow);
  asio::co_spawn(loop, stop_on(stops, hangups, routes, server), rethrow);
  std::cerr << "http://" << server.address() << "/v2/models/" << model.name << " is ready\n";
  std::cerr << routes.describe_batching() << '\n';
  loop.run();
  const troupe::BatcherStats stats = routes.stats();
  std::cerr << "served " << stats.succeeded << " requests, and left "
            << stats.waiting + stats.running + stats.cancelled << '\n';
  return 0;
}

}  // namespace troupe::cli
