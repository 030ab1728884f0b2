#include "actors/frontends/server/json.hpp"

#include <fmt/core.h>
#include <algorithm>

#include <troupe/error.hpp>

namespace troupe::server {
namespace {

constexpr std::size_t excerpt_bytes = 60;

/// Refuses deeply nested JSON, for which the parser would allocate a hundred bytes per bracket.
void require_shallow(std::string_view text) {
  bool is_quoted = false;
  int depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') {
      is_quoted = !is_quoted;
    } else if (is_quoted) {
      if (text[i] == '\\') ++i;
    } else if (text[i] == '[' || text[i] == '{') {
      if (++depth > max_json_depth) refuse_deep_nesting();
    } else if (text[i] == ']' || text[i] == '}') {
      --depth;
    }
  }
}

}  // namespace

void refuse(std::string fault) { throw Error(Errc::invalid_argument, std::move(fault)); }

void refuse_deep_nesting() {
  refuse(fmt::format("the body is nested more than {} deep", max_json_depth));
}

std::string excerpt(std::string_view text) {
  return fmt::format("\"{}{}\"", text.substr(0, excerpt_bytes),
                     text.size() > excerpt_bytes ? "..." : "");
}

Json parse_object(std::string_view text) {
  if (text.size() > max_json_bytes)
    refuse(fmt::format("the body's JSON is over the limit of {} bytes", max_json_bytes));
  require_shallow(text);
  // The parser would take a NUL for the end of the text, and ignore what follows.
  if (text.find('\0') != std::string_view::npos) refuse("the body is not JSON: it has a NUL byte");
  try {
    Json value = Json::parse(text);
    if (!value.is_object()) refuse("the body must be a JSON object");
    return value;
  } catch (const Json::parse_error& error) {
    // The text says more than a column does, since a request is usually one long line.
    const std::size_t end = std::min(error.byte, text.size());
    const std::size_t begin = end - std::min(end, excerpt_bytes);
    std::string_view cause = error.what();
    cause = cause.substr(cause.find(": ") + 2);
    refuse(fmt::format("the body is not JSON: parse error at the end of {}: {}",
                       excerpt(text.substr(begin, end - begin)),
                       cause.substr(0, cause.find("; last read"))));
  } catch (const Json::out_of_range&) {
    refuse("the body has a number that is out of range");
  }
}

std::string to_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string as_utf8(std::string_view text) { return Json::parse(to_text(text)); }

void append_quoted(std::string& text, std::string_view value) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(value, is_plain)) {
    text += '"';
    text += value;
    text += '"';
  } else {
    text += to_text(value);
  }
}

const Json* find_member(const Json* object, std::string_view name) {
  if (object == nullptr) return nullptr;
  const auto found = object->find(name);
  return found == object->end() || found->is_null() ? nullptr : &*found;
}

const Json* parameters_of(const Json& owner, std::initializer_list<std::string_view> known) {
  const Json* parameters = find_member(&owner, "parameters");
  if (parameters == nullptr) return nullptr;
  if (!parameters->is_object()) refuse("\"parameters\" must be an object");
  require_only(*parameters, known);
  return parameters;
}

void require_only(const Json& object, std::initializer_list<std::string_view> known) {
  for (const auto& [name, value] : object.get_ref<const Json::object_t&>()) {
    if (!value.is_null() && std::ranges::find(known, name) == known.end())
      refuse("the parameter " + excerpt(name) + " is not supported");
  }
}

bool flag_of(const Json* object, std::string_view name, bool fallback) {
  const Json* value = find_member(object, name);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) refuse(excerpt(name) + " must be true or false");
  return value->get<bool>();
}

std::int64_t count_of(const Json* object, std::string_view name, std::int64_t fallback) {
  const Json* value = find_member(object, name);
  if (value == nullptr) return fallback;
  if (!value->is_number_integer() || value->get<std::int64_t>() < 0)
    refuse(excerpt(name) + " must be a whole number that is not negative, and below 2^63");
  return value->get<std::int64_t>();
}

const std::string& string_of(const Json* object, std::string_view name) {
  const Json* value = find_member(object, name);
  if (value == nullptr || !value->is_string()) refuse(excerpt(name) + " must be a string");
  return value->get_ref<const std::string&>();
}

}  // namespace troupe::server
