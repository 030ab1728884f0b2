#include "actors/frontends/server/server.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>

#include <troupe/memory_budget.hpp>

#include "actors/frontends/server/routes.hpp"

namespace troupe::server {
namespace {

namespace fs = std::filesystem;

void rethrow(const std::exception_ptr& error) {
  if (error) std::rethrow_exception(error);
}

std::string text_of(const tcp::endpoint& place) {
  const std::string host = place.address().to_string();
  return fmt::format("{}:{}", place.address().is_v6() ? '[' + host + ']' : host, place.port());
}

bool has_onnx_file(const fs::path& folder) {
  return std::ranges::any_of(fs::directory_iterator(folder), [](const fs::directory_entry& entry) {
    return entry.path().extension() == ".onnx";
  });
}

/// The models may not take all of the process's memory. Uploads have a limit of their own, and a
/// tenth is left for the program and the answers.
MemoryBudget limit_for_models(const ServerOptions& options) {
  if (options.max_memory) return {*options.max_memory, "--max-memory"};
  const auto [bytes, source] = memory_budget();
  return {std::max(bytes / 2, bytes / 10 * 9 - options.limits.upload_bytes), source};
}

RuntimeOptions runtime_options(const ServerOptions& options, asio::io_context& loop, Log& log) {
  RuntimeOptions where{.threads = options.threads};
  if (options.is_on_loop) where = {.executor = loop.get_executor(), .file_thread = true};
  where.on_event = [&log](const TreeEvent& event) {
    if (event.error) log.write(Error::blame(event.path, event.error).what());
  };
  return where;
}

class Server {
 public:
  explicit Server(const ServerOptions& options)
      : options_(options),
        is_folder_(fs::is_directory(options.path)),
        memory_limit_(limit_for_models(options)),
        runtime_(runtime_options(options, loop_, log_)),
        repository_(loop_.get_executor(), runtime_,
                    {options.path, is_folder_, options.defaults, memory_limit_.bytes}, log_),
        routes_(runtime_, repository_,
                {options.clients_may_load(), [this] { return http_.stats(); }}),
        http_(loop_.get_executor(), options.address, options.limits,
              std::bind_front(&Routes::answer, &routes_),
              std::bind_front(&Server::log_failure, this)) {}

  void run() {
    asio::co_spawn(loop_, http_.run(), rethrow);
    asio::co_spawn(loop_, load_and_reload(), rethrow);
    stops_.async_wait([this](const boost::system::error_code& cancelled, int /*signal*/) {
      if (cancelled) return;
      // This handler needs no event loop, so it works whatever the stop is waiting for.
      for (const int number : {SIGINT, SIGTERM})
        std::signal(number, [](int second) { ::_exit(128 + second); });
      log_.write("stopping. Another signal ends the server at once");
      stop();
    });
    loop_.run();
    if (!failure_) log_totals();
    runtime_.stop();
    rethrow(failure_);
  }

 private:
  Task<> load_and_reload() {
    const std::exception_ptr failure = co_await repository_.load_all();
    if (is_stopping_) co_return;
    if (repository_.served().empty() && (failure || has_onnx_file(options_.path))) {
      failure_ = failure;
      if (is_folder_) {
        failure_ = std::make_exception_ptr(Error(Errc::invalid_argument,
                                                 "no model could be loaded. Name an ONNX file, or "
                                                 "a folder with NAME/VERSION/model.onnx"));
      } else {
        log_.discard();  // The caller reports the same failure.
      }
      stop();
      co_return;
    }
    routes_.open();
    log_.write(fmt::format("the models share {} threads and {} bytes ({})", runtime_.threads(),
                           memory_limit_.bytes, memory_limit_.source));
    log_.open(fmt::format("http://{}/v2{} is ready", text_of(http_.address()),
                          is_folder_ ? "" : "/models/" + options_.defaults.name));
    while (!is_stopping_) {
      boost::system::error_code cancelled;
      co_await hangups_.async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
      try {
        if (!cancelled) co_await repository_.load_all();
      } catch (const Error& error) {
        log_.write("keeping the old models: " + error.message());
      }
    }
  }

  void stop() {
    is_stopping_ = true;
    stops_.cancel();
    hangups_.cancel();
    http_.stop();
    routes_.close();
    repository_.stop();
  }

  void log_failure(const FailedRequest& request) {
    if (!log_.admits_client_line()) return;
    log_.write(fmt::format("{} {} {} {}: {}", text_of(request.client), request.status,
                           request.method.substr(0, 20), request.target.substr(0, 200),
                           request.error));
  }

  void log_totals() {
    std::int64_t served = 0;
    std::int64_t left = 0;
    for (const Repository::Model& model : repository_.served()) {
      const BatcherStats stats = model->batcher.stats();
      served += model->history->usage.successes.count;
      left += stats.waiting + stats.running;
    }
    log_.write(fmt::format("served {} requests, and left {}", served, left));
  }

  const ServerOptions& options_;
  bool is_folder_;
  MemoryBudget memory_limit_;
  Log log_{STDERR_FILENO};
  asio::io_context loop_{1};
  asio::signal_set stops_{loop_, SIGINT, SIGTERM};
  asio::signal_set hangups_{loop_, SIGHUP};
  Runtime runtime_;
  Repository repository_;
  Routes routes_;
  HttpServer http_;
  std::exception_ptr failure_;
  bool is_stopping_ = false;
};

}  // namespace

void serve(const ServerOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);  // The log's reader may go away.
  Server(options).run();
}

}  // namespace troupe::server
