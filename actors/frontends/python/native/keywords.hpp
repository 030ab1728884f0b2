#pragma once

#include <fmt/format.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <chrono>
#include <cmath>
#include <type_traits>

#include "bindings.hpp"

namespace troupe::python {

using Keywords = nb::typed<nb::dict, nb::str, nb::any>;
/// The fields of a named tuple that Python makes.
using Fields = nb::typed<nb::tuple, nb::any, nb::ellipsis>;

/// Sets `option` to the keyword argument `name`, unless that is missing or `None`. Unlike
/// nanobind's own error for an argument of the wrong type, this one names the argument.
template <class T>
void read_keyword(const Keywords& keywords, const char* name, T& option) {
  const nb::handle value = PyDict_GetItemString(keywords.ptr(), name);
  if (!value || value.is_none() || nb::try_cast(value, option)) return;
  const char* given = Py_TYPE(value.ptr())->tp_name;
  const char* wanted = "a dict of names";
  if (std::is_same_v<T, std::string>) wanted = "a str";
  if (std::is_floating_point_v<T>) wanted = "a number";
  if (std::is_integral_v<T> || std::is_same_v<T, std::optional<int>>) {
    wanted = std::is_same_v<T, bool> ? "a bool" : "an int";
    if (!std::is_same_v<T, bool> && PyIndex_Check(value.ptr()) != 0)
      throw nb::value_error(fmt::format("{} is out of range", name).c_str());
  }
  throw nb::type_error(fmt::format("{} must be {}, not {}", name, wanted, given).c_str());
}

/// The same for a number of seconds. One that is too large for `option` means never.
inline void read_keyword(const Keywords& keywords, const char* name,
                         std::chrono::nanoseconds& option) {
  constexpr double longest = 9e9;
  double seconds = std::chrono::duration<double>(option).count();
  read_keyword(keywords, name, seconds);
  if (std::isnan(seconds)) throw nb::value_error(fmt::format("{} is NaN", name).c_str());
  option = seconds > longest
               ? std::chrono::nanoseconds::max()
               : std::chrono::nanoseconds(std::llround(std::max(seconds, -1.0) * 1e9));
}

}  // namespace troupe::python
