#include "actors/frontends/server/connection.hpp"

#include <fmt/core.h>
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/string.hpp>

#include "actors/frontends/server/compression.hpp"
#include "actors/frontends/server/refusal.hpp"
#include "actors/frontends/server/turns.hpp"

namespace troupe::server {
namespace {

using boost::system::error_code;

// Closing a socket that has unread data resets the connection, and the client may then lose the
// response. So the server reads and discards until the client has been silent for this long.
constexpr std::chrono::milliseconds linger_time{500};
constexpr std::size_t first_input_bytes = 4 << 10;
constexpr std::int64_t small_body_bytes = 64 << 10;

Response response_for(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Refusal& refusal) {
    return error_response(refusal.status, refusal.what());
  } catch (const std::bad_alloc&) {
    return error_response(http::status::service_unavailable, "the server is out of memory");
  } catch (const std::exception& error) {
    return error_response(http::status::internal_server_error, error.what());
  }
}

void append_field(std::string& head, std::string_view name, std::string_view value) {
  head += name;
  head += ": ";
  head += value;
  head += "\r\n";
}

}  // namespace

Connection::Connection(ServerState& server, tcp::socket socket, tcp::endpoint client)
    : server_(server),
      socket_(std::move(socket)),
      client_(std::move(client)),
      input_(first_input_bytes),
      timer_(socket_.get_executor(), Clock::time_point::max()) {}

void Connection::start() {
  error_code ignored;
  std::ignore = socket_.set_option(tcp::no_delay(true), ignored);
  list_ = &server_.waiting;
  place_ = list_->insert(list_->end(), shared_from_this());
  parser_.emplace(server_.limits.body_bytes);
  expire_at(silent_since_ + server_.limits.idle_time);
  read();
}

void Connection::close_if_idle() {
  if (phase_ == Phase::reading && !exchange_.is_open) close();
}

void Connection::evict() {
  if (error_code ignored; phase_ == Phase::reading && socket_.available(ignored) > 0)
    return enter(phase_);
  if (phase_ == Phase::reading) ++server_.stats.evicted;
  close(static_cast<int>(http::status::request_timeout),
        "the request had stalled, and its connection was needed for another client");
}

void Connection::enter(Phase phase) {
  phase_ = phase;
  const bool is_busy = phase == Phase::handling || phase == Phase::writing;
  ServerState::Connections& next = is_busy ? server_.busy : server_.waiting;
  if (!is_busy) silent_since_ = Clock::now();
  next.splice(next.end(), *std::exchange(list_, &next), place_);
}

void Connection::advance() {
  if (phase_ == Phase::reading) parse();
  if (phase_ == Phase::lingering) {
    unparsed_ = received_;
    if (!server_.is_stopping) expire_at(std::min(Clock::now() + linger_time, linger_end_));
  }
  if (phase_ == Phase::closed) return;
  // A client that has closed only its own half cannot be told from one that has left. Its handler
  // is cancelled too, but it still gets a response that is complete.
  if (!has_input_ended_) {
    read();
  } else if (phase_ == Phase::handling) {
    cancel_handler_.emit(asio::cancellation_type::terminal);
  } else if (phase_ != Phase::writing || next_chunk_) {
    close();
  }
}

void Connection::read() {
  if (is_reading_) return;
  const bool was_filled = received_ == input_.size();
  if (was_filled || unparsed_ == received_) {
    std::memmove(input_.data(), input_.data() + unparsed_, received_ - unparsed_);
    received_ -= std::exchange(unparsed_, 0);
  }
  if (was_filled) input_.resize(std::min(4 * input_.size(), max_header_bytes));
  if (received_ == input_.size()) return;  // It is full of pipelined requests.
  is_reading_ = true;
  socket_.async_read_some(asio::buffer(input_) + received_,
                          [this, self = shared_from_this()](error_code error, std::size_t count) {
                            is_reading_ = false;
                            if (phase_ == Phase::closed) return;
                            received_ += count;
                            has_input_ended_ = error.failed();
                            enter(phase_);  // It is now the last to be evicted.
                            advance();
                          });
}

void Connection::parse() {
  try {
    while (phase_ == Phase::reading && unparsed_ != received_) {
      const bool had_header = parser_->is_header_done();
      const std::size_t used = parser_->parse({&input_[unparsed_], received_ - unparsed_});
      unparsed_ += used;
      if (!parser_->got_some()) return;
      const bool is_new = !std::exchange(exchange_.is_open, true);
      if (const auto size = std::ssize(parser_->request().body); size > exchange_.held_bytes) {
        require_room(size);
        hold(size);
      }
      if (parser_->is_done()) return handle();
      if (is_new) expire_at(Clock::now() + server_.limits.idle_time);
      if (!had_header && parser_->is_header_done()) check_header();
      if (used == 0) return;
    }
  } catch (const std::exception&) {
    reject(response_for(std::current_exception()));
  }
}

void Connection::check_header() {
  require_room(static_cast<std::int64_t>(parser_->content_length().value_or(0)));
  const std::string_view expectation = parser_->request().field("Expect").value_or("");
  if (boost::beast::iequals(expectation, "100-continue") && !parser_->is_http_1_0()) {
    head_ = "HTTP/1.1 100 Continue\r\n\r\n";
    write(Output::go_ahead);
  }
}

void Connection::note_request_line() {
  exchange_.is_open = true;
  if (!parser_) return;
  exchange_.method = parser_->method_name();
  exchange_.target = parser_->request().target;
  exchange_.is_http_1_0 = parser_->is_http_1_0();
}

void Connection::hold(std::int64_t bytes) {
  server_.stats.upload_bytes += bytes - std::exchange(exchange_.held_bytes, bytes);
}

void Connection::require_room(std::int64_t body_bytes) const {
  const HttpLimits& limits = server_.limits;
  if (body_bytes > limits.body_bytes) refuse_large_body(limits.body_bytes);
  // Large bodies leave a sixteenth of the room, so that they cannot keep small ones out.
  const std::int64_t kept = body_bytes > small_body_bytes ? limits.upload_bytes / 16 : 0;
  const std::int64_t others = server_.stats.upload_bytes - exchange_.held_bytes;
  if (others + body_bytes > std::max(limits.upload_bytes - kept, limits.body_bytes))
    throw Refusal(http::status::service_unavailable,
                  fmt::format("the uploads in progress are at their limit of {} bytes",
                              std::max(limits.upload_bytes, limits.body_bytes)));
}

void Connection::handle() {
  note_request_line();
  exchange_.keeps_alive = parser_->keep_alive();
  Request request = std::move(parser_->request());
  parser_.reset();
  if (request.method == http::verb::head) request.method = http::verb::get;
  if (request.method != http::verb::get && std::ssize(server_.busy) >= server_.limits.connections)
    throw Refusal(http::status::service_unavailable, "the server has too many busy connections");

  enter(Phase::handling);
  const auto on_answer = [this, self = shared_from_this()](const std::exception_ptr& failure,
                                                           Response response) {
    if (failure) response = response_for(failure);
    if (has_input_ended_ && static_cast<int>(response.status) >= 500) return close();
    respond(std::move(response));
    advance();
  };
  asio::co_spawn(socket_.get_executor(), answer(std::move(request)),
                 asio::bind_cancellation_slot(cancel_handler_.slot(), on_answer));
}

Task<Response> Connection::answer(Request request) {
  if (request.field("Content-Encoding") || request.field("Accept-Encoding"))
    return answer_with_codings(std::move(request));
  return server_.handler(std::move(request));
}

Task<Response> Connection::answer_with_codings(Request request) {
  const Coding coding = accepted_coding(request.field("Accept-Encoding").value_or(""));
  if (content_coding(request.field("Content-Encoding").value_or("")) != Coding::identity &&
      !request.body.empty()) {
    const auto check_size = [this](std::size_t size) {
      require_room(static_cast<std::int64_t>(size));
      hold(std::max(exchange_.held_bytes, static_cast<std::int64_t>(size)));
    };
    request.body = co_await decompress(request.body, check_size);
  }
  Response response = co_await server_.handler(std::move(request));
  if (coding != Coding::identity && response.status == http::status::ok && !response.next_chunk &&
      !response.body.empty() && !has_input_ended_) {
    response.body = co_await compress(response.body, coding);
    response.fields.emplace_back("Content-Encoding", name_of(coding));
    response.fields.emplace_back("Vary", "Accept-Encoding");
  }
  co_return response;
}

void Connection::respond(Response response) {
  hold(0);
  if (exchange_.method == "POST" && std::ssize(response.body) > small_body_bytes &&
      server_.stats.response_bytes >= server_.limits.upload_bytes) {
    response = error_response(http::status::service_unavailable,
                              fmt::format("the unread responses are at their limit of {} bytes",
                                          server_.limits.upload_bytes));
  }
  const int status = static_cast<int>(response.status);
  const bool is_stream = static_cast<bool>(response.next_chunk);
  // HTTP/1.0 has no chunks, so there the end of the connection marks the end of a stream.
  if (server_.is_stopping || server_.connections() > server_.limits.connections ||
      (is_stream && exchange_.is_http_1_0))
    exchange_.keeps_alive = false;

  head_ = "HTTP/1.1 ";
  head_ += std::to_string(status);
  head_ += ' ';
  head_ += std::string_view(http::obsolete_reason(response.status));
  head_ += "\r\n";
  append_field(head_, "Content-Type", response.content_type);
  for (const auto& [name, value] : response.fields) append_field(head_, name, value);
  if (!is_stream) {
    append_field(head_, "Content-Length", std::to_string(response.body.size()));
  } else if (!exchange_.is_http_1_0) {
    append_field(head_, "Transfer-Encoding", "chunked");
  }
  if (!exchange_.keeps_alive || exchange_.is_http_1_0)
    append_field(head_, "Connection", exchange_.keeps_alive ? "keep-alive" : "close");
  head_ += "\r\n";

  if (status >= 400) count_request(status, response.error);
  if (exchange_.method == "HEAD") return write(Output::end_of_response);
  if (is_stream) {
    next_chunk_ = std::move(response.next_chunk);
    return write_chunk(std::move(response.body));
  }
  body_ = std::move(response.body);
  write(Output::end_of_response);
}

void Connection::reject(Response response) {
  note_request_line();
  parser_.reset();
  exchange_.keeps_alive = false;
  respond(std::move(response));
}

void Connection::await_chunk() {
  enter(Phase::handling);
  const auto on_chunk = [this, self = shared_from_this()](const std::exception_ptr& failure,
                                                          std::optional<std::string> chunk) {
    if (has_input_ended_) return close();
    if (failure) {
      const Response cause = response_for(failure);
      return close(static_cast<int>(cause.status), cause.error);
    }
    write_chunk(std::move(chunk));
    advance();
  };
  // `co_spawn` calls the source, so that whatever that throws reaches `on_chunk`.
  asio::co_spawn(
      socket_.get_executor(), [this] { return next_chunk_(); },
      asio::bind_cancellation_slot(cancel_handler_.slot(), on_chunk));
}

void Connection::write_chunk(std::optional<std::string> chunk) {
  if (!chunk) {
    next_chunk_ = nullptr;
    if (!exchange_.is_http_1_0) head_ += "0\r\n\r\n";
    return write(Output::end_of_response);
  }
  body_ = std::move(*chunk);
  if (!exchange_.is_http_1_0 && !body_.empty()) {  // An empty chunk would end the stream.
    head_ += fmt::format("{:x}\r\n", body_.size());
    body_ += "\r\n";
  }
  write(Output::stream_part);
}

void Connection::write(Output output) {
  enter(Phase::writing);
  if (output != Output::go_ahead) expire_at(Clock::now() + server_.limits.idle_time);
  server_.stats.response_bytes += std::ssize(body_);
  const std::array<asio::const_buffer, 2> buffers{asio::buffer(head_), asio::buffer(body_)};
  const auto in_turns = [](error_code error, std::size_t /*written*/) {
    return error ? 0 : turn_copy_bytes;
  };
  asio::async_write(socket_, buffers, in_turns,
                    [this, self = shared_from_this(), output](error_code error, std::size_t) {
                      if (phase_ == Phase::closed) return;
                      if (error) return close();
                      after_write(output);
                      advance();
                    });
}

void Connection::after_write(Output output) {
  head_.clear();
  server_.stats.response_bytes -= std::ssize(body_);
  std::string().swap(body_);
  if (output == Output::go_ahead) return enter(Phase::reading);
  if (output == Output::stream_part) return await_chunk();
  count_request(static_cast<int>(http::status::ok), {});
  // A stop that came during the write has not closed this connection, because it was busy.
  if (exchange_.keeps_alive && !server_.is_stopping) {
    enter(Phase::reading);
    parser_.emplace(server_.limits.body_bytes);
    expire_at(silent_since_ + server_.limits.idle_time);
  } else {
    enter(Phase::lingering);
    error_code ignored;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, ignored);
    linger_end_ = Clock::now() + std::max(server_.limits.idle_time, linger_time);
    expire_at(Clock::now() + linger_time);
  }
}

void Connection::expire_at(Clock::time_point deadline) {
  deadline_ = deadline;
  if (deadline < timer_.expiry()) watch_deadline();
}

void Connection::watch_deadline() {
  timer_.expires_at(deadline_);
  timer_.async_wait([this, self = shared_from_this()](error_code was_reset) {
    if (was_reset || phase_ == Phase::closed) return;
    if (phase_ != Phase::handling && deadline_ > Clock::now()) return watch_deadline();
    timer_.expires_at(Clock::time_point::max());
    if (phase_ != Phase::handling) time_out();  // A handler keeps its own deadlines.
  });
}

void Connection::time_out() {
  const std::int64_t limit = server_.limits.idle_time.count();
  if (phase_ != Phase::reading || !exchange_.is_open)
    return close(FailedRequest::client_left,
                 fmt::format("the client did not read the response within {} ms", limit));
  reject(error_response(http::status::request_timeout,
                        fmt::format("the request did not arrive within {} ms", limit)));
}

void Connection::count_request(int status, std::string_view error) {
  if (!std::exchange(exchange_.is_open, false)) return;
  ++server_.stats.requests;
  if (status < 400) return;
  ++server_.stats.failed;
  if (status == FailedRequest::client_left) ++server_.stats.abandoned;
  if (server_.on_failure)
    server_.on_failure({client_, exchange_.method, exchange_.target, status, error});
}

void Connection::close(int status, std::string_view error) {
  const std::shared_ptr<Connection> self = std::move(*place_);
  list_->erase(place_);
  phase_ = Phase::closed;
  next_chunk_ = nullptr;
  hold(0);
  server_.stats.response_bytes -= std::ssize(body_);
  if (exchange_.is_open) note_request_line();
  count_request(status, error);
  error_code ignored;
  std::ignore = socket_.close(ignored);
  timer_.cancel();
  server_.on_close();
}

}  // namespace troupe::server
