#pragma once

#include <cstdint>
#include <string>

#include <troupe/shape.hpp>

namespace troupe {

/// The processor that runs a session's ops and holds its memory. A `Tensor` that troupe gives you
/// is always in CPU memory.
class Device {
 public:
  /// The CPU.
  constexpr Device() noexcept = default;
  static constexpr Device cpu() noexcept { return {}; }
  /// An NVIDIA GPU, by its CUDA device number. If the GPU cannot be used, the first call that needs
  /// it throws `Errc::unavailable` with the reason.
  static constexpr Device cuda(int index = 0) noexcept { return Device(index); }

  constexpr bool is_cpu() const noexcept { return is_cpu_; }
  /// The GPU's number, or 0 for the CPU.
  constexpr int index() const noexcept { return index_; }

  friend bool operator==(const Device&, const Device&) = default;

 private:
  explicit constexpr Device(int index) noexcept : is_cpu_(false), index_(index) {}

  bool is_cpu_ = true;
  int index_ = 0;
};

/// As "cpu" or "cuda:0".
inline std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : "cuda:" + std::to_string(device.index());
}

/// A GPU that a runtime can use.
struct GpuInfo {
  Device device{};
  std::string name{};
  std::int64_t bytes = 0;  ///< The GPU's total memory.
};

/// One allocation on a device.
struct LiveTensor {
  TensorType type{};
  std::int64_t bytes = 0;
  std::string origin{};  ///< What made it, as `exp (agent.cpp:42)`.
  std::string scope{};   ///< The path of the memory scope, or of the actor, that it is charged to.
};

/// One op of a plan, and the device that runs it.
struct PlacedOp {
  std::string op{};  ///< As `exp (agent.cpp:42)`.
  Device device{};
};

}  // namespace troupe
