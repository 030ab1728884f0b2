#pragma once

#include <algorithm>

#include "io/files/stream.hpp"

namespace troupe::detail {

/// Opens it as UTF-8 with no byte-order mark. With no `encoding`, the bytes pass unchecked.
Opener as_text(Opener open, std::string encoding);

/// UTF-8 without the spaces of any kind around it.
std::string_view trimmed(std::string_view text);
/// In Unicode's composed form (NFC), with one plain space between words.
std::string tidy_text(std::string_view utf8);
/// Without differences of letter case, width or composition (NFKC and case folding).
std::string folded(std::string_view utf8);
/// Equal for tidy texts that may be one word, typed with another case, width or last full stop.
std::string word_key(std::string_view utf8);

/// A column's name, folded, with one underscore between its words.
std::string tidy_name(std::string_view name);
/// What is the same in all spellings of a column's name.
std::string name_key(std::string_view name);

inline bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// The start of a user's text, in quotes, for a message.
std::string in_quotes(std::string_view text);

}  // namespace troupe::detail
