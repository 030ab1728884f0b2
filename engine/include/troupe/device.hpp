#pragma once

#include <cstdint>
#include <string>

#include <troupe/shape.hpp>

namespace troupe {

/// Where tensors live and ops run.
class Device {
 public:
  static constexpr Device cpu() noexcept { return {}; }

  friend bool operator==(const Device&, const Device&) = default;
};

inline std::string to_string(Device /*device*/) { return "cpu"; }

/// One allocation on a device.
struct LiveTensor {
  TensorType type;
  std::int64_t bytes = 0;
  std::string origin;  ///< What made it, as `exp (agent.cpp:42)`.
  std::string scope;   ///< The path of the memory scope, or of the actor, that it is charged to.
};

}  // namespace troupe
