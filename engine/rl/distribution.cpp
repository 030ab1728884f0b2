#include <troupe/rl/distribution.hpp>

#include <cmath>
#include <numbers>

#include <troupe/autodiff.hpp>

#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/view.hpp"

namespace troupe::rl {
namespace {

using namespace detail;

double half_log_two_pi() { return std::log(2 * std::numbers::pi) / 2; }

Value checked_head(std::string_view name, const Arg& head) {
  if (!is_floating(head.dtype()) || head.rank() == 0) {
    reject(name, head,
           make_error(Errc::invalid_argument, "it needs floating point with a last axis, not {}",
                      head.type()));
  }
  return head;
}

}  // namespace

Distribution Distribution::categorical(const Arg& logits) {
  Distribution made;
  made.head_ = checked_head("categorical", logits);
  return made;
}

Distribution Distribution::gaussian(const Arg& mean, const Arg& log_deviation) {
  Distribution made;
  made.head_ = checked_head("gaussian", mean);
  made.log_deviation_ = broadcast_like(log_deviation, mean);
  return made;
}

Value Distribution::sample(const RandomKey& key) const {
  if (log_deviation_)
    return stop_gradient(head_ + exp(log_deviation_) * random_normal_like(head_, key));
  // The Gumbel-max trick. The lower bound keeps a draw of exactly 0 from ruling an action out.
  return argmax(head_ - log(-log(maximum(random_uniform_like(head_, key), 1e-30))), -1);
}

Value Distribution::mode() const { return log_deviation_ ? head_ : argmax(head_, -1); }

Value Distribution::log_prob(const Arg& actions) const {
  if (!log_deviation_) return pick_classes(log_softmax(head_), actions);
  const Value z = (require_same_shape("log_prob", actions, head_) - head_) * exp(-log_deviation_);
  return sum(-0.5 * square(z) - log_deviation_ - half_log_two_pi(), -1);
}

Value Distribution::entropy() const {
  if (log_deviation_) return sum(log_deviation_ + (0.5 + half_log_two_pi()), -1);
  const Value logs = log_softmax(head_);
  const Value chances = exp(logs);
  return -sum(chances * relu_gate(logs, chances), -1);  // The gate makes 0 * log(0) count as 0.
}

}  // namespace troupe::rl
