#include "kernels/cpu/token_choice.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "tests/support/isas.hpp"

namespace troupe::test {
namespace {

kernels::Index chosen(kernels::Isa isa, const std::vector<float>& logits,
                      const kernels::TokenChoice& choice) {
  std::vector<std::uint64_t> scratch((kernels::choice_scratch_bytes(std::ssize(logits)) + 7) / 8);
  return kernels::choose_token(kernels::arithmetic(isa, f32), logits, choice, scratch.data());
}

/// Each token's probability, by the definitions of top-k and top-p.
std::vector<double> probabilities_of(const std::vector<float>& logits,
                                     const kernels::TokenChoice& choice) {
  std::vector<std::size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t id) { return logits[id]; });
  if (choice.top_k > 0) order.resize(std::min(order.size(), static_cast<size_t>(choice.top_k)));
  const auto weight = [&](std::size_t id) { return std::exp(logits[id] / choice.temperature); };
  const double total = std::transform_reduce(order.begin(), order.end(), 0., std::plus(), weight);
  std::vector<double> shares(logits.size());
  double kept = 0;
  for (const std::size_t id : order) {
    if (kept < choice.top_p * total) kept += shares[id] = weight(id);
  }
  for (double& share : shares) share /= kept;
  return shares;
}

TEST(TokenChoice, EachTokenTakesItsShareOfTheRandomNumbers) {
  std::mt19937 random(1);  // NOLINT(cert-msc*)
  std::uniform_real_distribution<double> unit;
  for (int round = 0; round < 300; ++round) {
    std::vector<float> logits(1 + (random() % 200));
    for (float& logit : logits) logit = static_cast<float>(random() % 40) / 4;  // With ties.
    kernels::TokenChoice choice{0.3 + (3 * unit(random)),
                                round % 2 == 0 ? 0 : static_cast<double>(random() % 250),
                                round % 3 == 0 ? 1 : unit(random)};
    double below = 0;
    for (kernels::Index id = 0; const double share : probabilities_of(logits, choice)) {
      choice.uniform = below + (share / 2);
      for (const kernels::Isa isa : supported_isas()) {
        if (share > 1e-5) ASSERT_EQ(chosen(isa, logits, choice), id) << round;
      }
      below += share;
      ++id;
    }
  }
}

TEST(TokenChoice, CopesWithExtremes) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const double last = std::nextafter(1., 0.);
  for (const kernels::Isa isa : supported_isas()) {
    EXPECT_EQ(chosen(isa, {1, 3, 3, 2}, {}), 1);
    EXPECT_EQ(chosen(isa, {1, 3, 2}, {.temperature = 1e-300, .uniform = last}), 1);
    EXPECT_EQ(chosen(isa, {1, 3, 3}, {.temperature = 9, .top_k = 1, .uniform = last}), 1);
    EXPECT_EQ(chosen(isa, {1, 3, 2}, {.temperature = 9, .top_p = 1e-300, .uniform = last}), 1);
    EXPECT_EQ(chosen(isa, {-infinity, 0, -infinity}, {.temperature = 1e300, .uniform = last}), 1);
    EXPECT_EQ(chosen(isa, {-infinity, 0, -infinity}, {.temperature = 1}), 1);
    EXPECT_EQ(chosen(isa, {0, infinity}, {.temperature = 1}), 1);
    EXPECT_EQ(chosen(isa, {-infinity, -infinity}, {}), -1);
    for (std::size_t at = 0; at < 70; ++at) {
      std::vector<float> logits(70);
      logits[at] = NAN;
      EXPECT_EQ(chosen(isa, logits, {}), -1);
    }
  }
}

}  // namespace
}  // namespace troupe::test
