#pragma once

#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/steady_timer.hpp>
#include <list>
#include <memory>
#include <optional>

#include "actors/frontends/server/http.hpp"
#include "actors/frontends/server/request_parser.hpp"

namespace troupe::server {

class Connection;

/// What the connections of one server share.
struct ServerState {
  using Connections = std::list<std::shared_ptr<Connection>>;

  HttpLimits limits;
  HttpServer::Handler handler;
  HttpServer::FailureHandler on_failure;
  std::function<void()> on_close{};

  Connections waiting{};  ///< For their clients to send. The one silent for longest is first.
  Connections busy{};     ///< With a request that is being answered.
  HttpStats stats{};
  bool is_stopping = false;

  std::int64_t connections() const { return std::ssize(waiting) + std::ssize(busy); }
};

/// One client's connection, which answers its requests one at a time.
///
///     reading -> handling -> writing -> reading, or lingering -> closed
///                    ^----------'  for each part of a stream
///
/// A read is outstanding in every phase. So the call that waits for the next request also notices
/// at once that the client has left, and cancels the handler.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Clock = std::chrono::steady_clock;

  Connection(ServerState& server, tcp::socket socket, tcp::endpoint client);

  /// Adds this to the server's connections, which keep it alive until it closes.
  void start();
  /// Closes it if it is between requests.
  void close_if_idle();
  /// Closes a waiting connection, unless bytes have arrived that it has yet to read. In that case
  /// it goes to the end of the line.
  void evict();
  /// Of a waiting connection.
  Clock::time_point silent_since() const { return silent_since_; }

 private:
  enum class Phase : std::uint8_t { reading, handling, writing, lingering, closed };
  /// What is being written.
  enum class Output : std::uint8_t { go_ahead, stream_part, end_of_response };

  /// What is known of the request in progress.
  struct Exchange {
    std::string method{};
    std::string target{};
    std::int64_t held_bytes = 0;  ///< Its share of `HttpLimits::upload_bytes`.
    bool is_http_1_0 = false;
    bool keeps_alive = false;
    bool is_open = false;  ///< It has begun, and has not yet been counted as ended.
  };

  void enter(Phase phase);
  /// Does whatever the phase allows with the bytes that have arrived, or with their end.
  void advance();
  void read();
  void parse();
  void check_header();
  void note_request_line();
  void hold(std::int64_t bytes);
  void require_room(std::int64_t body_bytes) const;

  void handle();
  Task<Response> answer(Request request);
  Task<Response> answer_with_codings(Request request);
  void respond(Response response);
  /// Responds to a request that may be partly unread, so that no other can follow it.
  void reject(Response response);
  void await_chunk();
  void write_chunk(std::optional<std::string> chunk);
  void write(Output output);
  void after_write(Output output);

  void expire_at(Clock::time_point deadline);
  void watch_deadline();
  void time_out();
  void count_request(int status, std::string_view error);
  /// Counts any request in progress as failed with `status`. No handler may be running.
  void close(int status = FailedRequest::client_left,
             std::string_view error = "the client closed the connection");

  ServerState& server_;
  ServerState::Connections* list_ = nullptr;
  ServerState::Connections::iterator place_;
  tcp::socket socket_;
  tcp::endpoint client_;
  Phase phase_ = Phase::reading;
  Clock::time_point silent_since_ = Clock::now();

  std::vector<char> input_;  // The bytes from `unparsed_` to `received_` are yet to be parsed.
  std::size_t unparsed_ = 0;
  std::size_t received_ = 0;
  bool is_reading_ = false;
  bool has_input_ended_ = false;
  std::optional<RequestParser> parser_;
  Exchange exchange_;

  asio::cancellation_signal cancel_handler_;
  std::string head_;  // This and `body_` are being written.
  std::string body_;
  Response::ChunkSource next_chunk_;

  // The timer is set again only when it fires, or for an earlier deadline, and not at each request.
  asio::steady_timer timer_;
  Clock::time_point deadline_;
  Clock::time_point linger_end_;
};

}  // namespace troupe::server
