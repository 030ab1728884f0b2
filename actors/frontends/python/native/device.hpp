#pragma once

#include <fmt/format.h>

#include <charconv>
#include <string_view>

#include <troupe/device.hpp>
#include <troupe/error.hpp>

namespace troupe::python {

inline Device device_named(std::string_view name) {
  if (name == "cpu") return Device::cpu();
  if (name == "cuda") return Device::cuda();
  if (constexpr std::string_view prefix = "cuda:"; name.starts_with(prefix)) {
    int index = -1;
    const auto [end, error] = std::from_chars(name.begin() + prefix.size(), name.end(), index);
    if (end == name.end() && index >= 0) return Device::cuda(index);
  }
  throw Error(Errc::invalid_argument,
              fmt::format("the device \"{}\" is not cpu, cuda or cuda:N", name));
}

}  // namespace troupe::python
