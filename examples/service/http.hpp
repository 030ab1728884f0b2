#pragma once

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/message.hpp>
#include <boost/beast/http/string_body.hpp>
#include <chrono>
#include <functional>
#include <set>

#include <troupe/async.hpp>

namespace service {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using troupe::Task;
using Request = http::request<http::string_body>;
using Response = http::response<http::string_body>;

struct HttpLimits {
  std::int64_t body_bytes = 16 << 20;
  std::int64_t connections = 1000;
  /// How long a client may take to send a whole request, or to read a whole response.
  std::chrono::milliseconds idle_time{30'000};
};

Response json_response(http::status status, std::string body);
Response error_response(http::status status, const std::string& message);

/// An HTTP/1.1 server. Its event loop must run on a single thread.
class HttpServer {
 public:
  using Handler = std::function<Task<Response>(Request)>;

  HttpServer(const asio::any_io_executor& executor, const tcp::endpoint& place, HttpLimits limits,
             Handler handler);

  tcp::endpoint place() const { return acceptor_.local_endpoint(); }
  /// Serves until `stop` has been called, and every request that has begun is answered.
  Task<> run();
  void stop();

 private:
  struct Connection;

  Task<> accept_all();
  /// Accepts every connection that is waiting in the kernel, without blocking.
  void admit_backlog();
  void admit(tcp::socket socket);
  Task<> converse(std::shared_ptr<Connection> connection);
  Task<Response> next_response(Connection& connection);

  tcp::acceptor acceptor_;
  HttpLimits limits_;
  Handler handler_;
  std::set<std::shared_ptr<Connection>> connections_;
  asio::steady_timer pause_;
  bool is_stopping_ = false;
};

}  // namespace service
