#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <troupe/ops/random.hpp>

namespace troupe {
namespace detail {
class DistributionFamily;
}

namespace rl {

/// Random actions, and their log-probabilities.
struct Sample {
  Value actions{};
  Value log_prob{};
};

/// One distribution over actions for each row of a batch. All of its functions build ops.
class Distribution {
 public:
  /// A distribution over the last axis of `logits`. Its actions are i64, and lack that axis. An
  /// action whose logit is minus infinity is never chosen.
  static Distribution categorical(const Arg& logits);
  /// Independent choices for each row of the matrix `logits`, whose columns are the `counts[0]`
  /// values of the first choice, then those of the second, and so on. Its actions are i64, with a
  /// column for each choice.
  static Distribution multi_categorical(const Arg& logits, const std::vector<std::int64_t>& counts);
  /// Independent normals along the last axis of `mean`, to which `log_deviation` broadcasts.
  static Distribution gaussian(const Arg& mean, const Arg& log_deviation);
  /// `center + scale * tanh(x)`, where `x` is from `gaussian(mean, log_deviation)`. `center` and
  /// `scale` broadcast to `mean`, and `scale` must be above 0. Its entropy has no closed form, and
  /// is found by quadrature at three points.
  static Distribution squashed_gaussian(const Arg& mean, const Arg& log_deviation,
                                        const Arg& center, const Arg& scale);
  /// A `multi_categorical` and an independent continuous distribution. Its actions are f32 rows of
  /// the choices, and then the numbers.
  static Distribution mixed(const Distribution& discrete, const Distribution& continuous);

  /// One random action for each row. No gradient flows back through it.
  Value sample(const RandomKey& key) const;
  /// The actions of `sample`, as a function of the distribution's parameters and of noise, so that
  /// gradients do flow back through them. It throws unless the distribution is continuous.
  Sample rsample(const RandomKey& key) const;
  /// The most likely action. For a squashed Gaussian, it is the squashed mean.
  Value mode() const;

  /// The log-probability of each row's action. `actions` is shaped like a sample.
  Value log_prob(const Arg& actions) const;
  /// One number for each row.
  Value entropy() const;

 private:
  explicit Distribution(std::shared_ptr<const detail::DistributionFamily> family)
      : family_(std::move(family)) {}

  std::shared_ptr<const detail::DistributionFamily> family_;
};

/// `logits`, with no chance left for the actions where the boolean `allowed` is false. A choice
/// with no allowed value, as an episode's last observation often has, is always 0, and has a finite
/// log-probability.
Value mask_logits(const Arg& logits, const Arg& allowed);

}  // namespace rl
}  // namespace troupe
