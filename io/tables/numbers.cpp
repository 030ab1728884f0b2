#include "io/tables/numbers.hpp"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/erase.hpp>
#include <charconv>
#include <limits>

#include "io/tables/text.hpp"

namespace troupe::detail {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view leading_digits(std::string_view text) {
  return {text.begin(), std::ranges::find_if_not(text, is_digit)};
}

/// Digits, perhaps with a point and an exponent, and nothing else.
std::optional<double> parse_plain(std::string_view text) {
  if (text.empty() || (!is_digit(text[0]) && text[0] != '.')) return std::nullopt;
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (end != text.end()) return std::nullopt;
  if (error == std::errc()) return value;
  // Out of range. With fewer than 300 digits, a negative exponent can only mean an underflow.
  const bool underflows = text.size() < 300 && text.find('-') != std::string_view::npos;
  return underflows ? 0 : std::numeric_limits<double>::infinity();
}

/// Whether `thousands` groups the digits before `mark` in threes, and only digits follow `mark`.
bool has_plain_thousands(std::string_view text, char thousands, char mark) {
  const std::size_t point = std::min(text.find(mark), text.size());
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool is_between_groups = i < point && (point - i) % 4 == 0;
    if (i != point && (is_between_groups ? text[i] != thousands : !is_digit(text[i]))) return false;
  }
  return is_digit(text[0]) && text[0] != '0';
}

std::optional<double> parse_magnitude(std::string_view text, char mark) {
  if (const auto value = mark == '.' ? parse_plain(text) : std::nullopt) return value;
  if (text.empty() || (!is_digit(text[0]) && text[0] != mark) || !is_digit(text.back()))
    return std::nullopt;
  const char thousands = mark == '.' ? ',' : '.';
  const bool is_grouped = text.find(thousands) != std::string_view::npos;
  if (is_grouped && !has_plain_thousands(text, thousands, mark)) return std::nullopt;
  std::string plain(text);
  std::erase(plain, thousands);
  std::ranges::replace(plain, mark, '.');
  return parse_plain(plain);
}

}  // namespace

std::optional<double> parse_number(std::string_view cell, char mark) {
  const auto spells = [&](std::string_view word) {
    return std::ranges::equal(cell, word, {}, [](char c) { return c | 0x20; });
  };
  if (spells("true")) return 1;
  if (spells("false")) return 0;
  const bool is_negative = take_prefix(cell, "-") || take_prefix(cell, "\u2212");
  if (!is_negative) take_prefix(cell, "+");
  const std::optional<double> magnitude = parse_magnitude(cell, mark);
  if (!magnitude) return std::nullopt;
  return is_negative ? 0 - *magnitude : *magnitude;  // A spreadsheet saves -0 as 0.
}

bool has_unsupported_grouping(std::string_view cell) {
  // With the wrong separator a cell may be a whole row, which is too long to be a number.
  if (cell.empty() || cell.size() > 100 || !is_digit(cell.back()) || is_number(cell)) return false;
  return std::ranges::any_of(std::array{",", " ", "'", "\u00A0", "\u2009", "\u2019", "\u202F"},
                             [&](std::string_view gap) {
                               const std::size_t last = cell.rfind(gap);
                               return last != std::string_view::npos &&
                                      leading_digits(cell.substr(last + gap.size())).size() == 3 &&
                                      is_number(boost::erase_all_copy(std::string(cell), gap));
                             });
}

bool may_be_code(std::string_view number, char mark) {
  const std::string_view whole = leading_digits(number);
  if (whole.size() > 1 && whole[0] == '0') return true;
  number.remove_prefix(whole.size());
  if (!take_prefix(number, {&mark, 1}))
    return number.size() > 1 && (number[0] == 'e' || number[0] == 'E') && is_digit(number[1]);
  return number == leading_digits(number) && number.ends_with('0') &&
         number.find_first_not_of('0') != std::string_view::npos;
}

bool is_amount(std::string_view cell) {
  take_prefix(cell, "-");
  for (const std::string_view sign : {"$", "%", "\u00A3", "\u00A5", "\u20AC"}) {
    if (cell.starts_with(sign)) return looks_like_number(trimmed(cell.substr(sign.size())));
    if (cell.ends_with(sign))
      return looks_like_number(trimmed(cell.substr(0, cell.size() - sign.size())));
  }
  return false;
}

bool marks_missing(std::string_view cell) {
  return is_among(cell,
                  {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"});
}

}  // namespace troupe::detail
