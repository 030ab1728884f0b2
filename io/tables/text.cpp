#include "io/tables/text.hpp"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "io/files/checks.hpp"

namespace troupe::detail {
namespace {

using namespace std::string_view_literals;

class ToUtf8 {
 public:
  explicit ToUtf8(const char* encoding) : handle_(::iconv_open("UTF-8", encoding)) {
    if (reinterpret_cast<std::intptr_t>(handle_) == -1)
      fail(Errc::unsupported, "this system's iconv does not know {}", encoding);
  }
  ToUtf8(const ToUtf8&) = delete;
  ToUtf8& operator=(const ToUtf8&) = delete;
  ~ToUtf8() { ::iconv_close(handle_); }

  /// Converts as much as is sound and fits, and takes that from the front of both.
  void convert(std::string_view& from, std::span<std::byte>& to) const {
    char* in = const_cast<char*>(from.data());
    char* out = reinterpret_cast<char*>(to.data());
    std::size_t in_left = from.size();
    std::size_t out_left = to.size();
    ::iconv(handle_, &in, &in_left, &out, &out_left);
    from.remove_prefix(from.size() - in_left);
    to = to.last(out_left);
  }

 private:
  iconv_t handle_;
};

struct Encoding {
  std::string_view mark;
  const char* name;  ///< Null if the bytes need no converting.
};

Encoding encoding_of(std::string_view start) {
  constexpr std::array<Encoding, 5> marked{{{"\xEF\xBB\xBF", nullptr},
                                            {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                            {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                            {"\xFF\xFE", "UTF-16LE"},
                                            {"\xFE\xFF", "UTF-16BE"}}};
  for (const Encoding& encoding : marked) {
    if (start.starts_with(encoding.mark)) return encoding;
  }
  // Without a mark, UTF-16 shows in the zeros beside its digits and separators.
  std::array<std::size_t, 2> zeros{};
  for (std::size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == '\0' ? 1 : 0;
  if (std::max(zeros[0], zeros[1]) * 4 > start.size() &&
      std::min(zeros[0], zeros[1]) * 32 < start.size())
    return {"", zeros[1] > zeros[0] ? "UTF-16LE" : "UTF-16BE"};
  return {"", nullptr};
}

class WideText final : public Stream {
 public:
  WideText(std::unique_ptr<Stream> input, const char* encoding)
      : Stream(input->path(), 0, true),
        input_(std::move(input)),
        encoding_(encoding),
        converter_(encoding) {}

 private:
  std::size_t produce(std::span<std::byte> buffer) override {
    if (ready_.empty()) convert_more();
    const std::size_t count = std::min(buffer.size(), ready_.size());
    std::copy_n(ready_.data(), count, buffer.data());
    ready_ = ready_.subspan(count);
    return count;
  }

  void convert_more() {
    constexpr std::size_t longest_character = 4;
    const std::string_view wide = input_->peek(longest_character);
    std::string_view rest = wide;
    std::span<std::byte> room = converted_;
    converter_.convert(rest, room);
    if (!wide.empty() && rest.size() == wide.size())
      bad_file(path(), "its {} text is damaged at byte {}", encoding_, input_->position());
    input_->skip(wide.size() - rest.size());
    ready_ = std::span(converted_).first(converted_.size() - room.size());
  }

  std::unique_ptr<Stream> input_;
  const char* encoding_;
  ToUtf8 converter_;
  std::array<std::byte, 1U << 14U> converted_{};
  Bytes ready_;
};

constexpr std::size_t text_sample = 512;

/// How many bytes the space at the start of `text`, or at its end, has. DOS ends files with 0x1A,
/// and joining files leaves their byte-order marks inside.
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

/// `text` itself if it is ASCII or is not UTF-8, or if it is long: marks are sorted in quadratic
/// time.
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

/// The words of `text`, which spaces and `gaps` set apart, with one `joint` between them.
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

bool is_text(std::string_view start) {
  start = start.substr(0, text_sample);
  const auto is_control = [](unsigned char c) { return c < '\t'; };
  // A stray one is better reported with its line.
  return encoding_of(start).name != nullptr ||
         std::ranges::count_if(start, is_control) * 32 < std::ssize(start);
}

std::unique_ptr<Stream> as_text(std::unique_ptr<Stream> input) {
  const Encoding encoding = encoding_of(input->peek(text_sample).substr(0, text_sample));
  input->skip(encoding.mark.size());
  if (encoding.name == nullptr) return input;
  return std::make_unique<WideText>(std::move(input), encoding.name);
}

std::optional<std::string> as_utf8(std::string_view text) {
  if (is_utf8(text)) return std::string(text);
  std::string converted(3 * text.size(), '\0');
  std::span<std::byte> room = std::as_writable_bytes(std::span(converted));
  ToUtf8("WINDOWS-1252").convert(text, room);
  if (!text.empty()) return std::nullopt;
  converted.resize(converted.size() - room.size());
  return converted;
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

std::string tidy_name(std::string_view name) {
  if (name.starts_with("# ")) name.remove_prefix(1);  // As numpy.savetxt starts its header.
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
