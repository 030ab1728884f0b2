#include "actors/frontends/server/message.hpp"

#include <boost/beast/core/string.hpp>
#include <charconv>

#include "actors/frontends/server/json.hpp"

namespace troupe::server {
namespace {

Task<std::optional<std::string>> as_event(Task<std::optional<std::string>> next) {
  std::optional<std::string> data = co_await std::move(next);
  if (data) data = "data: " + *data + "\n\n";
  co_return data;
}

}  // namespace

std::optional<std::string_view> Request::field(std::string_view name) const {
  for (const auto& [key, value] : fields) {
    if (key.size() == name.size() && boost::beast::iequals(key, name)) return value;
  }
  return std::nullopt;
}

std::string Request::path() const {
  std::string_view text = std::string_view(target).substr(0, target.find('?'));
  // A client that takes the server for a proxy sends the scheme and the host too.
  if (constexpr std::string_view scheme = "http://"; text.starts_with(scheme))
    text.remove_prefix(std::min(text.find('/', scheme.size()), text.size()));
  if (text.ends_with('/')) text.remove_suffix(1);
  std::string decoded;
  decoded.reserve(text.size());
  for (std::size_t escape = 0; (escape = text.find('%')) != std::string_view::npos;) {
    const std::string_view digits = text.substr(escape + 1, 2);
    unsigned char code = 0;
    const bool is_escape =
        std::from_chars(digits.begin(), digits.end(), code, 16).ptr - digits.begin() == 2;
    decoded += text.substr(0, escape);
    decoded += is_escape ? static_cast<char>(code) : '%';
    text.remove_prefix(escape + (is_escape ? 3 : 1));
  }
  decoded += text;
  return decoded;
}

Response json_response(http::status status, std::string body) {
  return {.status = status, .body = std::move(body)};
}

Response error_response(http::status status, std::string message) {
  std::string body = R"({"error":)";
  append_quoted(body, message);
  body += '}';
  return {.status = status, .body = std::move(body), .error = std::move(message)};
}

Response event_stream(Response::ChunkSource next) {
  // The second field stops nginx, as a proxy, from holding the events back.
  return {.content_type = "text/event-stream; charset=utf-8",
          .fields = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
          .next_chunk = [next = std::move(next)] { return as_event(next()); }};
}

}  // namespace troupe::server
