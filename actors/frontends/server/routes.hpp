#pragma once

#include <boost/asio/steady_timer.hpp>
#include <functional>

#include "actors/frontends/server/http.hpp"
#include "actors/frontends/server/repository.hpp"

namespace troupe::server {

/// Answers the routes of the Open Inference Protocol and of Triton's extensions.
class Routes {
 public:
  struct Options {
    bool allows_loading = true;
    std::function<HttpStats()> http_stats{};
  };

  Routes(const asio::any_io_executor& executor, const Runtime& runtime, Repository& repository,
         Options options);

  Task<Response> answer(Request request);
  /// Until this is called, the server is not ready, and requests for its models wait.
  void open();
  /// Refuses later requests that would start work.
  void close();

 private:
  Task<Response> change_model(Request request, std::string name, bool loads);
  Response describe_server(std::string_view path) const;
  Response describe_model(std::string_view name, std::string_view version,
                          std::string_view action) const;
  void require_ready() const;

  const Runtime& runtime_;
  Repository& repository_;
  Options options_;
  asio::steady_timer opening_;  // It never expires, and is cancelled.
  bool is_open_ = false;
  bool is_closed_ = false;
};

}  // namespace troupe::server
