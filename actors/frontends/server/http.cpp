#include "actors/frontends/server/http.hpp"

#include <sys/resource.h>
#include <boost/asio/redirect_error.hpp>

#include "actors/frontends/server/connection.hpp"

namespace troupe::server {
namespace {

// After a stop, idle connections stay open this long, so that a request already sent gets a
// refusal.
constexpr std::chrono::milliseconds grace_time{200};
constexpr std::chrono::milliseconds accept_pause{50};
// Even beside the most busy connections, there is room for this many that ask about health.
constexpr std::int64_t spare_connections = 64;
constexpr std::int64_t descriptors_for_files = 64;
constexpr int accepts_in_a_turn = 64;

auto into(boost::system::error_code& error) {
  return asio::redirect_error(asio::use_awaitable, error);
}

/// Raises the process's limit on descriptors as far as `wanted` sockets need, if it may. Returns
/// how many of them fit.
std::int64_t fit_descriptor_limit(std::int64_t wanted) {
  const auto needed = static_cast<rlim_t>(wanted + descriptors_for_files);
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= needed) return wanted;
  const rlimit raised{std::min(needed, limit.rlim_max), limit.rlim_max};
  const auto allowed =
      static_cast<std::int64_t>((setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised : limit).rlim_cur);
  return std::min(wanted, std::max(allowed - descriptors_for_files, allowed / 2));
}

}  // namespace

/// Accepts connections, and makes room for them.
class HttpServer::Listener {
 public:
  Listener(const asio::any_io_executor& executor, const tcp::endpoint& address, ServerState state)
      : state_(std::move(state)),
        acceptor_(executor, address),
        pause_(executor),
        next_eviction_(executor) {
    acceptor_.non_blocking(true);
    address_ = acceptor_.local_endpoint();
    std::int64_t& connections = state_.limits.connections;
    most_sockets_ = fit_descriptor_limit(2 * connections + spare_connections);
    connections =
        std::min(connections, std::max(most_sockets_ - spare_connections, most_sockets_ / 2));
    state_.on_close = [this] {
      if (state_.is_stopping && state_.connections() == 0) pause_.cancel();
    };
  }

  const tcp::endpoint& address() const { return address_; }

  HttpStats stats() const {
    HttpStats stats = state_.stats;
    stats.connections = state_.connections();
    return stats;
  }

  Task<> run() {
    boost::system::error_code ignored;
    while (!state_.is_stopping) {
      if (accept_some(accepts_in_a_turn)) {
        co_await acceptor_.async_wait(tcp::acceptor::wait_read, into(ignored));
      } else {
        pause_.expires_after(accept_pause);
        co_await pause_.async_wait(into(ignored));
      }
    }
    // Health is still answered for as long as the earlier connections last.
    std::vector<std::weak_ptr<Connection>> earlier(state_.busy.begin(), state_.busy.end());
    earlier.insert(earlier.end(), state_.waiting.begin(), state_.waiting.end());
    pause_.expires_after(grace_time);
    if (state_.connections() > 0) co_await pause_.async_wait(into(ignored));
    close_idle();
    while (state_.connections() > 0 &&
           !std::ranges::all_of(earlier, &std::weak_ptr<Connection>::expired)) {
      accept_some(accepts_in_a_turn);
      pause_.expires_after(accept_pause);
      co_await pause_.async_wait(into(ignored));
    }
    acceptor_.close();
    close_idle();
    pause_.expires_at(asio::steady_timer::time_point::max());
    while (state_.connections() > 0) co_await pause_.async_wait(into(ignored));
  }

  void stop() {
    if (std::exchange(state_.is_stopping, true)) return;
    accept_some(tcp::acceptor::max_listen_connections);  // Those clients get an answer too.
    acceptor_.cancel();
    next_eviction_.cancel();
  }

 private:
  void close_idle() const {
    const ServerState::Connections waiting = state_.waiting;
    for (const std::shared_ptr<Connection>& connection : waiting) connection->close_if_idle();
  }

  /// Accepts up to `most` connections that are waiting in the kernel. Returns false on an error
  /// that may last for a while.
  bool accept_some(int most) {
    for (int i = 0; i < most; ++i) {
      boost::system::error_code error;
      tcp::endpoint client;
      tcp::socket socket = acceptor_.accept(client, error);
      if (error == asio::error::would_block) break;
      if (!error) {
        ++state_.stats.accepted;
        std::make_shared<Connection>(state_, std::move(socket), client)->start();
        evict_down_to(most_sockets_, {});
        evict_surplus();
      } else if (error == asio::error::no_descriptors) {
        // Linux gives this error even if nobody is connecting, so only the first call may evict.
        const std::int64_t before = state_.connections();
        if (i == 0) evict_down_to(before - 1, {});
        return i > 0 || state_.connections() < before;
      } else if (error != asio::error::connection_aborted) {
        return false;
      }
    }
    return true;
  }

  /// Evicts only connections that have been silent for `silence`.
  void evict_down_to(std::int64_t connections, std::chrono::milliseconds silence) {
    const auto latest = Connection::Clock::now() - silence;
    for (auto candidates = state_.waiting.size();
         candidates > 0 && state_.connections() > connections &&
         state_.waiting.front()->silent_since() <= latest;
         --candidates)
      state_.waiting.front()->evict();
  }

  /// Evicts down to the limit, and comes back for those that have not yet been silent long enough.
  void evict_surplus() {
    const HttpLimits& limits = state_.limits;
    evict_down_to(limits.connections, limits.eviction_time);
    if (state_.connections() <= limits.connections || state_.waiting.empty() || state_.is_stopping)
      return;
    next_eviction_.expires_at(state_.waiting.front()->silent_since() + limits.eviction_time);
    next_eviction_.async_wait([this](const boost::system::error_code& was_reset) {
      if (!was_reset) evict_surplus();
    });
  }

  ServerState state_;
  tcp::acceptor acceptor_;
  tcp::endpoint address_;
  asio::steady_timer pause_;
  asio::steady_timer next_eviction_;
  std::int64_t most_sockets_ = 0;
};

HttpServer::HttpServer(const asio::any_io_executor& executor, const tcp::endpoint& address,
                       HttpLimits limits, Handler handler, FailureHandler on_failure)
    : listener_(std::make_unique<Listener>(
          executor, address, ServerState{limits, std::move(handler), std::move(on_failure)})) {}

HttpServer::~HttpServer() = default;

tcp::endpoint HttpServer::address() const { return listener_->address(); }
HttpStats HttpServer::stats() const { return listener_->stats(); }
Task<> HttpServer::run() { return listener_->run(); }
void HttpServer::stop() { listener_->stop(); }

}  // namespace troupe::server
