#pragma once

#include <troupe/rl/environment.hpp>

namespace troupe::detail {

/// Whether each element has a low and a high bound, with some finite number between them.
bool has_actions(const rl::Box& box);

/// Throws unless environments can be made from `spec`.
void require_valid(const rl::EnvironmentSpec& spec);

/// The type of a tensor with `rows` actions.
TensorType actions_type(const rl::ActionSpace& space, std::int64_t rows);

/// Throws unless `value`, which comes from the user's code, is finite and has `type`. `what` names
/// it in the message.
void require_usable(std::string_view what, const Tensor& value, const TensorType& type);

/// `actions` as the environments take them: checked, and clipped to a box.
Tensor fit_actions(const rl::ActionSpace& space, const Tensor& actions, std::int64_t rows);

}  // namespace troupe::detail
