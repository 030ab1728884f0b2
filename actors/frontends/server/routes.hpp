#pragma once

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

  Routes(const Runtime& runtime, Repository& repository, Options options)
      : runtime_(runtime), repository_(repository), options_(std::move(options)) {}

  Task<Response> answer(Request request);
  /// Until this is called, the server is not ready, and serves only the models that have
  /// loaded so far.
  void open() { is_open_ = true; }
  /// Refuses later requests that would start work.
  void close() { is_closed_ = true; }

 private:
  Task<Response> change_model(Request request, std::string name, bool loads);
  Response describe_server(std::string_view path) const;
  Response describe_model(std::string_view name, std::string_view version,
                          std::string_view action) const;
  /// Of the model `name`, or of the whole server if that is empty.
  void require_ready(std::string_view name = {}) const;

  const Runtime& runtime_;
  Repository& repository_;
  Options options_;
  bool is_open_ = false;
  bool is_closed_ = false;
};

}  // namespace troupe::server
