#include "kernels/cpu/token_choice.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

namespace troupe::kernels {
namespace {

/// A number that is lower for a likelier token: the distance below the top logit, and then the id.
using Rank = std::uint64_t;

Rank rank_of(float distance, std::size_t id) {
  return (Rank{std::bit_cast<std::uint32_t>(std::abs(distance))} << 32U) | id;
}

double mass_of(std::span<const Rank> tokens, std::span<const float> weights) {
  double mass = 0;
  for (const Rank token : tokens) mass += weights[static_cast<std::uint32_t>(token)];
  return mass;
}

/// Moves to the front, and returns, the fewest likeliest tokens that together weigh `mass`. It
/// halves the range in doubt, which takes linear time where sorting would not.
std::span<Rank> nucleus_of(std::span<Rank> tokens, std::span<const float> weights, double mass) {
  auto begin = tokens.begin();
  auto end = tokens.end();
  while (end - begin > 1) {
    const auto middle = begin + ((end - begin) / 2);
    std::nth_element(begin, middle, end);
    if (const double likelier = mass_of({begin, middle}, weights); likelier >= mass) {
      end = middle;
    } else {
      mass -= likelier;
      begin = middle;
    }
  }
  return {tokens.begin(), end};
}

}  // namespace

Index choose_token(const Arithmetic& f32_kernels, std::span<const float> logits,
                   const TokenChoice& choice, void* scratch) {
  const auto count = static_cast<Index>(logits.size());
  float top = 0;
  f32_kernels.reduce(Reducer::max)(logits.data(), &top, {1, count, 1}, 1);
  if (std::isnan(top) || top == -std::numeric_limits<float>::infinity()) return -1;
  if (choice.temperature < std::numeric_limits<float>::min() || std::isinf(top))
    return std::ranges::find(logits, top) - logits.begin();

  auto* const ranks = static_cast<Rank*>(scratch);
  const std::span weights(reinterpret_cast<float*>(ranks + count), logits.size());
  const auto factor = static_cast<float>(std::max(1 / choice.temperature, 1e-37));
  std::ranges::transform(logits, weights.begin(), [=](float x) { return (x - top) * factor; });
  f32_kernels.unary(Unary::exp)(weights.data(), weights.data(), count);
  double total = std::reduce(weights.begin(), weights.end(), 0.);

  Rank last_kept = std::numeric_limits<Rank>::max();
  const bool has_top_k = choice.top_k > 0 && choice.top_k < static_cast<double>(count);
  if (has_top_k || choice.top_p < 1) {
    // All the tokens below this weigh less together than what `top_p` leaves out.
    const double negligible =
        has_top_k ? 0 : std::min(0.5, (1 - choice.top_p) * total / static_cast<double>(count));
    Rank* end = ranks;
    for (std::size_t id = 0; id < logits.size(); ++id) {
      if (weights[id] >= negligible) *end++ = rank_of(top - logits[id], id);
    }
    std::span kept(ranks, end);
    if (has_top_k) {
      kept = kept.first(static_cast<std::size_t>(choice.top_k));
      std::nth_element(ranks, &kept.back(), end);
      total = mass_of(kept, weights);
    }
    if (choice.top_p < 1) kept = nucleus_of(kept, weights, choice.top_p * total);
    total = mass_of(kept, weights);
    last_kept = std::ranges::max(kept);
  }

  // The draw goes through the tokens by id, since the order of `ranks` depends on the library.
  double left = choice.uniform * total;
  Index chosen = -1;
  for (std::size_t id = 0; id < logits.size() && left >= 0; ++id) {
    if (weights[id] == 0 || rank_of(top - logits[id], id) > last_kept) continue;
    chosen = static_cast<Index>(id);
    left -= weights[id];
  }
  return chosen;
}

}  // namespace troupe::kernels
