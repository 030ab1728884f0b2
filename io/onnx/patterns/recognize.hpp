#pragma once

#include <troupe/graph.hpp>

namespace troupe::detail::onnx {

/// `result` itself, or an equal value that is faster to compute. If `result` is the last step of a
/// norm, an activation, a rotary embedding or attention that was spelled out in simpler ops, the
/// value comes from that single op. The simpler ops stay in the graph, and run only if something
/// else reads them.
///
/// Call it on each result before anything is built on that result: a norm is recognised first, and
/// takes in its scale and its bias in later calls.
Value recognized(const Value& result);

/// `value`, for one that every run computes. If it is the weights of attention, what reads it is
/// not recognised, because the single op would compute them a second time. It then has no gradient.
Value as_computed_anyway(const Value& value);

}  // namespace troupe::detail::onnx
