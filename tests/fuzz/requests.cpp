#include "actors/frontends/server/compression.hpp"
#include "actors/frontends/server/generation.hpp"
#include "actors/frontends/server/json.hpp"
#include "actors/frontends/server/protocol.hpp"
#include "actors/frontends/server/refusal.hpp"
#include "actors/frontends/server/request_parser.hpp"
#include "tests/actors/frontends/server/complete.hpp"
#include "tests/fuzz/target.hpp"

// What the server parses. The first byte is a letter that chooses the parser.
namespace troupe::fuzz {
namespace {

using test::complete;

constexpr std::int64_t most_body_bytes = 1 << 18;

/// Parses one request that arrives `step` bytes at a time. Gives nothing if it is incomplete.
std::optional<server::Request> parse_in_steps(std::string_view bytes, std::size_t step) {
  server::RequestParser parser(most_body_bytes);
  std::size_t parsed = 0;
  for (std::size_t arrived = 0; arrived < bytes.size() && !parser.is_done();) {
    arrived = std::min(bytes.size(), arrived + step);
    for (std::size_t used = 1; used != 0 && parsed < arrived && !parser.is_done(); parsed += used) {
      // A copy, so that a sanitizer sees any read past what has arrived.
      const std::vector<char> unparsed(bytes.begin() + parsed, bytes.begin() + arrived);
      used = parser.parse({unparsed.data(), unparsed.size()});
    }
  }
  if (!parser.is_done()) return std::nullopt;
  return parser.request();
}

void read_http(std::string_view bytes) {
  const std::optional<server::Request> whole = parse_in_steps(bytes, bytes.size());
  for (const std::size_t step : {1, 2, 7}) {
    const std::optional<server::Request> split = parse_in_steps(bytes, step);
    check(!whole || !split || (split->fields == whole->fields && split->body == whole->body),
          "a request is the same however it is split");
  }
  if (!whole) throw Error(Errc::invalid_argument, "the request is incomplete");
  check(whole->path().size() <= whole->target.size(), "decoding never lengthens a path");
  server::accepted_coding(whole->field("Accept-Encoding").value_or(""));
  server::content_coding(whole->field("Content-Encoding").value_or(""));
}

void read_compressed(std::string_view bytes) {
  const auto check_size = [](std::size_t size) {
    if (size > most_body_bytes) server::refuse_large_body(most_body_bytes);
  };
  const std::string packed = complete(server::compress(bytes, server::Coding::gzip));
  check(complete(server::decompress(packed, check_size)) == bytes, "compression loses nothing");
  complete(server::decompress(bytes, check_size));
}

/// What follows a NUL is the binary data. The response gives the inputs back.
void read_infer(std::string_view bytes) {
  server::Request request{.body = std::string(bytes)};
  if (const std::size_t end = bytes.find('\0'); end != std::string_view::npos) {
    request.body.erase(end, 1);
    request.fields.emplace_back(server::json_length_field, std::to_string(end));
  }
  const server::InferRequest parsed = complete(server::read_infer_request(request));
  const server::ModelInfo model{.name = "model", .labels = {{"x", {"first", "", "\"third"}}}};
  complete(server::write_infer_response(model, parsed, parsed.inputs));

  const auto as_json = [&](const NamedTensors& tensors) {
    return complete(server::write_infer_response(model, {}, tensors)).body;
  };
  const std::string once = as_json(parsed.inputs);
  std::string again = once;
  again.replace(again.find("outputs"), 3, "in");
  check(as_json(complete(server::read_infer_request({.body = again})).inputs) == once,
        "what is written reads back as the same tensors");
}

void read_request(std::string_view bytes) {
  if (bytes.empty()) return;
  try {
    switch (const std::string_view rest = bytes.substr(1); bytes[0]) {
      case 'g': server::read_generate_request(rest, true, {}); break;
      case 'h': read_http(rest); break;
      case 'l': server::parameters_of(server::parse_object(rest), {"force"}); break;
      case 's': read_infer(rest); break;
      case 'z': read_compressed(rest); break;
      default: break;
    }
  } catch (const server::Refusal& refusal) {
    throw Error(Errc::invalid_argument, refusal.what());
  }
}

const Target requests_target("requests", read_request);

}  // namespace
}  // namespace troupe::fuzz
