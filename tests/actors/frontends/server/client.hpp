#pragma once

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/read_until.hpp>
#include <boost/asio/write.hpp>
#include <string>

namespace troupe::test {

namespace asio = boost::asio;

struct HttpAnswer {
  int status = 0;  // 0 if the server closed the connection instead.
  std::string head;
  std::string body;
};

class HttpClient {
 public:
  explicit HttpClient(std::uint16_t port) {
    socket_.connect({asio::ip::address_v4::loopback(), port});
  }

  static std::string request(const std::string& line, const std::string& body = "",
                             const std::string& fields = "") {
    return line + " HTTP/1.1\r\nHost: test\r\nContent-Length: " + std::to_string(body.size()) +
           "\r\n" + fields + "\r\n" + body;
  }

  void send(const std::string& bytes) { asio::write(socket_, asio::buffer(bytes)); }

  HttpAnswer receive() {
    boost::system::error_code error;
    const std::size_t end =
        asio::read_until(socket_, asio::dynamic_buffer(unread_), "\r\n\r\n", error);
    if (error) return {};
    HttpAnswer answer{std::stoi(unread_.substr(9, 3)), unread_.substr(0, end)};
    const std::size_t field = answer.head.find("\nContent-Length: ");
    const std::size_t length =
        field == std::string::npos ? 0 : std::stoul(answer.head.substr(field + 17));
    if (unread_.size() < end + length)
      asio::read(socket_, asio::dynamic_buffer(unread_),
                 asio::transfer_exactly(end + length - unread_.size()));
    answer.body = unread_.substr(end, length);
    unread_.erase(0, end + length);
    return answer;
  }

  HttpAnswer ask(const std::string& line, const std::string& body = "",
                 const std::string& fields = "") {
    send(request(line, body, fields));
    return receive();
  }

  /// The raw bytes up to and including `end`, or all that are left if the server closes first.
  std::string receive_until(std::string_view end) {
    boost::system::error_code closed;
    const std::size_t size = asio::read_until(socket_, asio::dynamic_buffer(unread_), end, closed);
    return closed ? std::exchange(unread_, {})
                  : std::exchange(unread_, unread_.substr(size)).substr(0, size);
  }

  /// The raw bytes until the server closes the connection.
  std::string receive_rest() {
    boost::system::error_code closed;
    asio::read(socket_, asio::dynamic_buffer(unread_), closed);
    return std::exchange(unread_, {});
  }

  asio::ip::tcp::socket& socket() { return socket_; }

 private:
  asio::io_context context_;
  asio::ip::tcp::socket socket_{context_};
  std::string unread_;
};

}  // namespace troupe::test
