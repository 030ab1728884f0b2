#pragma once

#include <memory>
#include <string>

#include <troupe/error.hpp>
#include <troupe/op.hpp>

namespace troupe::detail {

std::shared_ptr<const Op> identity_op();
bool is_identity(const Op& op);

/// `x` with the run-time shape of `like`.
Value reshape_like(const Arg& x, const Arg& like);

/// `x` in the shape that the i64 vector `sizes` holds. One size may be -1, and is then inferred
/// from the number of elements.
Value reshape_to(const Arg& x, const Arg& sizes);

/// `x`, checked at graph time and at run time to have the shape of `like`.
Value require_same_shape(std::string_view op_name, const Arg& x, const Arg& like);

/// `x`, checked at graph time and at run time to be a vector whose length is that of axis `channel`
/// of `like`.
Value require_per_channel(std::string_view op_name, const Arg& x, const Arg& like, int channel);

/// `x`, in a run in which the i64 scalar `condition` is not 0. Any other run fails with
/// `code`, and `rule` as the message.
Value require_nonzero(const Arg& x, const Arg& condition, Errc code, std::string rule);

/// Whether the op gives the elements of its first operand in the same order, whatever the shapes.
bool is_reshape(const Op& op);
/// Whether the op gives its first operand, in the same shape.
bool changes_nothing(const Op& op);
bool is_stop_gradient(const Op& op);

}  // namespace troupe::detail
