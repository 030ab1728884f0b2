#pragma once

#include <troupe/rl/environment.hpp>

namespace troupe::detail {

/// Any action space, as its discrete choices and its continuous numbers. Either may be empty.
rl::Mixed as_mixed(const rl::ActionSpace& space);

/// Whether each element has a low and a high bound, with some finite number between them.
bool has_actions(const rl::Box& box);

/// Throws unless environments can be made from `spec`.
void require_valid(const rl::EnvironmentSpec& spec);

/// The type of a tensor with `count` rows, each of the type `one`.
TensorType rows_of(std::int64_t count, const TensorType& one);

/// The type of a tensor with `rows` actions.
TensorType actions_type(const rl::ActionSpace& space, std::int64_t rows);
TensorType action_type(const rl::ActionSpace& space);

/// Throws unless `value`, which comes from the user's code, has `type`. `what` names it in the
/// message.
void require_type(std::string_view what, const Tensor& value, const TensorType& type);
/// As `require_type`, and the numbers must also be finite.
void require_usable(std::string_view what, const Tensor& value, const TensorType& type);
/// Throws unless each part of the packed observations `rows` is finite and within its categories.
void require_usable(const rl::ObservationParts& parts, const Tensor& rows);

/// `actions` as the environments take them: checked, and clipped to a box.
Tensor fit_actions(const rl::ActionSpace& space, const Tensor& actions, std::int64_t rows);

}  // namespace troupe::detail
