#include <troupe/rl/distribution.hpp>

#include <cmath>
#include <numbers>
#include <numeric>

#include <troupe/autodiff.hpp>

#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/view.hpp"

namespace troupe::detail {

/// One kind of `rl::Distribution`, whose functions these are.
class DistributionFamily {
 public:
  virtual ~DistributionFamily() = default;
  virtual Value sample(const RandomKey& key) const { return stop_gradient(rsample(key).actions); }
  virtual rl::Sample rsample(const RandomKey& /*key*/) const {
    fail(Errc::no_gradient, "only a continuous distribution's samples can carry gradients");
  }
  virtual Value mode() const = 0;
  virtual Value log_prob(const Arg& actions) const = 0;
  virtual Value entropy() const = 0;
};

namespace {

Value checked_head(std::string_view name, const Arg& head) {
  if (!is_floating(head.dtype()) || head.rank() == 0) {
    reject(name, head,
           make_error(Errc::invalid_argument, "it needs floating point with a last axis, not {}",
                      head.type()));
  }
  return head;
}

class Categorical final : public DistributionFamily {
 public:
  explicit Categorical(Value logits) : logits_(std::move(logits)) {}

  // The Gumbel-max trick. The lower bound keeps a draw of exactly 0 from ruling an action out.
  Value sample(const RandomKey& key) const override {
    return argmax(logits_ - log(-log(maximum(random_uniform_like(logits_, key), 1e-30))), -1);
  }
  Value mode() const override { return argmax(logits_, -1); }
  Value log_prob(const Arg& actions) const override {
    return pick_classes(log_softmax(logits_), actions);
  }
  Value entropy() const override {
    const Value logs = log_softmax(logits_);
    const Value chances = exp(logs);
    return -sum(chances * relu_gate(logs, chances), -1);  // The gate makes 0 * log(0) count as 0.
  }

 private:
  Value logits_;
};

/// One categorical over `[rows, choices, values]`, so that the number of ops does not grow with the
/// number of choices.
class MultiCategorical final : public DistributionFamily {
 public:
  MultiCategorical(const Value& logits, const std::vector<Index>& counts)
      : each_(by_choice(logits, counts)) {}

  Value sample(const RandomKey& key) const override { return each_.sample(key); }
  Value mode() const override { return each_.mode(); }
  Value log_prob(const Arg& actions) const override { return sum(each_.log_prob(actions), -1); }
  Value entropy() const override { return sum(each_.entropy(), -1); }

 private:
  /// Choices with fewer values than the largest are padded with minus infinity.
  static Value by_choice(const Value& logits, const std::vector<Index>& counts) {
    const auto [least, most] = std::ranges::minmax(counts);
    if (least == most) return reshape(logits, {any_dim, std::ssize(counts), most});
    const Index padding = logits.shape()[1];
    std::vector<Index> columns;
    Index next = 0;
    for (const Index count : counts) {
      for (Index value = 0; value < most; ++value)
        columns.push_back(value < count ? next++ : padding);
    }
    return gather(pad(logits, {0, 0}, {0, 1}, -std::numeric_limits<double>::infinity()),
                  logits.graph().constant(tensor(columns, {std::ssize(counts), most})), 1);
  }

  Categorical each_;
};

class Gaussian final : public DistributionFamily {
 public:
  Gaussian(const Value& given_mean, const Value& given_log_deviation)
      : mean(given_mean), log_deviation(broadcast_like(given_log_deviation, given_mean)) {}

  rl::Sample rsample(const RandomKey& key) const override {
    const Value noise = random_normal_like(mean, key);
    return {mean + exp(log_deviation) * noise, log_prob_of_noise(noise)};
  }
  Value mode() const override { return mean; }
  Value log_prob(const Arg& actions) const override {
    return log_prob_of_noise((require_same_shape("log_prob", actions, mean) - mean) *
                             exp(-log_deviation));
  }
  Value entropy() const override { return sum(log_deviation + (0.5 + half_log_two_pi()), -1); }

  Value mean;
  Value log_deviation;

 private:
  static double half_log_two_pi() { return std::log(2 * std::numbers::pi) / 2; }
  Value log_prob_of_noise(const Value& z) const {
    return sum(-0.5 * square(z) - log_deviation - half_log_two_pi(), -1);
  }
};

class SquashedGaussian final : public DistributionFamily {
 public:
  SquashedGaussian(Gaussian inner, Value center, Value scale)
      : inner_(std::move(inner)), center_(std::move(center)), scale_(std::move(scale)) {}

  rl::Sample rsample(const RandomKey& key) const override {
    const rl::Sample x = inner_.rsample(key);
    return {squash(x.actions), x.log_prob - log_slope(x.actions)};
  }
  Value mode() const override { return squash(inner_.mean); }
  Value log_prob(const Arg& actions) const override {
    constexpr double edge = 1 - 1e-6;  // A sample may be rounded to a bound itself.
    const Value unit = (require_same_shape("log_prob", actions, inner_.mean) - center_) / scale_;
    const Value inside = clip(unit, -edge, edge);
    const Value x = 0.5 * (log1p(inside) - log1p(-inside));
    return inner_.log_prob(x) - log_slope(x);
  }
  // The mean of `log_slope`, by Gauss-Hermite quadrature.
  Value entropy() const override {
    const Value& middle = inner_.mean;
    const Value step = std::numbers::sqrt3 * exp(inner_.log_deviation);
    return inner_.entropy() +
           (4 * log_slope(middle) + log_slope(middle - step) + log_slope(middle + step)) / 6;
  }

 private:
  Value squash(const Value& x) const { return center_ + scale_ * tanh(x); }
  /// The log-determinant of `squash`. `log(1 - tanh(x)^2)` itself would be infinite for a large x.
  Value log_slope(const Value& x) const {
    return sum((log(scale_) + 2 * std::numbers::ln2) - 2 * (x + softplus(-2 * x)), -1);
  }

  Gaussian inner_;
  Value center_;
  Value scale_;
};

class MixedFamily final : public DistributionFamily {
 public:
  MixedFamily(rl::Distribution discrete, rl::Distribution continuous)
      : discrete_(std::move(discrete)), continuous_(std::move(continuous)) {
    const Value choices = discrete_.mode();
    const Value numbers = continuous_.mode();
    if (choices.dtype() != i64 || numbers.dtype() != f32 || choices.rank() != 2 ||
        numbers.rank() != 2) {
      fail(Errc::invalid_argument,
           "a mixed distribution needs rows of choices and rows of f32, not {} and {}",
           choices.type(), numbers.type());
    }
    choices_ = choices.shape()[1];
  }

  Value sample(const RandomKey& key) const override {
    return join(discrete_.sample(key), continuous_.sample({~key.seed, key.draw}));
  }
  Value mode() const override { return join(discrete_.mode(), continuous_.mode()); }
  Value log_prob(const Arg& actions) const override {
    return discrete_.log_prob(cast(slice(actions, {{.axis = 1, .end = choices_}}), i64)) +
           continuous_.log_prob(slice(actions, {{.axis = 1, .begin = choices_}}));
  }
  Value entropy() const override { return discrete_.entropy() + continuous_.entropy(); }

 private:
  static Value join(const Value& choices, const Value& numbers) {
    return concat({cast(choices, f32), numbers}, 1);
  }

  rl::Distribution discrete_;
  rl::Distribution continuous_;
  Index choices_;
};

}  // namespace
}  // namespace troupe::detail

namespace troupe::rl {

using namespace detail;

Distribution Distribution::categorical(const Arg& logits) {
  return Distribution(std::make_shared<Categorical>(checked_head("categorical", logits)));
}

Distribution Distribution::multi_categorical(const Arg& logits, const std::vector<Index>& counts) {
  checked_head("multi_categorical", logits);
  if (counts.empty() || std::ranges::min(counts) < 1 || logits.rank() != 2 ||
      logits.shape()[1] != std::reduce(counts.begin(), counts.end())) {
    reject(
        "multi_categorical", logits,
        make_error(Errc::shape_mismatch, "{} lacks a column for each value of each of {} choices",
                   logits.type(), counts.size()));
  }
  return Distribution(std::make_shared<MultiCategorical>(logits, counts));
}

Distribution Distribution::gaussian(const Arg& mean, const Arg& log_deviation) {
  return Distribution(std::make_shared<Gaussian>(checked_head("gaussian", mean), log_deviation));
}

Distribution Distribution::squashed_gaussian(const Arg& mean, const Arg& log_deviation,
                                             const Arg& center, const Arg& scale) {
  return Distribution(std::make_shared<SquashedGaussian>(
      Gaussian(checked_head("squashed_gaussian", mean), log_deviation), center, scale));
}

Distribution Distribution::mixed(const Distribution& discrete, const Distribution& continuous) {
  return Distribution(std::make_shared<MixedFamily>(discrete, continuous));
}

Value Distribution::sample(const RandomKey& key) const { return family_->sample(key); }
Sample Distribution::rsample(const RandomKey& key) const { return family_->rsample(key); }
Value Distribution::mode() const { return family_->mode(); }
Value Distribution::log_prob(const Arg& actions) const { return family_->log_prob(actions); }
Value Distribution::entropy() const { return family_->entropy(); }

Value mask_logits(const Arg& logits, const Arg& allowed) {
  return where(require_same_shape("mask_logits", allowed, logits), logits, -1e30);
}

}  // namespace troupe::rl
