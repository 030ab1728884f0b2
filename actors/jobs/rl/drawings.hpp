#pragma once

#include <troupe/tensor.hpp>

#include "engine/rl/classic_control.hpp"

// Pictures of the built-in tasks, as `u8[height, width, 3]`.
namespace troupe::detail {

Tensor draw(const CartPole& task);
Tensor draw(const Pendulum& task);
Tensor draw(const Acrobot& task);

}  // namespace troupe::detail
