// Serves an ONNX model over the Open Inference Protocol. docs/embedding.md describes it.
#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <charconv>
#include <iostream>
#include <map>
#include <sstream>

#include "routes.hpp"

namespace service {
namespace {

constexpr const char* usage = R"(Usage: example-service MODEL.onnx [OPTIONS]
  --port N             0 takes a free one (default: 8000)
  --host ADDRESS       (default: 127.0.0.1)
  --name NAME          Of the model (default: its file's, without .onnx)
  --threads N          Compute threads (default: as many as were granted)
  --on-loop            Compute on the server's own thread instead
  --batch-axis N       Join requests along this axis, whose rows must not affect
                       each other (default: the axis that the graph keeps apart)
  --pad NAME=N,...     Join requests of different lengths, by padding these inputs
                       with these numbers, which must not change the answers
  --pad-axis N         The axis that is padded (default: 1)
  --max-batch N        Rows that are joined (default: 32)
  --max-delay-us N     For a batch to fill, while another runs (default: 1000)
  --max-waiting N      Requests (default: 1024)
  --deadline-ms N      (default: 5000)
  --max-body-bytes N   (default: 16777216)
  --max-connections N  (default: 1000)
  --idle-ms N          (default: 30000)
SIGHUP loads the file again. SIGTERM and SIGINT finish what was accepted, and exit.
)";

struct Options {
  ModelOptions model;
  HttpLimits limits;
  tcp::endpoint place;
  int threads = 0;
  bool is_on_loop = false;
};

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
      throw std::invalid_argument("--pad needs NAME=NUMBER, and not " + item);
    fills[item.substr(0, equals)] = fill;
  }
  return fills;
}

Options parse_options(std::span<char*> words) {
  Options options;
  std::map<std::string, std::string> given;
  for (auto word = words.begin(); word != words.end(); ++word) {
    const std::string text = *word;
    if (text == "--on-loop") {
      options.is_on_loop = true;
    } else if (const std::size_t equals = text.find('=');
               text.starts_with("--") && equals != std::string::npos) {
      given[text.substr(0, equals)] = text.substr(equals + 1);
    } else if (text.starts_with("--") && word + 1 != words.end()) {
      given[text] = *++word;
    } else if (text.starts_with("--") || !std::exchange(options.model.path, text).empty()) {
      throw std::invalid_argument(text + " needs a value, or is not expected");
    }
  }
  const auto take = [&](const char* flag, const std::string& fallback) {
    const auto found = given.extract(flag);
    return found ? found.mapped() : fallback;
  };
  const auto count = [&](const char* flag, std::int64_t fallback, int least,
                         int most = 2'000'000'000) {
    const std::string text = take(flag, std::to_string(fallback));
    int value = -1;
    if (std::from_chars(text.data(), text.data() + text.size(), value).ptr !=
            text.data() + text.size() ||
        value < least || value > most)
      throw std::invalid_argument(std::string(flag) + " must be from " + std::to_string(least) +
                                  " to " + std::to_string(most));
    return value;
  };
  const auto set = [&]<class T>(const char* flag, T& value, int least) {
    if constexpr (std::integral<T>) {
      value = count(flag, value, least);
    } else {
      value = T(count(flag, value.count(), least));
    }
  };
  boost::system::error_code error;
  options.place = {asio::ip::make_address(take("--host", "127.0.0.1"), error),
                   static_cast<asio::ip::port_type>(count("--port", 8000, 0, 65'535))};
  if (error) throw std::invalid_argument("--host must be an IP address");
  options.model.name = take("--name", options.model.path.stem());
  options.model.batching.max_delay = std::chrono::microseconds(count("--max-delay-us", 1000, 0));
  if (given.contains("--batch-axis"))
    options.model.batching.batch_axis = count("--batch-axis", 0, 0, troupe::Shape::max_rank - 1);
  options.model.batching.padding.fill = parse_fills(take("--pad", ""));
  set("--pad-axis", options.model.batching.padding.axis, 0);
  set("--threads", options.threads, 0);
  set("--max-batch", options.model.batching.max_batch, 1);
  set("--max-waiting", options.model.batching.max_waiting, 1);
  set("--deadline-ms", options.model.deadline, 1);
  set("--max-body-bytes", options.limits.body_bytes, 1);
  set("--max-connections", options.limits.connections, 1);
  set("--idle-ms", options.limits.idle_time, 1);
  if (!given.empty()) throw std::invalid_argument(given.begin()->first + " is not an option");
  if (options.model.path.empty()) throw std::invalid_argument("a model is needed");
  return options;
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

int serve(const Options& options) {
  asio::io_context loop(1);
  troupe::RuntimeOptions where{.threads = options.threads};
  if (options.is_on_loop) where = {.executor = loop.get_executor(), .file_thread = true};
  const troupe::Runtime runtime(where);
  Routes routes(runtime, troupe::Predictor(runtime, troupe::read_onnx(options.model.path)),
                options.model);
  HttpServer server(loop.get_executor(), options.place, options.limits,
                    [&](Request request) { return routes.answer(std::move(request)); });
  asio::signal_set stops(loop, SIGINT, SIGTERM);
  asio::signal_set hangups(loop, SIGHUP);
  asio::co_spawn(loop, server.run(), rethrow);
  asio::co_spawn(loop, reload_on(hangups, routes), rethrow);
  asio::co_spawn(loop, stop_on(stops, hangups, routes, server), rethrow);
  std::cerr << "http://" << server.place() << "/v2/models/" << options.model.name << " is ready\n";
  std::cerr << routes.describe_batching() << '\n';
  loop.run();
  const troupe::BatcherStats stats = routes.stats();
  std::cerr << "served " << stats.succeeded << " requests, and left "
            << stats.waiting + stats.running + stats.cancelled << '\n';
  return 0;
}

}  // namespace
}  // namespace service

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == "--help") {
    std::cout << service::usage;
    return 0;
  }
  try {
    return service::serve(service::parse_options(std::span(argv, argc).subspan(1)));
  } catch (const std::invalid_argument& error) {
    std::cerr << "example-service: " << error.what() << '\n' << service::usage;
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "example-service: " << error.what() << '\n';
    return dynamic_cast<const troupe::Error*>(&error) != nullptr ? 2 : 1;
  }
}
