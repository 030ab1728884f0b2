#include "http.hpp"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/write.hpp>

#include "protocol.hpp"

namespace service {
namespace {

using namespace std::chrono_literals;
using boost::system::error_code;

// After a stop, idle connections stay open this long, so that a request already sent gets a
// refusal.
constexpr auto grace_time = 200ms;
// Closing a socket that has unread data resets the connection, and the client may then lose the
// response. So the server reads and discards for up to this long before it closes.
constexpr auto linger_time = 500ms;
constexpr auto accept_pause = 50ms;
constexpr std::uint64_t most_read = 1 << 16;  // The bytes of a body that one read may take.

auto into(error_code& error) { return asio::redirect_error(asio::use_awaitable, error); }

Response last_response(http::status status, const std::string& message) {
  Response response = error_response(status, message);
  response.keep_alive(false);
  return response;
}

}  // namespace

Response json_response(http::status status, std::string body) {
  Response response(status, 11, std::move(body));
  response.set(http::field::content_type, "application/json");
  return response;
}

Response error_response(http::status status, const std::string& message) {
  return json_response(status, error_body(message));
}

struct HttpServer::Connection {
  Connection(tcp::socket socket, bool surplus) : stream(std::move(socket)), is_surplus(surplus) {}

  boost::beast::tcp_stream stream;
  bool is_surplus;  // It is over the limit on connections, and only gets a refusal.
  boost::beast::flat_buffer buffer;
  std::optional<http::request_parser<http::string_body>> parser;

  bool is_between_requests() const { return !parser || !parser->got_some(); }
};

HttpServer::HttpServer(const asio::any_io_executor& executor, const tcp::endpoint& place,
                       HttpLimits limits, Handler handler)
    : acceptor_(executor, place), limits_(limits), handler_(std::move(handler)), pause_(executor) {}

Task<> HttpServer::run() {
  co_await accept_all();
  error_code ended_early;
  pause_.expires_after(grace_time);
  if (!connections_.empty()) co_await pause_.async_wait(into(ended_early));
  for (const std::shared_ptr<Connection>& connection : connections_) {
    if (connection->is_between_requests()) connection->stream.close();
  }
  pause_.expires_at(asio::steady_timer::time_point::max());
  while (!connections_.empty()) co_await pause_.async_wait(into(ended_early));
}

Task<> HttpServer::accept_all() {
  while (!is_stopping_) {
    error_code error;
    tcp::socket socket = co_await acceptor_.async_accept(into(error));
    if (!error) {
      admit(std::move(socket));
      admit_backlog();  // A busy loop would otherwise accept only one connection in each turn.
    } else if (!is_stopping_) {  // The error may be temporary, such as a lack of descriptors.
      pause_.expires_after(accept_pause);
      co_await pause_.async_wait(into(error));
    }
  }
}

void HttpServer::stop() {
  if (std::exchange(is_stopping_, true)) return;
  admit_backlog();  // Clients that have already connected get an answer too.
  acceptor_.close();
}

void HttpServer::admit_backlog() {
  error_code error;
  std::ignore = acceptor_.non_blocking(true, error);
  while (!error) {
    tcp::socket socket = acceptor_.accept(error);
    if (!error) admit(std::move(socket));
  }
}

void HttpServer::admit(tcp::socket socket) {
  error_code ignored;
  std::ignore = socket.set_option(tcp::no_delay(true), ignored);
  const auto connection = std::make_shared<Connection>(
      std::move(socket), std::ssize(connections_) >= limits_.connections);
  connections_.insert(connection);
  // An error that ends a connection, such as a timeout or a reset, affects no other client.
  asio::co_spawn(acceptor_.get_executor(), converse(connection),
                 [this, connection](const std::exception_ptr& /*end*/) {
                   connections_.erase(connection);
                   if (is_stopping_ && connections_.empty()) pause_.cancel();
                 });
}

Task<> HttpServer::converse(std::shared_ptr<Connection> connection) {
  boost::beast::tcp_stream& stream = connection->stream;
  for (bool goes_on = true; goes_on;) {
    Response response = co_await next_response(*connection);
    goes_on = response.keep_alive() && !is_stopping_;
    response.keep_alive(goes_on);
    response.prepare_payload();
    stream.expires_after(limits_.idle_time);
    co_await http::async_write(stream, response, asio::use_awaitable);
    // A stop that came during the write has not closed this connection, because it was busy.
    if (is_stopping_) break;
  }
  stream.socket().shutdown(tcp::socket::shutdown_send);
  stream.expires_after(linger_time);
  for (error_code end; !end;)
    co_await stream.async_read_some(connection->buffer.prepare(1 << 12), into(end));
}

Task<Response> HttpServer::next_response(Connection& connection) {
  if (connection.is_surplus)
    co_return last_response(http::status::service_unavailable,
                            "the server has too many connections");
  auto& parser = connection.parser.emplace();
  parser.body_limit(limits_.body_bytes);
  connection.stream.expires_after(limits_.idle_time);
  error_code error;
  co_await http::async_read_header(connection.stream, connection.buffer, parser, into(error));
  if (!error && boost::beast::iequals(parser.get()[http::field::expect], "100-continue")) {
    Response go_on(http::status::continue_, 11);
    co_await http::async_write(connection.stream, go_on, asio::use_awaitable);
  }
  if (!error && !parser.is_done()) {
    // Beast limits each read to the buffer's capacity, which the connection keeps until it closes.
    connection.buffer.reserve(std::min(parser.content_length().value_or(most_read), most_read));
    co_await http::async_read(connection.stream, connection.buffer, parser, into(error));
  }
  if (error == http::error::body_limit)
    co_return last_response(
        http::status::payload_too_large,
        "the body is over the limit of " + std::to_string(limits_.body_bytes) + " bytes");
  if (error && parser.got_some() &&
      error.category() == make_error_code(http::error::bad_method).category())
    co_return last_response(http::status::bad_request,
                            "the request is not HTTP: " + error.message());
  if (error) throw boost::system::system_error(error);

  const unsigned version = parser.get().version();
  const bool keeps_alive = parser.get().keep_alive();
  Response response = co_await handler_(parser.release());
  response.version(version);
  response.keep_alive(keeps_alive);
  co_return response;
}

}  // namespace service
