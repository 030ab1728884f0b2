#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::server {

/// A field of a message in protobuf's text format, or the whole message. Its reader takes the
/// fields that it knows, and then refuses the rest. Each error names the line and the field.
struct TextField {
  enum class Kind : std::uint8_t { message, string, word };

  /// Lines must end with a line feed. Throws `Errc::bad_format`.
  static TextField parse(std::string_view text);

  /// Removes the fields called `wanted`. A list counts as one field for each of its items.
  std::vector<TextField> take_all(std::string_view wanted);
  /// The same for a field that may be given only once.
  std::optional<TextField> take(std::string_view wanted);
  /// Throws `Errc::unsupported` if a field has not been taken.
  void refuse_rest() const;

  const std::string& as_string() const;
  /// The name of a value of an enum.
  const std::string& as_word() const;
  std::int64_t as_integer(std::int64_t least, std::int64_t most) const;
  bool as_flag() const;

  /// Throws `Errc::unsupported`, with the field's name as the subject of `predicate`.
  [[noreturn]] void refuse(std::string_view predicate) const;

  std::string name{};
  int line = 1;
  Kind kind = Kind::message;
  std::string text{};  ///< Of a word, or of a string, whose escapes have been replaced.
  std::vector<TextField> fields{};
};

}  // namespace troupe::server
