#pragma once

#include <boost/beast/http/basic_parser.hpp>
#include <cstdint>
#include <string>
#include <string_view>

#include "actors/frontends/server/message.hpp"

namespace troupe::server {

/// Of a request's line and header fields together, and of a chunk's header or the trailer.
inline constexpr std::size_t max_header_bytes = 64 << 10;

/// Throws the `Refusal` for a body of more than `limit` bytes.
[[noreturn]] void refuse_large_body(std::int64_t limit);

/// Parses one request with Beast. Unlike Beast's own containers, it allocates for a body only as
/// that arrives, and never on the word of a Content-Length.
class RequestParser final : public http::basic_parser<true> {
 public:
  explicit RequestParser(std::int64_t max_body_bytes);

  /// Parses the front of `bytes`, and returns how many it has used. The caller offers the rest
  /// again, with what follows. It stops at the end of the header, and at the end of the request.
  /// Throws a `Refusal` for a request that is malformed or too large.
  std::size_t parse(std::string_view bytes);

  /// What has been parsed so far.
  Request& request() { return request_; }
  const std::string& method_name() const { return method_name_; }
  bool is_http_1_0() const { return is_http_1_0_; }

 private:
  using ErrorCode = boost::system::error_code;
  using Text = boost::beast::string_view;

  void on_request_impl(http::verb method, Text name, Text target, int version,
                       ErrorCode& error) override;
  void on_field_impl(http::field field, Text name, Text value, ErrorCode& error) override;
  std::size_t on_body_impl(Text part, ErrorCode& error) override;
  std::size_t on_chunk_body_impl(std::uint64_t /*rest*/, Text part, ErrorCode& error) override {
    return on_body_impl(part, error);
  }
  void on_response_impl(int /*status*/, Text /*reason*/, int /*version*/,
                        ErrorCode& /*error*/) override {}
  void on_header_impl(ErrorCode& /*error*/) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/,
                         ErrorCode& /*error*/) override {}
  void on_chunk_header_impl(std::uint64_t /*size*/, Text /*extensions*/,
                            ErrorCode& /*error*/) override {}
  void on_finish_impl(ErrorCode& /*error*/) override {}

  std::int64_t max_body_bytes_;
  std::size_t header_bytes_ = 0;
  Request request_;
  std::string method_name_;
  bool is_http_1_0_ = false;
};

}  // namespace troupe::server
