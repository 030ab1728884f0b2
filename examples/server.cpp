// troupe inside an Asio server that you own: one thread runs both the sockets and the model.
// A client sends a line of three numbers, and gets back their softmax. For HTTP, see `troupe
// serve`.
#include <troupe/troupe.hpp>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/write.hpp>
#include <iostream>
#include <iterator>
#include <sstream>

namespace asio = boost::asio;
using asio::ip::tcp;
using namespace troupe;

Task<std::string> read_line(tcp::socket& socket, std::string& unread) {
  const std::size_t end = co_await asio::async_read_until(
      socket, asio::dynamic_buffer(unread, 4096), '\n', asio::use_awaitable);
  co_return std::exchange(unread, unread.substr(end)).substr(0, end - 1);
}

// The batcher joins the requests of all connections. While this one waits, the others go on.
Task<> serve(tcp::socket socket, Batcher batcher) {
  for (std::string unread;;) {  // It ends with an exception when the client leaves.
    std::istringstream line(co_await read_line(socket, unread));
    const std::vector<float> numbers(std::istream_iterator<float>(line), {});
    std::ostringstream answer;
    try {
      NamedTensors inputs{{"x", tensor(numbers, {std::ssize(numbers)})}};
      const NamedTensors outputs = co_await batcher.async_run(std::move(inputs));
      for (const float share : outputs.at("y").values<float>()) answer << share << ' ';
    } catch (const Error& error) {  // Bad input, overload, or a missed deadline.
      answer << error.what();
    }
    const std::string text = answer.str() + '\n';
    co_await asio::async_write(socket, asio::buffer(text), asio::use_awaitable);
  }
}

Task<> accept(tcp::acceptor& acceptor, Batcher batcher) {
  while (true) {
    tcp::socket socket = co_await acceptor.async_accept(asio::use_awaitable);
    asio::co_spawn(acceptor.get_executor(), serve(std::move(socket), batcher), asio::detached);
  }
}

Task<> ask(tcp::endpoint server) {
  tcp::socket socket(co_await asio::this_coro::executor);
  co_await socket.async_connect(server, asio::use_awaitable);
  const std::string requests = "0 0 -1000\n1 2\n";
  co_await asio::async_write(socket, asio::buffer(requests), asio::use_awaitable);
  std::string unread;
  for (int i = 0; i < 2; ++i) std::cout << co_await read_line(socket, unread) << '\n';
}

int main() {
  asio::io_context loop(1);
  const Runtime runtime({.executor = loop.get_executor()});  // It starts no thread.
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, 3});
  const Session session(runtime, graph);
  const Predictor model(runtime, session, {.inputs = {{"x", x}}, .outputs = {{"y", softmax(x)}}});
  const Batcher batcher(runtime, model, {.shed_load = true});

  tcp::acceptor acceptor(loop, {asio::ip::address_v4::loopback(), 0});
  asio::co_spawn(loop, accept(acceptor, batcher.within(std::chrono::seconds(5))), asio::detached);
  // A real server would run until a signal. This one stops once its own client has two answers.
  asio::co_spawn(loop, ask(acceptor.local_endpoint()), [&](const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
    acceptor.close();
  });
  loop.run();
}
