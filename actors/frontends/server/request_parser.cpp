#include "actors/frontends/server/request_parser.hpp"

#include <fmt/core.h>
#include <boost/beast/http/error.hpp>

#include "actors/frontends/server/json.hpp"
#include "actors/frontends/server/refusal.hpp"

namespace troupe::server {
namespace {

constexpr std::size_t max_fields = 256;
constexpr std::string_view last_chunk = "0\r\n\r\n";

[[noreturn]] void refuse_large_header() {
  throw Refusal(http::status::request_header_fields_too_large,
                fmt::format("the header is over the limit of {} bytes, or of {} fields",
                            max_header_bytes, max_fields));
}

}  // namespace

void refuse_large_body(std::int64_t limit) {
  throw Refusal(http::status::payload_too_large,
                fmt::format("the body is over the limit of {} bytes", limit));
}

RequestParser::RequestParser(std::int64_t max_body_bytes) : max_body_bytes_(max_body_bytes) {
  header_limit(max_header_bytes);
  body_limit(max_body_bytes);
}

std::size_t RequestParser::parse(std::string_view bytes) {
  // Some clients send a blank line after a body, which RFC 9112 asks a server to skip.
  const std::size_t blank =
      got_some() ? 0 : std::min(bytes.find_first_not_of("\r\n"), bytes.size());
  if (blank == bytes.size()) return blank;
  const bool was_in_header = !is_header_done();
  // Beast asserts if it is twice given only a part of the shortest chunked body.
  if (!was_in_header && chunked() && request_.body.empty() && bytes.size() < last_chunk.size())
    return 0;
  eager(!was_in_header);
  ErrorCode error;
  const std::size_t used = put(asio::buffer(bytes.substr(blank)), error);
  const std::size_t unused = bytes.size() - blank - used;
  // Beast's limit is on the bytes of one call, so it misses a header that comes a field at a time.
  if (was_in_header) header_bytes_ += used;
  if (error == http::error::header_limit || header_bytes_ > max_header_bytes ||
      (error == http::error::need_more && unused >= max_header_bytes))
    refuse_large_header();
  if (error == http::error::body_limit) refuse_large_body(max_body_bytes_);
  if (error && error != http::error::need_more)
    throw Refusal(http::status::bad_request, "the request is not HTTP: " + error.message());
  return blank + used;
}

void RequestParser::on_request_impl(http::verb method, Text name, Text target, int version,
                                    ErrorCode& /*error*/) {
  request_.method = method;
  request_.target = target;
  request_.fields.reserve(8);
  method_name_ = name;
  is_http_1_0_ = version == 10;
}

void RequestParser::on_field_impl(http::field field, Text name, Text value, ErrorCode& /*error*/) {
  if (is_header_done()) return;  // A trailer's fields must not pass for the header's.
  // Beast would take such a request to have no body, and its body for the next request.
  if (field == http::field::transfer_encoding && !boost::beast::iequals(value, "chunked"))
    throw Refusal(http::status::not_implemented,
                  "the Transfer-Encoding " + excerpt(value) + " is not supported");
  if (request_.fields.size() == max_fields) refuse_large_header();
  request_.fields.emplace_back(name, value);
}

std::size_t RequestParser::on_body_impl(Text part, ErrorCode& /*error*/) {
  std::string& body = request_.body;
  if (const std::size_t size = body.size() + part.size(); size > body.capacity()) {
    // A new string takes exactly this capacity, where `reserve` on the old one might double it.
    std::string larger;
    larger.reserve(std::min<std::size_t>(4 * size, content_length().value_or(max_body_bytes_)));
    larger += body;
    body.swap(larger);
  }
  body.append(part.data(), part.size());
  return part.size();
}

}  // namespace troupe::server
