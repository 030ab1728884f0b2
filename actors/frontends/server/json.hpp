#pragma once

#include <cstdint>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

// Reads the JSON of requests. Every fault is an `Error` with `Errc::invalid_argument`.
namespace troupe::server {

using Json = nlohmann::json;

/// JSON is parsed in one turn of the event loop, and its tree is many times the size of its text.
inline constexpr std::size_t max_json_bytes = 1 << 20;
inline constexpr int max_json_depth = 32;

/// Parses a body that must be an object, within those two limits.
Json parse_object(std::string_view text);
/// Writes `value`, with a replacement character for any byte that is not UTF-8.
std::string to_text(const Json& value);
/// `text`, with a replacement character for any byte that is not UTF-8.
std::string as_utf8(std::string_view text);
/// Appends `value` as a JSON string.
void append_quoted(std::string& text, std::string_view value);
/// A client's text in quotation marks, for a message. Long text is cut short.
std::string excerpt(std::string_view text);
[[noreturn]] void refuse(std::string fault);
[[noreturn]] void refuse_deep_nesting();

/// The member `name` of `object`. It is null if that is absent or null, or if `object` is null.
const Json* find_member(const Json* object, std::string_view name);
/// The "parameters" of `owner`, or null if it has none. Throws, naming it, if there is a parameter
/// that is not null and not in `known`.
const Json* parameters_of(const Json& owner, std::initializer_list<std::string_view> known);

/// Throws, naming it, if `object` has a member that is not null and not in `known`.
void require_only(const Json& object, std::initializer_list<std::string_view> known);

// Each reads the member `name` of `object`, as `find_member` finds it.
bool flag_of(const Json* object, std::string_view name, bool fallback);
/// A whole number that is not negative.
std::int64_t count_of(const Json* object, std::string_view name, std::int64_t fallback);
/// A string, which must be present.
const std::string& string_of(const Json* object, std::string_view name);

}  // namespace troupe::server
