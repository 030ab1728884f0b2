#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/view.hpp"

namespace troupe {
namespace {

using detail::require_same_shape;

Value reduced(const Value& losses, Reduction reduction) {
  if (reduction == Reduction::none) return losses;
  return reduction == Reduction::sum ? sum(losses) : mean(losses);
}

}  // namespace

Value cross_entropy(const Arg& logits, const Arg& labels, Reduction reduction) {
  const Value log_probabilities = log_softmax(logits);
  if (!is_floating(labels.dtype())) {
    return reduced(-detail::pick_classes(log_probabilities, labels), reduction);
  }
  const Value weights = require_same_shape("cross_entropy", labels, logits);
  // A class whose logit is -infinity and whose label is 0 must add 0, and not 0 * infinity.
  const Value masked = minimum(equal(weights, 0),
                               equal(log_probabilities, -std::numeric_limits<double>::infinity()));
  return reduced(-sum(weights * where(masked, 0, log_probabilities), -1), reduction);
}

Value sigmoid_cross_entropy(const Arg& logits, const Arg& targets, Reduction reduction) {
  const Value checked = require_same_shape("sigmoid_cross_entropy", targets, logits);
  return reduced(softplus(logits) - logits * checked, reduction);
}

Value mse_loss(const Arg& predictions, const Arg& targets, Reduction reduction) {
  return reduced(square(predictions - require_same_shape("mse_loss", targets, predictions)),
                 reduction);
}

Value huber_loss(const Arg& predictions, const Arg& targets, double delta, Reduction reduction) {
  if (!(delta > 0)) {
    detail::reject("huber_loss", predictions,
                   detail::make_error(Errc::invalid_argument, "delta is {}, not positive", delta));
  }
  const Value error = predictions - require_same_shape("huber_loss", targets, predictions);
  const Value size = abs(error);
  return reduced(where(less(size, delta), 0.5 * square(error), delta * (size - (0.5 * delta))),
                 reduction);
}

}  // namespace troupe
