#include "actors/frontends/server/routes.hpp"

#include "actors/frontends/server/json.hpp"
#include "actors/frontends/server/metadata.hpp"
#include "actors/frontends/server/metrics.hpp"

namespace troupe::server {
namespace {

http::status status_for(Errc code) {
  switch (code) {
    case Errc::invalid_argument:
    case Errc::shape_mismatch:
    case Errc::type_mismatch:
    case Errc::not_found:
    case Errc::bad_format:
    case Errc::unsupported: return http::status::bad_request;
    case Errc::overloaded:
    case Errc::out_of_memory:
    case Errc::closed:
    case Errc::cancelled: return http::status::service_unavailable;
    case Errc::deadline_exceeded: return http::status::gateway_timeout;
    default: return http::status::internal_server_error;
  }
}

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Removes the last part of `path` and gives it, if it is one of `parts`.
std::string_view take_last(std::string_view& path, std::initializer_list<std::string_view> parts) {
  const std::size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return {};
  const std::string_view last = path.substr(slash + 1);
  if (std::ranges::count(parts, last) == 0) return {};
  path = path.substr(0, slash);
  return last;
}

/// The parts of a path. They are found from its end, because `--name` may have a slash.
struct Route {
  explicit Route(std::string_view path) {
    if (take_prefix(path, "/v2/repository/models/")) {
      action = take_last(path, {"load", "unload"});
      if (!action.empty()) name = path;
    } else if (path != "/v2/models/stats" && take_prefix(path, "/v2/models/")) {
      action =
          take_last(path, {"infer", "generate", "generate_stream", "ready", "config", "stats"});
      constexpr std::string_view versions = "/versions/";
      const std::size_t at = path.rfind(versions);
      name = path.substr(0, at);
      if (at != std::string_view::npos) version = path.substr(at + versions.size());
    } else if (path == "/v2/repository/index") {
      action = "index";
    }
  }

  bool runs_model() const { return action == "infer" || action.starts_with("generate"); }
  bool changes_model() const { return action.ends_with("load"); }
  bool takes_body() const { return runs_model() || changes_model() || action == "index"; }

  std::string_view name;
  std::string_view version;
  std::string_view action;
};

Response ok(std::string body) { return json_response(http::status::ok, std::move(body)); }

/// An empty body is an object with no members.
Json optional_body(const Request& request, std::string_view member) {
  Json body = request.body.empty() ? Json::object() : parse_object(request.body);
  require_only(body, {member});
  return body;
}

}  // namespace

void Routes::require_ready(std::string_view name) const {
  if (is_closed_) throw Error(Errc::closed, "the server is stopping");
  if (!is_open_ && !repository_.serves(name))
    throw Error(Errc::overloaded, "the server is loading its models");
}

Task<Response> Routes::answer(Request request) {
  const std::string path = request.path();
  const Route route(path);
  if (request.method != http::verb::post &&
      (route.takes_body() || request.method != http::verb::get)) {
    Response refusal =
        error_response(http::status::method_not_allowed, "the method is not allowed");
    refusal.fields.emplace_back("Allow", route.takes_body() ? "POST" : "GET, HEAD");
    co_return refusal;
  }
  bool has_model = false;  // Once it has, `Errc::not_found` is about an input or an output.
  try {
    if (!is_open_ && !route.name.empty() && !route.changes_model()) require_ready(route.name);
    if (route.runs_model()) {
      require_ready(route.name);
      if (const std::size_t at = request.target.find('?'); at < request.target.size() - 1)
        refuse("the query " + excerpt(request.target.substr(at + 1)) + " is not supported");
      Repository::Model model = repository_.find(route.name, route.version);
      has_model = true;
      if (route.action == "infer") co_return co_await infer(std::move(model), std::move(request));
      co_return co_await generate(std::move(model), std::move(request), route.action != "generate");
    }
    if (route.changes_model())
      co_return co_await change_model(std::move(request), std::string(route.name),
                                      route.action == "load");
    if (route.action == "index") {
      const Json body = optional_body(request, "ready");
      const std::vector<ModelState> states = co_await repository_.index();
      co_return ok(repository_index(states, flag_of(&body, "ready", false)));
    }
    co_return route.name.empty() ? describe_server(path)
                                 : describe_model(route.name, route.version, route.action);
  } catch (const Error& error) {
    const bool is_missing = error.code() == Errc::not_found && !has_model;
    co_return error_response(is_missing ? http::status::not_found : status_for(error.code()),
                             error.message());
  }
}

Task<Response> Routes::change_model(Request request, std::string name, bool loads) {
  if (!options_.allows_loading) {
    co_return error_response(http::status::forbidden,
                             "beyond loopback, loading and unloading need --allow-load");
  }
  // A browser sends Origin with any POST, and would let a page from elsewhere reach loopback.
  if (request.field("Origin"))
    co_return error_response(http::status::forbidden, "a web page may not load or unload a model");
  require_ready();
  const Json body = optional_body(request, "parameters");
  if (loads) {
    const SwapOptions options{.force = flag_of(parameters_of(body, {"force"}), "force", false)};
    co_await repository_.load(std::move(name), options);
    co_return ok(R"({"ready":true})");
  }
  // No model depends on another, so either value is honoured.
  flag_of(parameters_of(body, {"unload_dependents"}), "unload_dependents", false);
  co_await repository_.unload(std::move(name));
  co_return ok(R"({"ready":false})");
}

Response Routes::describe_server(std::string_view path) const {
  if (path == "/v2/health/live") return ok(R"({"live":true})");
  if (path == "/v2/health/ready") {
    require_ready();
    return ok(R"({"ready":true})");
  }
  if (path == "/v2") return ok(server_metadata());
  if (path == "/v2/models/stats") return ok(model_statistics(repository_.served()));
  if (path == "/v2/actors") return ok(actor_tree(runtime_.snapshot()));
  if (path == "/metrics") {
    return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
            .body = metrics_of(repository_, options_.http_stats())};
  }
  throw Error(Errc::not_found, "there is no such route");
}

Response Routes::describe_model(std::string_view name, std::string_view version,
                                std::string_view action) const {
  if (action == "ready") require_ready(name);
  if (action == "stats") return ok(model_statistics(repository_.versions_of(name, version)));
  const Repository::Model model = repository_.find(name, version);
  if (action == "ready") return ok(to_text({{"name", name}, {"ready", true}}));
  if (action == "config") return ok(model_configuration(*model));
  return ok(model_metadata(*model, repository_.versions_of(name, {})));
}

}  // namespace troupe::server
