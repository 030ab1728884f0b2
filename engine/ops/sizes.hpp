#pragma once

#include <troupe/graph.hpp>

// Ops that turn shapes into values and values into shapes, for graphs whose dimensions are open.
namespace troupe::detail {

/// The run-time shape of `x`, as an i64 vector. It does not need `x` to be computed.
Value shape_of(const Arg& x);

/// The i64 vector 0, 1, 2 and so on, whose length is the i64 scalar `count`, or 0 if that is
/// negative.
Value iota(const Arg& count);

}  // namespace troupe::detail
