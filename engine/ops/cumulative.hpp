#pragma once

#include <troupe/graph.hpp>

// As `cumsum`, with other ways to combine elements.
namespace troupe::detail {

/// Integers wrap around.
Value cumulative_product(const Arg& x, int axis);
/// `log(cumsum(exp(x), axis))`, without overflow.
Value cumulative_logsumexp(const Arg& x, int axis);

}  // namespace troupe::detail
