#pragma once

#include <fmt/core.h>

#include <concepts>
#include <string_view>

#include <troupe/error.hpp>
#include <troupe/shape.hpp>

template <class T>
  requires std::same_as<T, troupe::Shape> || std::same_as<T, troupe::TensorType> ||
           std::same_as<T, troupe::DType>
struct fmt::formatter<T> : fmt::formatter<fmt::string_view> {
  auto format(const T& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", troupe::to_string(value));
  }
};

namespace troupe::detail {

/// As `subject (agent.cpp:42)`, or just `subject` if there is no line.
std::string with_line(std::string_view subject, std::source_location where);

/// The error code for two tensor types that are known to differ, given their element types.
inline Errc mismatch_of(DType a, DType b) {
  return a == b ? Errc::shape_mismatch : Errc::type_mismatch;
}

template <class... Args>
Error make_error(Errc code, fmt::format_string<const Args&...> format, const Args&... args) {
  return {code, fmt::vformat(format, fmt::make_format_args(args...))};
}

template <class... Args>
[[noreturn]] void fail(Errc code, fmt::format_string<const Args&...> format, const Args&... args) {
  throw make_error(code, format, args...);
}

}  // namespace troupe::detail
