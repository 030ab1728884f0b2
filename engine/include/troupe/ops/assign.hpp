#pragma once

#include <vector>

#include <troupe/graph.hpp>

/// @file
/// Updates are values that change variables. An update takes effect in a run that fetches it,
/// after everything else in that run has succeeded, and all of a run's updates commit together.
/// It yields the store's new version, as an i64 scalar, and cannot be an operand.
namespace troupe {

/// A variable and its new value.
struct Assignment {
  Variable variable{};
  Arg value;
};

/// An update that sets `variable` to `value`, which must have its type and shape.
Value assign(const Variable& variable, const Arg& value);
/// One update that makes all of the assignments.
Value assign(const std::vector<Assignment>& assignments);

/// An update that adds `delta` to what the variable holds when the update commits, so runs that
/// overlap lose no increment.
Value assign_add(const Variable& variable, const Operand& delta);

}  // namespace troupe
