#pragma once

#include <stdexcept>

namespace troupe::kernels {

/// An element that a kernel cannot work with. The engine reports it as `Errc::invalid_argument`.
struct BadOperand : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

}  // namespace troupe::kernels
