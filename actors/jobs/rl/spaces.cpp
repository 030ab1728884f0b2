#include "actors/jobs/rl/spaces.hpp"

#include <cmath>

#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::detail {

bool has_actions(const rl::Box& box) {
  return !box.low.empty() && std::ranges::equal(box.low, box.high, [](float low, float high) {
    return low <= high && (low < high || std::isfinite(low));
  });
}

void require_valid(const rl::EnvironmentSpec& spec) {
  const auto require = [&](bool holds, const char* need) {
    if (!holds) fail(Errc::invalid_argument, "the environment \"{}\" needs {}", spec.name, need);
  };
  require(!spec.make != !spec.make_vector, "make or make_vector, and not both");
  require(spec.observation.shape.size() > 0, "an observation of a known shape that is not empty");
  require(spec.max_episode_steps.value_or(1) > 0, "a max_episode_steps of at least 1");
  require(!spec.max_episode_steps || spec.make, "to truncate its own episodes, as a vector");
  if (const auto* box = std::get_if<rl::Box>(&spec.actions)) {
    require(has_actions(*box),
            "a low and a high bound, in that order, for each number of its action");
  } else {
    require(std::get<rl::Discrete>(spec.actions).count > 0, "at least one action");
  }
}

TensorType actions_type(const rl::ActionSpace& space, std::int64_t rows) {
  const auto* box = std::get_if<rl::Box>(&space);
  return box != nullptr ? TensorType{f32, {rows, std::ssize(box->low)}} : TensorType{i64, {rows}};
}

void require_usable(std::string_view what, const Tensor& value, const TensorType& type) {
  if (!value) fail(Errc::invalid_argument, "{} is null, not {}", what, type);
  if (value.type() != type) {
    fail(value.dtype() == type.dtype ? Errc::shape_mismatch : Errc::type_mismatch,
         "{} is {}, not {}", what, value.type(), type);
  }
  visit_dtype(type.dtype, [&]<class T>(T) {
    if constexpr (is_floating(dtype_of<T>)) {
      for (const T number : value.values<T>()) {
        if (!std::isfinite(number)) fail(Errc::invalid_argument, "{} holds {}", what, number);
      }
    }
  });
}

Tensor fit_actions(const rl::ActionSpace& space, const Tensor& actions, std::int64_t rows) {
  require_usable("the policy's tensor of actions", actions, actions_type(space, rows));
  if (const auto* box = std::get_if<rl::Box>(&space)) {
    return Tensor::generate<float>(actions.shape(), [&](std::span<float> out) {
      const std::span<const float> chosen = actions.values<float>();
      for (std::size_t i = 0; i < out.size(); ++i)
        out[i] =
            std::clamp(chosen[i], box->low[i % box->low.size()], box->high[i % box->low.size()]);
    });
  }
  const std::int64_t count = std::get<rl::Discrete>(space).count;
  for (const std::int64_t action : actions.values<std::int64_t>()) {
    if (action < 0 || action >= count)
      fail(Errc::invalid_argument, "the policy chose action {}, but there are {}", action, count);
  }
  return actions;
}

}  // namespace troupe::detail
