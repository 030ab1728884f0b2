#include "actors/jobs/rl/spaces.hpp"

#include <cmath>
#include <cstring>
#include <numeric>

#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"

namespace troupe::detail {
namespace {

constexpr Index most_exact_in_f32 = Index{1} << 24U;

template <class Number>
void require_choice(Number action, Index count) {
  if (action >= 0 && action < static_cast<Number>(count)) return;
  fail(Errc::invalid_argument, "the policy chose action {}, but there are {}", action, count);
}

/// Rows of `counts.size()` choices, which are checked, and then the numbers of `box`.
Tensor clip_rows(const Tensor& actions, std::span<const Index> counts, const rl::Box& box) {
  return Tensor::generate<float>(actions.shape(), [&](std::span<float> out) {
    const std::span<const float> chosen = actions.values<float>();
    for (std::size_t i = 0; i < out.size();) {
      for (const Index count : counts) {
        require_choice(out[i] = chosen[i], count);
        ++i;
      }
      for (std::size_t j = 0; j < box.low.size(); ++j, ++i)
        out[i] = std::clamp(chosen[i], box.low[j], box.high[j]);
    }
  });
}

/// `bytes` need not be aligned.
template <class T>
void require_usable_part(const rl::ObservationPart& part, const std::byte* bytes) {
  for (Index i = 0, size = part.type.shape.size(); i < size; ++i) {
    T number;
    std::memcpy(&number, bytes + (i * sizeof(T)), sizeof(T));
    bool is_usable = true;
    if constexpr (std::same_as<T, Index>) {
      const rl::Categories& range = part.categories[i];
      is_usable = static_cast<std::uint64_t>(number) - static_cast<std::uint64_t>(range.first) <
                  static_cast<std::uint64_t>(range.count);
    } else {
      is_usable = std::isfinite(number);
    }
    if (!is_usable)
      fail(Errc::invalid_argument, "the observation \"{}\" holds {}", part.name, number);
  }
}

}  // namespace

rl::Mixed as_mixed(const rl::ActionSpace& space) {
  if (const auto* one = std::get_if<rl::Discrete>(&space)) return {.discrete = {{one->count}}};
  if (const auto* many = std::get_if<rl::MultiDiscrete>(&space)) return {.discrete = *many};
  if (const auto* box = std::get_if<rl::Box>(&space)) return {.continuous = *box};
  return std::get<rl::Mixed>(space);
}

bool has_actions(const rl::Box& box) {
  return !box.low.empty() && std::ranges::equal(box.low, box.high, [](float low, float high) {
    return low <= high && (low < high || std::isfinite(low));
  });
}

void require_valid(const rl::EnvironmentSpec& spec) {
  const auto require = [&](bool holds, std::string_view need) {
    if (!holds) fail(Errc::invalid_argument, "the environment \"{}\" needs {}", spec.name, need);
  };
  require(!spec.make != !spec.make_vector, "make or make_vector, and not both");
  require(spec.observation.shape.size() > 0, "an observation of a known shape that is not empty");
  require(spec.max_episode_steps.value_or(1) > 0, "a max_episode_steps of at least 1");
  require(!spec.max_episode_steps || spec.make, "to truncate its own episodes, as a vector");

  const auto [discrete, box] = as_mixed(spec.actions);
  const bool is_mixed = std::holds_alternative<rl::Mixed>(spec.actions);
  const bool is_box = std::holds_alternative<rl::Box>(spec.actions);
  if (is_box || is_mixed) {
    require(has_actions(box),
            "a low and a high bound, in that order, for each number of its action");
  }
  require(is_box || (!discrete.counts.empty() && std::ranges::min(discrete.counts) > 0),
          "at least one action");
  require(is_box || std::ranges::max(discrete.counts) <= most_exact_in_f32,
          "at most 2^24 values for each choice");

  const std::vector<rl::ObservationPart>& parts = spec.observation_parts.all();
  if (parts.empty()) return;
  require(spec.observation == spec.observation_parts.type(),
          "observation_parts.type() as its observation");
  const auto mask = std::ranges::find(parts, rl::action_mask, &rl::ObservationPart::name);
  if (mask == parts.end()) return;
  require(!is_box, "discrete actions, for its \"action_mask\"");
  require(parts.size() > 1, "something to observe besides its \"action_mask\"");
  const TensorType wanted{boolean, {std::reduce(discrete.counts.begin(), discrete.counts.end())}};
  require(mask->type == wanted,
          fmt::format("an \"action_mask\" of {}, not {}", wanted, mask->type));
}

TensorType rows_of(std::int64_t count, const TensorType& one) {
  return {one.dtype, with_rows(count, one.shape)};
}

TensorType actions_type(const rl::ActionSpace& space, std::int64_t rows) {
  if (const auto* box = std::get_if<rl::Box>(&space)) return {f32, {rows, std::ssize(box->low)}};
  if (const auto* many = std::get_if<rl::MultiDiscrete>(&space))
    return {i64, {rows, std::ssize(many->counts)}};
  if (const auto* mixed = std::get_if<rl::Mixed>(&space))
    return {f32, {rows, std::ssize(mixed->discrete.counts) + std::ssize(mixed->continuous.low)}};
  return {i64, {rows}};
}

TensorType action_type(const rl::ActionSpace& space) {
  const auto [dtype, shape] = actions_type(space, 1);
  return {dtype, sub_shape(shape, 1, shape.rank())};
}

void require_type(std::string_view what, const Tensor& value, const TensorType& type) {
  if (!value) fail(Errc::invalid_argument, "{} is null, not {}", what, type);
  if (value.type() == type) return;
  fail(value.dtype() == type.dtype ? Errc::shape_mismatch : Errc::type_mismatch, "{} is {}, not {}",
       what, value.type(), type);
}

void require_usable(std::string_view what, const Tensor& value, const TensorType& type) {
  require_type(what, value, type);
  visit_dtype(type.dtype, [&]<class T>(T) {
    if constexpr (is_floating(dtype_of<T>)) {
      for (const T number : value.values<T>()) {
        if (!std::isfinite(number)) fail(Errc::invalid_argument, "{} holds {}", what, number);
      }
    }
  });
}

void require_usable(const rl::ObservationParts& parts, const Tensor& rows) {
  if (parts.all().empty()) return;
  const std::byte* bytes = rows.bytes().data();
  for (Index row = 0; row < rows.shape()[0]; ++row) {
    for (const rl::ObservationPart& part : parts.all()) {
      if (part.type.dtype == f32) require_usable_part<float>(part, bytes);
      if (part.type.dtype == f64) require_usable_part<double>(part, bytes);
      if (!part.categories.empty()) require_usable_part<Index>(part, bytes);
      bytes += part.type.bytes();
    }
  }
}

Tensor fit_actions(const rl::ActionSpace& space, const Tensor& actions, std::int64_t rows) {
  require_usable("the policy's tensor of actions", actions, actions_type(space, rows));
  if (const auto* box = std::get_if<rl::Box>(&space)) return clip_rows(actions, {}, *box);
  if (const auto* mixed = std::get_if<rl::Mixed>(&space))
    return clip_rows(actions, mixed->discrete.counts, mixed->continuous);
  const auto* one = std::get_if<rl::Discrete>(&space);
  const std::span<const Index> counts =
      one != nullptr ? std::span(&one->count, 1) : std::get<rl::MultiDiscrete>(space).counts;
  const std::span<const Index> chosen = actions.values<Index>();
  for (std::size_t i = 0; i < chosen.size(); ++i)
    require_choice(chosen[i], counts[i % counts.size()]);
  return actions;
}

}  // namespace troupe::detail
