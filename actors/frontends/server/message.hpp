#pragma once

#include <boost/beast/http/status.hpp>
#include <boost/beast/http/verb.hpp>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <troupe/async.hpp>

namespace troupe::server {

namespace asio = boost::asio;
namespace http = boost::beast::http;

/// Header fields, as names and values.
using Fields = std::vector<std::pair<std::string, std::string>>;

struct Request {
  http::verb method = http::verb::get;  ///< A handler sees HEAD as GET.
  std::string target{};                 ///< As it was sent, with its query and its escapes.
  Fields fields{};
  std::string body{};  ///< A handler gets all of it, already decompressed.

  /// The value of the first field called `name`, whatever its case.
  std::optional<std::string_view> field(std::string_view name) const;
  /// The target's path, percent-decoded, without the query or a slash at the end.
  std::string path() const;
};

struct Response {
  /// Gives the next part of a streamed body, or nothing at its end.
  using ChunkSource = std::function<Task<std::optional<std::string>>()>;

  http::status status = http::status::ok;
  std::string_view content_type = "application/json";  ///< It must be a literal.
  std::string body{};
  /// Besides those that describe the body or the connection. They must not hold a client's text.
  Fields fields{};
  /// If it is set, the response is streamed: first `body`, and then each part that this gives. It
  /// is called again only once the last part is written, so a slow reader slows its own source. It
  /// is destroyed as soon as the response has ended, for whatever reason. If it throws, the
  /// connection is closed without the final chunk, so that the client sees a failure.
  ChunkSource next_chunk{};
  std::string error{};  ///< Why the request failed, for the log.
};

Response json_response(http::status status, std::string body);
/// A response whose body is `{"error": message}`.
Response error_response(http::status status, std::string message);
/// A stream of server-sent events. `next` gives each one's data, which must be a single line.
Response event_stream(Response::ChunkSource next);

}  // namespace troupe::server
