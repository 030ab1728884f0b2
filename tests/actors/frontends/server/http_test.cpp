#include "actors/frontends/server/http.hpp"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <boost/asio/as_tuple.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/steady_timer.hpp>
#include <deque>
#include <future>
#include <thread>

#include "actors/frontends/server/compression.hpp"
#include "tests/actors/frontends/server/client.hpp"
#include "tests/actors/frontends/server/complete.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;
using server::Coding;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;

/// The transport, on a thread of its own, in front of a handler that needs no model.
class HttpTransport : public testing::Test {
 protected:
  using Chunk = std::optional<std::string>;
  static constexpr const char* chunked =
      "POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";

  HttpClient& start(const server::HttpLimits& limits = {}) {
    server_.emplace(
        loop_.get_executor(), server::tcp::endpoint(asio::ip::address_v4::loopback(), 0), limits,
        [this](server::Request request) { return answer(std::move(request)); },
        [this](const server::FailedRequest& failed) {
          failures_.push_back(fmt::format("{} {} {}", failed.status, failed.method, failed.target));
        });
    port_ = server_->address().port();
    asio::co_spawn(loop_, server_->run(), asio::detached);
    thread_ = std::thread([this] { loop_.run(); });
    return connect();
  }

  void TearDown() override {
    clients.clear();
    if (thread_.joinable()) stop_and_wait();
    EXPECT_EQ(server_->stats().connections, 0);
    EXPECT_EQ(server_->stats().upload_bytes, 0);
    EXPECT_EQ(server_->stats().response_bytes, 0);
    EXPECT_EQ(waiting, 0);
    EXPECT_EQ(stream_owner.use_count(), 1);
  }

  HttpClient& connect() { return clients.emplace_back(port_); }

  template <class Function>
  auto on_loop(Function function) {
    std::packaged_task<decltype(function())()> task(std::move(function));
    auto result = task.get_future();
    asio::post(loop_, [task = std::move(task)]() mutable { task(); });
    return result.get();
  }

  void wait_until(const std::function<bool(const server::HttpStats&)>& holds) {
    while (!on_loop([&] { return holds(server_->stats()); })) std::this_thread::yield();
  }
  void wait_for_handlers(int count) {
    wait_until([&](auto&) { return waiting == count; });
  }
  void release_handlers() {
    on_loop([&] { return gate_.cancel(); });
  }
  std::vector<std::string> failures() {
    return on_loop([&] { return failures_; });
  }
  void stop() {
    on_loop([&] { server_->stop(); });
  }
  void stop_and_wait() {
    asio::post(loop_, [&] { server_->stop(); });
    thread_.join();
  }

  std::deque<HttpClient> clients;
  // These belong to the loop's thread.
  int waiting = 0;
  int chunks_given = 0;
  std::shared_ptr<int> stream_owner = std::make_shared<int>();

 private:
  Task<> wait_at_gate() {
    ++waiting;
    co_await gate_.async_wait(asio::as_tuple(asio::use_awaitable));
    --waiting;
    co_await asio::post(loop_, asio::use_awaitable);  // This throws if it was cancelled.
  }

  Task<Chunk> next_chunk(std::string path, int number) {
    ++chunks_given;
    if (path == "/endless") co_return std::string(1 << 16, 'x');
    if (number == 1 && path == "/stalls") co_await wait_at_gate();
    if (number == 1 && path == "/breaks") throw std::runtime_error("it broke");
    co_return number < 2 ? Chunk(std::to_string(number)) : std::nullopt;
  }

  Task<server::Response> answer(server::Request request) {
    const std::string path = request.path();
    if (path == "/throws") throw std::runtime_error("a \"fault\"");
    if (path == "/wait") co_await wait_at_gate();
    if (path == "/large") request.body.assign(32 << 20, 'x');
    if (path == "/cookie") request.body = request.field("cookie").value_or("none");
    if (path.starts_with("/path")) request.body = path;
    if (path == "/events" || path == "/stalls" || path == "/breaks" || path == "/endless") {
      co_return server::event_stream([this, path, owner = stream_owner, number = 0]() mutable {
        return next_chunk(path, number++);
      });
    }
    co_return server::json_response(server::http::status::ok,
                                    request.body.empty() ? "{}" : std::move(request.body));
  }

  asio::io_context loop_{1};
  asio::steady_timer gate_{loop_, asio::steady_timer::time_point::max()};
  std::optional<server::HttpServer> server_;
  std::vector<std::string> failures_;
  std::uint16_t port_ = 0;
  std::thread thread_;
};

TEST_F(HttpTransport, AnswersPipelinedRequestsInOrder) {
  HttpClient& http = start();
  std::string requests = HttpClient::request("POST /wait", "first");
  for (int i = 0; i < 1500; ++i)  // More than the server reads ahead.
    requests += HttpClient::request("POST /echo", std::to_string(i)) + "\r\n";
  http.send(requests);
  wait_for_handlers(1);
  release_handlers();
  EXPECT_EQ(http.receive().body, "first");
  for (int i = 0; i < 1500; ++i) ASSERT_EQ(http.receive().body, std::to_string(i));
}

TEST_F(HttpTransport, GivesHeadTheFieldsOfGetAndNoBody) {
  HttpClient& http = start();
  http.send(
      "HEAD /echo HTTP/1.1\r\n\r\nHEAD /events HTTP/1.1\r\n\r\nHEAD /throws HTTP/1.1\r\n\r\n");
  EXPECT_THAT(http.receive_until("\r\n\r\n"), HasSubstr("Content-Length: 2\r\n"));
  EXPECT_THAT(http.receive_until("\r\n\r\n"), testing::StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(http.receive_until("\r\n\r\n"), testing::StartsWith("HTTP/1.1 500"));
  EXPECT_EQ(http.ask("GET /echo").head.substr(0, 12), "HTTP/1.1 200");
}

TEST_F(HttpTransport, KeepsAConnectionOnlyIfItsClientWants) {
  HttpClient& old = start();
  old.send("GET /echo HTTP/1.0\r\nConnection: keep-alive\r\n\r\nGET /echo HTTP/1.0\r\n\r\n");
  EXPECT_THAT(old.receive().head, HasSubstr("Connection: keep-alive"));
  EXPECT_THAT(old.receive_rest(), EndsWith("Connection: close\r\n\r\n{}"));
  HttpClient& http = connect();
  EXPECT_EQ(http.ask("GET /echo", "", "Connection: close\r\n").status, 200);
  EXPECT_EQ(http.receive_rest(), "");
}

TEST_F(HttpTransport, AnswersAClientThatHasClosedOnlyItsOwnHalf) {
  HttpClient& http = start();
  http.send(HttpClient::request("POST /echo", "last"));
  http.socket().shutdown(server::tcp::socket::shutdown_send);
  EXPECT_THAT(http.receive_rest(), EndsWith("\r\n\r\nlast"));
}

TEST_F(HttpTransport, DecodesAPath) {
  HttpClient& http = start();
  EXPECT_EQ(http.ask("GET /path/n%65t%2f%zz%4/?a=%41").body, "/path/net/%zz%4");
  EXPECT_EQ(http.ask("GET http://localhost:8000/path").body, "/path");
}

TEST_F(HttpTransport, TakesLargeCookiesUpToTheLimitOfAHeader) {
  HttpClient& http = start();
  const std::string cookie(60'000, 'c');
  EXPECT_EQ(http.ask("GET /cookie", "", "COOKIE: " + cookie + "\r\n").body, cookie);
  EXPECT_EQ(http.ask("GET /cookie", "", "Cookie: " + cookie + cookie + "\r\n").status, 431);
  std::string fields;
  for (int i = 0; i < 300; ++i) fields += "A: b\r\n";
  EXPECT_EQ(connect().ask("GET /echo", "", fields).status, 431);
  EXPECT_EQ(connect().ask("GET /" + cookie + cookie).status, 431);
}

TEST_F(HttpTransport, SaysContinueOnlyToABodyThatItWillTake) {
  HttpClient& http = start({.body_bytes = 4});
  const std::string head = "POST /echo HTTP/1.1\r\nExpect: 100-Continue\r\nContent-Length: ";
  http.send(head + "4\r\n\r\n");
  EXPECT_EQ(http.receive().status, 100);
  http.send("body");
  EXPECT_EQ(http.receive().body, "body");
  http.send(head + "5\r\n\r\n");
  EXPECT_EQ(http.receive().status, 413);
}

TEST_F(HttpTransport, TakesAChunkedBodyAndIgnoresItsTrailer) {
  HttpClient& http = start({.body_bytes = 12});
  http.send(chunked + std::string("2;a=b\r\nab\r\nA\r\n0123456789\r\n0\r\n"
                                  "Content-Encoding: gzip\r\n\r\n"));
  EXPECT_EQ(http.receive().body, "ab0123456789");
  http.send(chunked + std::string("3\r\nabc\r\nA\r\n0123456789\r\n0\r\n\r\n"));
  EXPECT_EQ(http.receive().status, 413);
}

TEST_F(HttpTransport, RefusesARequestWhoseEndIsUnclearAndThenCloses) {
  start();
  const std::string post = "POST /echo HTTP/1.1\r\n";
  for (const auto& [request, status] : std::vector<std::pair<std::string, int>>{
           {"\x16\x03\x01 a handshake", 400},
           {post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", 400},
           {post + "Content-Length: -1\r\n\r\n", 400},
           {post + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400},
           {post + "Transfer-Encoding: gzip\r\n\r\n", 501},
           {chunked + std::string("z\r\n"), 400}}) {
    HttpClient& http = connect();
    http.send(request + HttpClient::request("GET /echo"));
    EXPECT_EQ(http.receive().status, status) << request;
    EXPECT_EQ(http.receive_rest(), "");
  }
}

TEST_F(HttpTransport, LetsAClientThatSendsAllOfALargeBodyReadItsRefusal) {
  const HttpAnswer answer = start({.body_bytes = 10}).ask("POST /a", std::string(20 << 20, ' '));
  EXPECT_EQ(answer.status, 413);
  EXPECT_THAT(answer.body, HasSubstr("limit of 10 bytes"));
  EXPECT_THAT(failures(), ElementsAre("413 POST /a"));
}

TEST_F(HttpTransport, AnswersAnExceptionWith500AndGoesOn) {
  HttpClient& http = start();
  EXPECT_EQ(http.ask("GET /throws?x").body, R"({"error":"a \"fault\""})");
  EXPECT_EQ(http.ask("GET /echo").status, 200);
  EXPECT_THAT(failures(), ElementsAre("500 GET /throws?x"));
}

TEST_F(HttpTransport, DecompressesARequestAndCompressesItsResponse) {
  HttpClient& http = start({.body_bytes = 100'000});
  const std::string text(100'000, 'a');
  for (const Coding coding : {Coding::gzip, Coding::deflate}) {
    const std::string_view name = server::name_of(coding);
    const std::string packed = complete(server::compress(text, coding));
    const std::string field = fmt::format("Content-Encoding: {}\r\n", name);
    EXPECT_EQ(http.ask("POST /echo", packed, field).body, text);
    const HttpAnswer answer =
        http.ask("POST /echo", text, fmt::format("Accept-Encoding: {}\r\n", name));
    EXPECT_THAT(answer.head, HasSubstr(field));
    EXPECT_EQ(answer.body, packed);
    EXPECT_EQ(http.ask("POST /echo", complete(server::compress(text + 'a', coding)), field).status,
              413);
    EXPECT_EQ(http.ask("POST /echo", packed.substr(0, packed.size() - 1), field).status, 400);
  }
  EXPECT_EQ(http.ask("POST /echo", text, "Content-Encoding: br\r\n").status, 415);
  EXPECT_EQ(http.ask("POST /echo", text, "Accept-Encoding: br\r\n").body, text);
}

TEST_F(HttpTransport, CancelsTheHandlerOfAClientThatLeaves) {
  start().send(HttpClient::request("POST /wait", "body") + HttpClient::request("GET /echo"));
  wait_for_handlers(1);
  clients.clear();
  wait_until([](auto& stats) { return stats.connections == 0 && stats.abandoned == 1; });
  EXPECT_THAT(failures(), ElementsAre("499 POST /wait"));
}

TEST_F(HttpTransport, StreamsEachEventAsItComes) {
  HttpClient& http = start();
  http.send(HttpClient::request("POST /stalls", "", "Accept-Encoding: gzip\r\n"));
  const std::string head = http.receive().head;
  EXPECT_THAT(head, HasSubstr("Content-Type: text/event-stream"));
  EXPECT_THAT(head, HasSubstr("Transfer-Encoding: chunked"));
  EXPECT_EQ(http.receive_until("\n\n\r\n"), "9\r\ndata: 0\n\n\r\n");
  wait_for_handlers(1);
  release_handlers();
  EXPECT_EQ(http.receive_until("\r\n\r\n"), "9\r\ndata: 1\n\n\r\n0\r\n\r\n");
  http.send("GET /events HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  EXPECT_THAT(http.receive_rest(), EndsWith("close\r\n\r\ndata: 0\n\ndata: 1\n\n"));
}

TEST_F(HttpTransport, EndsAStreamThatFailsWithoutItsLastChunk) {
  HttpClient& http = start();
  http.send(HttpClient::request("GET /breaks"));
  EXPECT_THAT(http.receive_rest(), EndsWith("data: 0\n\n\r\n"));
  EXPECT_THAT(failures(), ElementsAre("500 GET /breaks"));
}

TEST_F(HttpTransport, CancelsAStreamWhoseClientLeaves) {
  start().send(HttpClient::request("GET /stalls"));
  connect().send(HttpClient::request("GET /endless"));
  for (HttpClient& http : clients) http.receive_until("data: ");
  wait_for_handlers(1);
  clients.clear();
  wait_until([&](auto& stats) { return stats.abandoned == 2; });
  EXPECT_EQ(on_loop([&] { return stream_owner.use_count(); }), 1);
}

TEST_F(HttpTransport, LetsASlowReaderHoldUpOnlyItsOwnStream) {
  start().send(HttpClient::request("GET /endless"));
  HttpClient& other = connect();
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(other.ask("GET /echo").status, 200);
  // The source has given only what the kernel's buffers hold.
  EXPECT_LT(on_loop([&] { return chunks_given; }), 500);
}

TEST_F(HttpTransport, GivesUpOnASilentClientButNotOnASlowHandler) {
  start({.idle_time = 1s});
  connect().send(HttpClient::request("POST /wait", "slow"));
  connect().send("GET /unfinished HTTP/1.1\r\nHost");
  connect().send(HttpClient::request("GET /endless"));
  connect().send(HttpClient::request("GET /large"));
  EXPECT_EQ(clients[0].receive_rest(), "");
  EXPECT_EQ(clients[2].receive().status, 408);
  wait_until([](auto& stats) { return stats.failed == 3; });
  EXPECT_THAT(failures(), testing::UnorderedElementsAre("408 GET /unfinished", "499 GET /endless",
                                                        "499 GET /large"));
  release_handlers();
  EXPECT_EQ(clients[1].receive().body, "slow");
}

TEST_F(HttpTransport, EvictsTheConnectionsThatHaveBeenSilentForLongest) {
  start({.connections = 3, .eviction_time = 0ms});
  connect().send("POST /stalled HTTP/1.1\r\nContent-Length: 2\r\n\r\n1");
  wait_until([](auto& stats) { return stats.upload_bytes == 1; });
  EXPECT_EQ(connect().ask("GET /echo").status, 200);
  EXPECT_EQ(clients[0].ask("GET /echo").status, 200);
  for (const int evicted : {1, 2}) {
    EXPECT_EQ(connect().ask("POST /echo").status, 200);
    EXPECT_EQ(clients[evicted].receive_rest(), "");
  }
  EXPECT_EQ(clients[0].ask("GET /echo").status, 200);
  EXPECT_THAT(failures(), ElementsAre("408 POST /stalled"));
}

TEST_F(HttpTransport, EvictsASurplusOnceItHasBeenSilentLongEnough) {
  start({.connections = 1, .eviction_time = 20ms, .idle_time = 1h});
  connect();
  EXPECT_EQ(clients[0].receive_rest(), "");
  EXPECT_EQ(clients[1].ask("GET /echo").status, 200);
}

TEST_F(HttpTransport, GivesABurstOfClientsTimeToSendButBoundsIt) {
  start({.connections = 2, .eviction_time = 1h});
  while (clients.size() < 2 * 2 + 64 + 1) connect();
  EXPECT_EQ(clients[0].receive_rest(), "");
  EXPECT_THAT(clients[1].ask("POST /echo").head, HasSubstr("Connection: close"));
  for (std::size_t i = 2; i < clients.size(); ++i)
    EXPECT_EQ(clients[i].ask("POST /echo").status, 200);
}

TEST_F(HttpTransport, AnswersGetWhileEveryConnectionIsBusy) {
  start({.connections = 2, .eviction_time = 1h});
  connect();
  for (HttpClient& http : clients) http.send(HttpClient::request("POST /wait", "kept"));
  wait_for_handlers(2);
  EXPECT_EQ(connect().ask("GET /echo").status, 200);
  EXPECT_EQ(connect().ask("POST /echo").status, 503);
  release_handlers();
  for (const int i : {0, 1}) EXPECT_EQ(clients[i].receive().body, "kept");
}

TEST_F(HttpTransport, LimitsAllUploadsTogetherByTheBytesThatHaveArrived) {
  constexpr std::int64_t size = 1 << 20;
  start({.body_bytes = size, .upload_bytes = 2 * size});
  const std::string upload = HttpClient::request("POST /wait", std::string(size, ' '));
  const std::string head = upload.substr(0, upload.size() - size);
  for (int i = 0; i < 8; ++i) connect().send(head + ' ');
  wait_until([](auto& stats) { return stats.upload_bytes == 8; });
  clients[0].send(upload);
  wait_for_handlers(1);

  connect().send(head);  // The refusal does not wait for the body.
  EXPECT_THAT(clients.back().receive().body, HasSubstr("uploads in progress"));
  clients[1].send(std::string(size - 1, ' '));
  EXPECT_EQ(clients[1].receive().status, 503);
  const std::string packed = complete(server::compress(std::string(size, ' '), Coding::gzip));
  EXPECT_EQ(connect().ask("POST /echo", packed, "Content-Encoding: gzip\r\n").status, 503);
  EXPECT_EQ(connect().ask("POST /echo", "small").body, "small");

  release_handlers();
  EXPECT_EQ(clients[0].receive().status, 200);
  EXPECT_EQ(clients[0].ask("POST /echo", std::string(size, ' ')).status, 200);
}

TEST_F(HttpTransport, KeepsRoomForSmallBodies) {
  start({.body_bytes = 15 << 16, .upload_bytes = 16 << 16})
      .send(HttpClient::request("POST /wait", std::string(15 << 16, ' ')));
  wait_for_handlers(1);
  EXPECT_EQ(connect().ask("POST /echo", std::string(1 << 16, ' ')).status, 200);
}

TEST_F(HttpTransport, LimitsUnreadResponsesAndStillServesSmallOnes) {
  start({.body_bytes = 1 << 20, .upload_bytes = 1 << 20}).send(HttpClient::request("POST /large"));
  wait_until([](auto& stats) { return stats.response_bytes == 32 << 20; });
  EXPECT_THAT(connect().ask("POST /large").body, HasSubstr("unread responses"));
  EXPECT_EQ(connect().ask("POST /echo", "small").body, "small");
}

TEST_F(HttpTransport, FinishesWhatHasBegunWhenItStops) {
  start();
  connect().send(HttpClient::request("POST /wait", "begun"));
  connect().send(HttpClient::request("GET /stalls"));
  wait_for_handlers(2);
  stop();
  EXPECT_EQ(clients[0].receive_rest(), "");
  release_handlers();
  EXPECT_THAT(clients[1].receive_rest(), EndsWith("Connection: close\r\n\r\nbegun"));
  EXPECT_THAT(clients[2].receive_rest(), EndsWith("data: 1\n\n\r\n0\r\n\r\n"));
}

}  // namespace
}  // namespace troupe::test
