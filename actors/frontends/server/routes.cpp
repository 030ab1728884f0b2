#include "actors/frontends/server/routes.hpp"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/steady_timer.hpp>
#include <charconv>
#include <iostream>

#include "actors/frontends/server/metadata.hpp"
#include "actors/frontends/server/metrics.hpp"
#include "actors/frontends/server/protocol.hpp"

namespace troupe::server {
namespace {

// A swap tries the new model on earlier requests, and a faulty model might never answer them.
constexpr std::chrono::minutes swap_deadline{1};

http::status status_for(Errc code) {
  switch (code) {
    case Errc::invalid_argument:
    case Errc::shape_mismatch:
    case Errc::type_mismatch:
    case Errc::not_found:
    case Errc::bad_format:
    case Errc::unsupported: return http::status::bad_request;
    case Errc::overloaded:
    case Errc::closed:
    case Errc::cancelled: return http::status::service_unavailable;
    case Errc::deadline_exceeded: return http::status::gateway_timeout;
    default: return http::status::internal_server_error;
  }
}

}  // namespace

Task<Response> Routes::answer(Request request) {
  try {
    co_return co_await route(std::move(request));
  } catch (const std::exception&) {
    const Error error = Error::blame({}, std::current_exception());
    co_return error_response(status_for(error.code()), error.message());
  }
}

Task<Response> Routes::route(Request request) {
  std::string path = request.path();
  const std::string model = "/v2/models/" + options_.name;
  if (const std::string versioned = model + "/versions/1"; path.starts_with(versioned))
    path.replace(0, versioned.size(), model);

  const bool posts =
      path == model + "/infer" || path == "/v2/repository/models/" + options_.name + "/load";
  if (request.method != (posts ? http::verb::post : http::verb::get) &&
      (posts || request.method != http::verb::post)) {
    Response refusal =
        error_response(http::status::method_not_allowed, "the method is not allowed");
    refusal.fields.emplace_back("Allow", posts ? "POST" : "GET, HEAD");
    co_return refusal;
  }
  if (path == model + "/infer") co_return co_await infer(std::move(request));
  if (posts) {
    co_await reload({.force = is_forced_load(request.body)});
    co_return readiness();
  }
  if (path == "/v2/health/live") co_return json_response(http::status::ok, R"({"live":true})");
  if (path == "/v2/health/ready" || path == model + "/ready") co_return readiness();
  if (path == "/v2") co_return json_response(http::status::ok, server_metadata());
  if (path == model) {
    const troupe::Predictor current = batcher_.predictor();
    co_return json_response(http::status::ok,
                            model_metadata(options_.name, current.inputs(), current.outputs()));
  }
  if (path == "/metrics") {
    Response page{.content_type = "text/plain; version=0.0.4", .body = metrics_of(stats())};
    co_return page;
  }
  co_return error_response(http::status::not_found,
                           "there is no such route or model. The model is at " + model);
}

std::string Routes::describe_batching() const {
  const troupe::BatchAxes axes = batcher_.batch_axes();
  if (axes.inputs.empty()) return "each request runs alone: " + axes.obstacle;
  std::string text;
  for (const auto& [name, axis] : axes.inputs) {
    text += text.empty() ? "requests are joined along" : ",";
    text += " axis " + std::to_string(axis) + " of \"" + name + '"';
  }
  return text;
}

Response Routes::readiness() const {
  if (is_draining_)
    return error_response(http::status::service_unavailable, "the server is stopping");
  return json_response(http::status::ok, R"({"ready":true})");
}

Task<Response> Routes::infer(Request request) const {
  InferRequest parsed = co_await read_infer_request(std::move(request));
  const std::chrono::microseconds limit = options_.deadline;
  const troupe::Batcher hurried = batcher_.within(std::min(limit, parsed.timeout.value_or(limit)));
  const troupe::NamedTensors outputs = co_await hurried.async_run(std::move(parsed.inputs));
  const ModelInfo model{.name = options_.name};
  co_return co_await write_infer_response(model, parsed, outputs);
}

Task<> Routes::reload(troupe::SwapOptions options) {
  // Only one reload runs at a time, because each holds a whole model in memory.
  if (std::exchange(is_reloading_, true))
    throw Error(Errc::overloaded, "the model is already being loaded");
  const std::shared_ptr<void> at_the_end(nullptr, [this](void*) { is_reloading_ = false; });
  const troupe::Predictor next = co_await troupe::Predictor::async_load(runtime_, options_.path);
  const asio::any_io_executor executor = co_await asio::this_coro::executor;
  asio::steady_timer deadline(executor, swap_deadline);
  deadline.async_wait([this](const boost::system::error_code& ended_early) {
    if (!ended_early) give_up_swap_.emit(asio::cancellation_type::terminal);
  });
  try {
    auto until_given_up = asio::bind_cancellation_slot(give_up_swap_.slot(), asio::use_awaitable);
    co_await batcher_.async_swap(next, options, until_given_up);
  } catch (const Error& error) {
    if (error.code() != Errc::cancelled || is_draining_) throw;
    throw Error(Errc::deadline_exceeded, "the new model did not answer a request within a minute");
  }
  std::cerr << describe_batching() << '\n';
}

Task<> Routes::drain() {
  is_draining_ = true;
  give_up_swap_.emit(asio::cancellation_type::terminal);
  return batcher_.async_stop();
}

}  // namespace troupe::server
