#include "routes.hpp"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/steady_timer.hpp>
#include <charconv>
#include <iostream>

#include "metrics.hpp"
#include "protocol.hpp"

namespace service {
namespace {

using troupe::Errc;
using troupe::Error;

constexpr const char* json_length_field = "Inference-Header-Content-Length";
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

/// The path of a request, without its query string, and percent-decoded.
std::string path_of(const Request& request) {
  const std::string target(request.target().substr(0, request.target().find('?')));
  std::string path;
  for (std::size_t i = 0; i < target.size(); ++i) {
    unsigned char code = 0;
    const bool is_escape =
        target[i] == '%' && i + 2 < target.size() &&
        std::from_chars(&target[i + 1], &target[i + 3], code, 16).ptr == &target[i + 3];
    path += is_escape ? static_cast<char>(code) : target[i];
    i += is_escape ? 2 : 0;
  }
  if (path.ends_with('/')) path.pop_back();
  return path;
}

std::shared_ptr<const Body> body_of(Request& request) {
  if (const auto encoding = request[http::field::content_encoding];
      !encoding.empty() && encoding != "identity")
    throw Error(Errc::unsupported, "a compressed body is not supported");
  auto body = std::make_shared<Body>(Body{std::move(request.body())});
  if (request.count(json_length_field) > 0) {
    const auto text = request[json_length_field];
    const auto [end, error] =
        std::from_chars(text.begin(), text.end(), body->json_length.emplace());
    if (error != std::errc() || end != text.end())
      throw Error(Errc::invalid_argument, std::string(json_length_field) + " is not a count");
  }
  return body;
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
  std::string path = path_of(request);
  const std::string model = "/v2/models/" + options_.name;
  if (const std::string versioned = model + "/versions/1"; path.starts_with(versioned))
    path.replace(0, versioned.size(), model);

  const bool posts =
      path == model + "/infer" || path == "/v2/repository/models/" + options_.name + "/load";
  if (request.method() != (posts ? http::verb::post : http::verb::get) &&
      (posts || request.method() != http::verb::post)) {
    Response refusal =
        error_response(http::status::method_not_allowed, "the method is not allowed");
    refusal.set(http::field::allow, posts ? "POST" : "GET");
    co_return refusal;
  }
  if (path == model + "/infer") co_return co_await infer(std::move(request));
  if (posts) {
    co_await reload({.force = is_forced_load(body_of(request)->bytes)});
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
    Response page(http::status::ok, 11, metrics_of(stats()));
    page.set(http::field::content_type, "text/plain; version=0.0.4");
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
  InferRequest parsed = parse_request(body_of(request));
  const std::chrono::microseconds limit = options_.deadline;
  const troupe::Batcher hurried = batcher_.within(std::min(limit, parsed.timeout.value_or(limit)));
  const troupe::NamedTensors outputs = co_await hurried.async_run(std::move(parsed.inputs));

  Body body = write_response(options_.name, parsed, outputs);
  Response response = json_response(http::status::ok, std::move(body.bytes));
  if (body.json_length) {
    response.set(http::field::content_type, "application/octet-stream");
    response.set(json_length_field, std::to_string(*body.json_length));
  }
  co_return response;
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

}  // namespace service
