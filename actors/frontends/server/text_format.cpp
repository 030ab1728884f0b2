#include "actors/frontends/server/text_format.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include <troupe/error.hpp>

namespace troupe::server {
namespace {

class TextParser {
 public:
  explicit TextParser(std::string_view text) : rest_(text) {
    if (rest_.find('\0') != std::string_view::npos) fail("it is not text in UTF-8");
  }

  /// Reads up to the bracket `close`, or to the end of the text if that is NUL.
  void read_fields(TextField& message, char close, int depth) {
    if (depth > deepest) fail(fmt::format("messages are nested over {} deep", deepest));
    while (!skip(close)) {
      const std::string name = read_word("the name of a field");
      if (name.size() > longest_name) fail("the name of a field is too long");
      const bool has_colon = skip(':');
      const bool is_list = skip('[');
      if (!is_list || !skip(']')) {
        message.fields.push_back(read_value(name, has_colon, depth));
        while (is_list && skip(',')) message.fields.push_back(read_value(name, has_colon, depth));
        if (is_list && !skip(']')) fail_for_lack_of("a comma or ]");
      }
      if (!skip(',')) skip(';');
    }
  }

 private:
  static constexpr int deepest = 32;
  static constexpr std::size_t longest_name = 64;  // Each item of a list has a copy of the name.

  [[noreturn]] void fail(std::string_view fault) const {
    throw Error(Errc::bad_format, fmt::format("line {}: {}", line_, fault));
  }

  [[noreturn]] void fail_for_lack_of(std::string_view wanted) const {
    if (rest_.empty()) fail("it ends before a field or a bracket is complete");
    fail(fmt::format("{} should come before \"{}\"", wanted,
                     rest_.substr(0, std::min<std::size_t>(20, rest_.find_first_of("\r\n")))));
  }

  char pop() {
    const char first = rest_[0];
    rest_.remove_prefix(1);
    return first;
  }

  /// The next character after any space and comments, or NUL at the end.
  char peek() {
    for (bool is_comment = false; !rest_.empty(); pop()) {
      is_comment = rest_[0] != '\n' && (is_comment || rest_[0] == '#');
      if (!is_comment && std::isspace(static_cast<unsigned char>(rest_[0])) == 0) return rest_[0];
      line_ += rest_[0] == '\n' ? 1 : 0;
    }
    return '\0';
  }

  bool skip(char wanted) {
    if (peek() != wanted) return false;
    if (!rest_.empty()) pop();
    return true;
  }

  std::string read_word(std::string_view what) {
    peek();
    std::string word;
    while (!rest_.empty() && (std::isalnum(static_cast<unsigned char>(rest_[0])) != 0 ||
                              std::string_view("_.+-").find(rest_[0]) != std::string_view::npos))
      word += pop();
    if (word.empty()) fail_for_lack_of(what);
    return word;
  }

  /// What follows a backslash.
  char read_escape() {
    constexpr std::string_view letters = "abfnrtv?\\'\"";
    constexpr std::string_view meanings = "\a\b\f\n\r\t\v?\\'\"";
    if (!rest_.empty() && letters.find(rest_[0]) != std::string_view::npos)
      return meanings[letters.find(pop())];
    const bool is_hex = rest_.starts_with('x');
    if (is_hex) pop();
    const std::string_view digits = rest_.substr(0, is_hex ? 2 : 3);
    unsigned char code = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), code, is_hex ? 16 : 8);
    if (error != std::errc()) fail("a string has an escape that is not supported");
    rest_.remove_prefix(end - digits.begin());
    return static_cast<char>(code);
  }

  /// Strings that follow one another are joined.
  std::string read_string() {
    std::string text;
    while (peek() == '"' || peek() == '\'') {
      for (const char quote = pop(); !rest_.starts_with(quote);) {
        if (rest_.empty() || rest_[0] == '\n') fail("a string has no closing quote");
        const char next = pop();
        text += next == '\\' ? read_escape() : next;
      }
      pop();
    }
    return text;
  }

  TextField read_value(const std::string& name, bool has_colon, int depth) {
    const char first = peek();
    TextField field{name, line_};
    if (first == '{' || first == '<') {
      read_fields(field, pop() == '{' ? '}' : '>', depth + 1);
    } else if (!has_colon) {
      fail_for_lack_of("a colon");
    } else if (first == '"' || first == '\'') {
      field.kind = TextField::Kind::string;
      field.text = read_string();
    } else {
      field.kind = TextField::Kind::word;
      field.text = read_word("a value");
    }
    return field;
  }

  std::string_view rest_;
  int line_ = 1;
};

}  // namespace

TextField TextField::parse(std::string_view text) {
  TextField message;
  TextParser(text).read_fields(message, '\0', 0);
  return message;
}

void TextField::refuse(std::string_view predicate) const {
  throw Error(Errc::unsupported, fmt::format("line {}: {} {}", line, name, predicate));
}

std::vector<TextField> TextField::take_all(std::string_view wanted) {
  if (kind != Kind::message) refuse("must have fields, in braces");
  std::vector<TextField> taken;
  for (TextField& field : std::exchange(fields, {}))
    (field.name == wanted ? taken : fields).push_back(std::move(field));
  return taken;
}

std::optional<TextField> TextField::take(std::string_view wanted) {
  std::vector<TextField> taken = take_all(wanted);
  if (taken.size() > 1) taken[1].refuse("is given twice");
  return taken.empty() ? std::nullopt : std::optional(std::move(taken[0]));
}

void TextField::refuse_rest() const {
  if (kind != Kind::message) refuse("must have fields, in braces");
  if (!fields.empty()) fields[0].refuse("is not supported" + (name.empty() ? "" : " in " + name));
}

const std::string& TextField::as_string() const {
  if (kind != Kind::string) refuse("must be a string, in quotes");
  return text;
}

const std::string& TextField::as_word() const {
  if (kind != Kind::word) refuse("must have no quotes or braces");
  return text;
}

std::int64_t TextField::as_integer(std::int64_t least, std::int64_t most) const {
  std::string_view digits = as_word();
  const int base = digits.starts_with("0x") ? 16 : (digits.starts_with('0') ? 8 : 10);
  if (base == 16) digits.remove_prefix(2);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end() || value < least || value > most)
    refuse(fmt::format("must be a whole number from {} to {}", least, most));
  return value;
}

bool TextField::as_flag() const {
  const std::string& word = as_word();
  if (word == "true" || word == "True" || word == "t" || word == "1") return true;
  if (word != "false" && word != "False" && word != "f" && word != "0")
    refuse("must be true or false");
  return false;
}

}  // namespace troupe::server
