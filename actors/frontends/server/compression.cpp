#include "actors/frontends/server/compression.hpp"

#include <zlib.h>
#include <array>
#include <bit>
#include <boost/beast/core/string.hpp>
#include <boost/beast/http/rfc7230.hpp>
#include <charconv>
#include <memory>
#include <ranges>

#include "actors/frontends/server/json.hpp"
#include "actors/frontends/server/refusal.hpp"
#include "actors/frontends/server/turns.hpp"

namespace troupe::server {
namespace {

namespace beast = boost::beast;

// zlib takes these as additions to the bits of its window.
constexpr int write_gzip = 16;
constexpr int read_either = 32;

std::optional<Coding> coding_named(std::string_view name) {
  for (const Coding coding : {Coding::identity, Coding::gzip, Coding::deflate}) {
    if (beast::iequals(name, name_of(coding))) return coding;
  }
  return beast::iequals(name, "x-gzip") ? std::optional(Coding::gzip) : std::nullopt;
}

/// Calls `step`, which is `inflate` or `deflate`, for one turn. It takes from the front of `input`,
/// appends to `output`, and returns zlib's status.
int run_turn(z_stream& stream, int (*step)(z_stream*, int), int last_flush, std::string_view& input,
             std::string& output) {
  const std::size_t offered = std::min(input.size(), turn_bytes);
  std::array<char, 2 * turn_bytes> produced;  // NOLINT(*-member-init): zlib writes it.
  stream.next_in = reinterpret_cast<const Bytef*>(input.data());
  stream.avail_in = offered;
  stream.next_out = reinterpret_cast<Bytef*>(produced.data());
  stream.avail_out = produced.size();
  const int status = step(&stream, offered == input.size() ? last_flush : Z_NO_FLUSH);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  input.remove_prefix(offered - stream.avail_in);
  output.append(produced.data(), produced.size() - stream.avail_out);
  return status;
}

}  // namespace

std::string_view name_of(Coding coding) {
  constexpr std::array names{"identity", "gzip", "deflate"};
  return names.at(static_cast<std::size_t>(coding));
}

Coding content_coding(std::string_view field) {
  if (field.empty()) return Coding::identity;
  if (const std::optional<Coding> coding = coding_named(field)) return *coding;
  throw Refusal(beast::http::status::unsupported_media_type,
                "the Content-Encoding " + excerpt(field) + " is neither gzip nor deflate");
}

Coding accepted_coding(std::string_view field) {
  if (field.empty()) return Coding::identity;
  std::array<std::optional<double>, 3> weights;
  double others = 0;
  // Beast gets one item at a time, because its list gives an item the parameters of the one before.
  for (const auto part : std::views::split(field, ',')) {
    const beast::http::ext_list item(beast::string_view(part.data(), part.size()));
    if (item.begin() == item.end()) continue;
    const auto [name, parameters] = *item.begin();
    double weight = 1;
    for (const auto& [key, value] : parameters) {
      if (beast::iequals(key, "q")) std::from_chars(value.begin(), value.end(), weight);
    }
    if (name == "*") others = weight;
    if (const auto coding = coding_named(name)) weights.at(static_cast<int>(*coding)) = weight;
  }
  const auto weight_of = [&](Coding coding) {
    return weights.at(static_cast<int>(coding)).value_or(others);
  };
  const Coding best =
      std::ranges::max({Coding::gzip, Coding::deflate, Coding::identity}, {}, weight_of);
  return weight_of(best) > 0 ? best : Coding::identity;
}

Task<std::string> compress(std::string_view bytes, Coding coding) {
  // Clearing zlib's full-sized tables would take longer than all the rest of a small request.
  const int window_bits = std::clamp(static_cast<int>(std::bit_width(bytes.size())), 9, MAX_WBITS);
  z_stream stream{};
  if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED,
                   window_bits + (coding == Coding::gzip ? write_gzip : 0), window_bits - 7,
                   Z_DEFAULT_STRATEGY) != Z_OK)
    throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, deflateEnd);
  std::string packed;
  packed.reserve(deflateBound(&stream, bytes.size()));
  while (run_turn(stream, deflate, Z_FINISH, bytes, packed) != Z_STREAM_END) co_await next_turn();
  co_return packed;
}

Task<std::string> decompress(std::string_view bytes, std::function<void(std::size_t)> check_size) {
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + read_either) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> owner(&stream, inflateEnd);
  std::string plain;
  while (true) {
    const int status = run_turn(stream, inflate, Z_NO_FLUSH, bytes, plain);
    check_size(plain.size());
    if (status == Z_STREAM_END) {
      if (bytes.empty()) co_return plain;
      inflateReset(&stream);  // gzip allows several members, one after another.
    } else if (status != Z_OK) {
      throw Refusal(beast::http::status::bad_request,
                    std::string("the body cannot be decompressed: ") +
                        (stream.msg != nullptr ? stream.msg : "it is cut short"));
    }
    co_await next_turn();
  }
}

}  // namespace troupe::server
