#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <troupe/signature.hpp>

/// What an environment's actions and observations may be.
namespace troupe::rl {

/// An action is an i64 scalar, from 0 to below `count`.
struct Discrete {
  std::int64_t count = 0;
};

/// An action is an f32 vector within these bounds, which may be infinite. The policy's actions are
/// clipped to the bounds.
struct Box {
  std::vector<float> low{};
  std::vector<float> high{};
};

/// An action is an i64 vector of choices. Choice `i` is from 0 to below `counts[i]`.
struct MultiDiscrete {
  std::vector<std::int64_t> counts{};
};

/// An action is an f32 vector: the choices of `discrete`, as whole numbers, and then the numbers of
/// `continuous`.
struct Mixed {
  MultiDiscrete discrete{};
  Box continuous{};
};

/// Later releases may add alternatives.
using ActionSpace = std::variant<Discrete, Box, MultiDiscrete, Mixed>;

/// The values that one element of an observation can take: `count` integers from `first` on.
struct Categories {
  std::int64_t count = 0;
  std::int64_t first = 0;
};

/// One named tensor of an observation.
struct ObservationPart {
  std::string name{};
  TensorType type{};
  /// Empty, or an entry for each element of an i64 part. The standard networks then read the part
  /// as one-hot vectors, and not as numbers.
  std::vector<Categories> categories{};
};

/// The name of the part that says which actions are allowed. It is a vector of booleans, with one
/// for each value of each discrete choice, in order.
inline constexpr std::string_view action_mask = "action_mask";

/// An observation that consists of named tensors. It travels as one u8 vector, which holds the
/// parts' bytes side by side, so rollouts and replay buffers store each part in its own type.
class ObservationParts {
 public:
  /// No parts, for an observation that is a plain tensor.
  ObservationParts() = default;
  /// Throws unless the names differ, and each part has a known shape that is not empty.
  explicit ObservationParts(std::vector<ObservationPart> parts);

  const std::vector<ObservationPart>& all() const noexcept { return parts_; }
  /// The type of what `pack` gives, for `EnvironmentSpec::observation`.
  TensorType type() const;
  /// One observation, from a tensor for each part.
  Tensor pack(const NamedTensors& parts) const;
  /// The parts of `rows`, which has a packed observation in each row, in the order of `all`.
  std::vector<NamedValue> unpack(const Arg& rows) const;

 private:
  std::vector<ObservationPart> parts_;
};

}  // namespace troupe::rl
