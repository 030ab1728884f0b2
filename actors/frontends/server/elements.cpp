#include "actors/frontends/server/elements.hpp"

#include <fmt/core.h>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "actors/frontends/server/json.hpp"
#include "actors/frontends/server/turns.hpp"

namespace troupe::server {
namespace {

bool is_space(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }
bool ends_element(char c) { return c == ',' || c == ']' || is_space(c); }

template <class T>
std::from_chars_result read_element(const char* at, const char* end, T& value) {
  if constexpr (std::same_as<T, bool>) {
    const std::string_view text(at, end);
    value = text.starts_with("true");
    if (value || text.starts_with("false")) return {at + (value ? 4 : 5), std::errc()};
    return {at, std::errc::invalid_argument};
  } else if constexpr (Half<T>) {
    double wide = 0;
    std::from_chars_result read = read_element(at, end, wide);
    value = T(wide);
    if (std::isinf(static_cast<float>(value)) && !std::isinf(wide))
      read.ec = std::errc::result_out_of_range;
    return read;
  } else {
    std::from_chars_result read = std::from_chars(at, end, value);
    if constexpr (std::floating_point<T>) {
      // A number that is too small is reported as out of range too, but only rounds to zero.
      if (read.ec == std::errc::result_out_of_range &&
          std::abs(std::strtod(std::string(at, read.ptr).c_str(), nullptr)) < 1) {
        value = *at == '-' ? -T{0} : T{0};
        read.ec = std::errc();
      }
    }
    return read;
  }
}

[[noreturn]] void refuse_element(std::string_view rest, std::errc fault, DType dtype) {
  const std::string element = excerpt({rest.begin(), std::ranges::find_if(rest, ends_element)});
  if (fault == std::errc::result_out_of_range)
    refuse(fmt::format("the element {} is out of range for {}", element, to_string(dtype)));
  refuse(fmt::format("the element {} is not of its datatype, {}", element, to_string(dtype)));
}

template <class T>
void append_element(std::string& text, T value) {
  if constexpr (std::same_as<T, bool>) {
    text += value ? "true" : "false";
  } else {
    const auto number = +value;
    if constexpr (!std::integral<T>) {
      // Python would read -0 as an integer, and so lose its sign.
      if (!std::isfinite(number) || (number == 0 && std::signbit(number))) {
        if (number <= 0) text += '-';
        text += std::isnan(number) ? "NaN" : (number == 0 ? "0.0" : "Infinity");
        return;
      }
    }
    std::array<char, 32> digits{};
    text.append(digits.data(),
                std::to_chars(digits.begin(), digits.end(), number).ptr - digits.data());
  }
}

}  // namespace

template <class T>
bool ElementReader::read_some_as() {
  const char* at = text_.begin();
  const char* const end = text_.end();
  for (const char* const pause = at + std::min(text_.size(), turn_bytes); at < pause;) {
    if (is_space(*at)) {
      ++at;
    } else if (*at == ']' && expected_ != Expected::value) {
      if (--depth_ == 0) return true;
      expected_ = Expected::comma_or_end;
      ++at;
    } else if (expected_ == Expected::comma_or_end) {
      if (*at != ',') refuse("a comma is missing before " + excerpt({at, end}));
      expected_ = Expected::value;
      ++at;
    } else if (*at == '[') {
      if (++depth_ > Shape::max_rank)
        refuse(fmt::format("an array is nested more than {} deep", Shape::max_rank));
      expected_ = Expected::value_or_end;
      ++at;
    } else {
      T value{};
      const auto [next, fault] = read_element(at, end, value);
      if (fault != std::errc() || next == end || !ends_element(*next))
        refuse_element({at, end}, fault, dtype_);
      if (count_++ == capacity_) return true;
      static_cast<T*>(out_)[count_ - 1] = value;
      expected_ = Expected::comma_or_end;
      at = next;
    }
  }
  if (at == end) refuse("an array is not closed");
  text_ = {at, end};
  return false;
}

bool ElementReader::read_some() {
  return visit_dtype(dtype_, [this]<class T>(T) { return this->read_some_as<T>(); });
}

void append_elements(std::string& text, const Tensor& tensor, std::int64_t begin,
                     std::int64_t end) {
  visit_dtype(tensor.dtype(), [&]<class T>(T) {
    const std::span<const T> values = tensor.values<T>();
    for (std::int64_t i = begin; i < end; ++i) {
      if (i != begin) text += ',';
      append_element(text, values[i]);
    }
  });
}

}  // namespace troupe::server
