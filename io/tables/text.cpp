#include "io/tables/text.hpp"

#include <iconv.h>
#include <utf8proc.h>

#include <cstdlib>

namespace troupe::detail {
namespace {

/// Converts text to UTF-8. Read it only with `peek`, which leaves room for a whole character.
class DecodedText final : public Stream {
 public:
  DecodedText(std::unique_ptr<Stream> input, const std::string& encoding)
      : Stream(input->path(), 0, true),
        input_(std::move(input)),
        encoding_(encoding),
        converter_(::iconv_open("UTF-8", encoding.c_str())) {
    if (reinterpret_cast<std::intptr_t>(converter_) != -1) return;
    fail(Errc::invalid_argument,
         "the option \"encoding\" is {}, which `iconv --list` does not have", in_quotes(encoding));
  }
  ~DecodedText() override { ::iconv_close(converter_); }

 private:
  std::size_t produce(std::span<std::byte> buffer) override {
    char* out = reinterpret_cast<char*>(buffer.data());
    std::size_t out_left = buffer.size();
    for (bool has_ended = false; !has_ended && out_left == buffer.size();) {
      const std::string_view encoded = input_->peek(least_peek_room);
      has_ended = encoded.empty();
      char* in = const_cast<char*>(encoded.data());
      std::size_t in_left = encoded.size();
      // With null input, iconv writes a last letter that it held back in case an accent followed.
      ::iconv(converter_, has_ended ? nullptr : &in, &in_left, &out, &out_left);
      if (!has_ended && in_left == encoded.size()) {
        bad_file(path(), "byte {} is not text in {}. Is the option \"encoding\" right?",
                 input_->position(), encoding_);
      }
      input_->skip(encoded.size() - in_left);
    }
    return buffer.size() - out_left;
  }

  std::unique_ptr<Stream> input_;
  std::string encoding_;
  iconv_t converter_;
};

/// The size in bytes of the space at the start or at the end of `text`, or 0 if there is none.
/// DOS's end mark 0x1A and byte-order marks count as spaces, since joined files have them inside.
std::size_t space_at(std::string_view text, bool is_start) {
  if (text.empty()) return 0;
  const char edge = is_start ? text.front() : text.back();
  if (static_cast<unsigned char>(edge) < 0x80)
    return edge == ' ' || (edge >= '\t' && edge <= '\r') || edge == '\x1A' ? 1 : 0;
  for (const std::string_view space :
       {"\u00A0", "\u2009", "\u200B", "\u202F", "\u3000", "\uFEFF"}) {
    if (is_start ? text.starts_with(space) : text.ends_with(space)) return space.size();
  }
  return 0;
}

/// Applies utf8proc's `options` and composes the result. Text that is ASCII or is not UTF-8 stays
/// as it is. So does long text, because utf8proc sorts combining marks in quadratic time.
std::string normalized(std::string_view text, int options) {
  constexpr std::size_t longest = 1000;
  utf8proc_uint8_t* result = nullptr;
  if (text.size() > longest || std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; }))
    return std::string(text);
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &result, static_cast<utf8proc_option_t>(options | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(result, std::free);
  if (size == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  return size < 0 ? std::string(text) : std::string(result, result + size);
}

/// Splits `text` at spaces and at `gaps`, and joins the words with one `joint`.
std::string rejoined(std::string_view text, std::string_view gaps, char joint) {
  std::string joined;
  bool is_after_gap = false;
  while (!text.empty()) {
    const std::size_t gap = gaps.find(text[0]) != std::string_view::npos ? 1 : space_at(text, true);
    if (gap == 0 && is_after_gap && !joined.empty()) joined += joint;
    if (gap == 0) joined += text[0];
    is_after_gap = gap > 0;
    text.remove_prefix(std::max<std::size_t>(gap, 1));
  }
  return joined;
}

}  // namespace

Opener as_text(Opener open, std::string encoding) {
  return [open = std::move(open), encoding = std::move(encoding)] {
    constexpr std::string_view byte_order_mark = "\uFEFF";
    std::unique_ptr<Stream> text = open();
    if (!encoding.empty()) text = std::make_unique<DecodedText>(std::move(text), encoding);
    if (text->peek(byte_order_mark.size()).starts_with(byte_order_mark))
      text->skip(byte_order_mark.size());
    return text;
  };
}

std::string_view trimmed(std::string_view text) {
  while (const std::size_t size = space_at(text, true)) text.remove_prefix(size);
  while (const std::size_t size = space_at(text, false)) text.remove_suffix(size);
  return text;
}

std::string tidy_text(std::string_view utf8) { return rejoined(normalized(utf8, 0), "", ' '); }

std::string folded(std::string_view utf8) {
  std::string text = normalized(utf8, UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
  for (char& c : text) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return text;
}

std::string word_key(std::string_view utf8) {
  // A single character keeps its case, since "a" and "A" are two classes of handwriting.
  if (std::ranges::count_if(utf8, [](char c) { return (c & 0xC0) != 0x80; }) <= 1)
    return std::string(utf8);
  if (utf8.ends_with('.')) utf8.remove_suffix(1);
  return "word " + folded(utf8);
}

std::string tidy_name(std::string_view name) {
  if (name.starts_with("# ")) name.remove_prefix(1);  // numpy.savetxt starts its header so.
  return rejoined(folded(name), "_-", '_');
}

std::string name_key(std::string_view name) {
  std::string key = tidy_name(name);
  std::erase(key, '_');
  return key;
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t longest = 60;
  std::size_t size = std::min(text.size(), longest);
  while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;
  return fmt::format("\"{}{}\"", text.substr(0, size), size < text.size() ? "..." : "");
}

}  // namespace troupe::detail
