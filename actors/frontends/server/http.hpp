#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

#include "actors/frontends/server/message.hpp"

namespace troupe::server {

using asio::ip::tcp;

struct HttpLimits {
  /// Of one request's body, both as it is sent and once it is decompressed.
  std::int64_t body_bytes = 16 << 20;
  /// Of the bodies of all unanswered requests together. It is never taken as less than one body.
  /// While unread responses hold as much, a large response is replaced by a refusal.
  std::int64_t upload_bytes = 256 << 20;
  /// Past this many, those that have been silent for longest are closed. While this many are being
  /// answered, only GET and HEAD are served on any other.
  std::int64_t connections = 1000;
  /// A connection is not closed for that until it has been silent this long, since its request may
  /// be on the way. That holds only until the connections are twice their limit, plus 64.
  std::chrono::milliseconds eviction_time{1000};
  /// How long a client may take to send a whole request, or to read a response or one part of a
  /// stream.
  std::chrono::milliseconds idle_time{30'000};
};

/// A request that got a status of 400 or more, or whose client left before the response had ended.
/// The text is the client's own, and is not escaped.
struct FailedRequest {
  /// The status, as nginx logs it, of a request whose client has left.
  static constexpr int client_left = 499;

  tcp::endpoint client;
  std::string_view method;  ///< This and `target` are empty if the request was not HTTP.
  std::string_view target;
  int status = 0;
  std::string_view error;
};

struct HttpStats {
  std::int64_t connections = 0;     ///< That are open now.
  std::int64_t upload_bytes = 0;    ///< That count towards `HttpLimits::upload_bytes` now.
  std::int64_t response_bytes = 0;  ///< Of the responses that are being written.
  std::int64_t accepted = 0;        ///< Connections, since the start.
  std::int64_t evicted = 0;         ///< Connections that were closed to make room for others.
  std::int64_t requests = 0;        ///< That have ended, in any way.
  std::int64_t failed = 0;          ///< Of those, the ones that `FailedRequest` describes.
  std::int64_t abandoned = 0;       ///< Of those, the ones whose client left.
};

/// An HTTP/1.1 server. Its event loop must run on one thread, on which all calls must be made.
class HttpServer {
 public:
  /// Answers a request. If the client disconnects, the coroutine gets Asio's terminal cancellation,
  /// as does that of `Response::next_chunk`. An exception from it becomes a status of 500.
  using Handler = std::function<Task<Response>(Request)>;
  using FailureHandler = std::function<void(const FailedRequest&)>;

  /// Starts to listen. Throws `boost::system::system_error` if it cannot.
  HttpServer(const asio::any_io_executor& executor, const tcp::endpoint& address, HttpLimits limits,
             Handler handler, FailureHandler on_failure = {});
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  /// The loop must have stopped, or `run` have completed.
  ~HttpServer();

  tcp::endpoint address() const;
  HttpStats stats() const;
  /// Serves until `stop` has been called, and every request that has begun is answered.
  Task<> run();
  void stop();

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace troupe::server
