#pragma once

#include <algorithm>

#include "io/files/stream.hpp"

namespace troupe::detail {

/// Opens a file as UTF-8 with no byte-order mark. With no `encoding`, the bytes pass unchecked.
Opener as_text(Opener open, std::string encoding);

/// UTF-8 without the spaces of any kind around it.
std::string_view trimmed(std::string_view text);
/// The text in Unicode's composed form (NFC), with one plain space between words.
std::string tidy_text(std::string_view utf8);
/// The text without differences of letter case, width or composition (NFKC and case folding).
std::string folded(std::string_view utf8);
/// A key that is equal for tidy texts that differ only in letter case, width or a last full stop.
std::string word_key(std::string_view utf8);

/// A column's name, folded, with one underscore between its words.
std::string tidy_name(std::string_view name);
/// A key that is equal for all spellings of a column's name.
std::string name_key(std::string_view name);

inline bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// The start of a user's text, in quotes, for a message.
std::string in_quotes(std::string_view text);

}  // namespace troupe::detail
