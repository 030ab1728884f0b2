#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <troupe/graph.hpp>

namespace troupe {

/// What a model says of one of its inputs or outputs.
struct Port {
  std::string name;
  DType dtype = f32;
  std::optional<Shape> shape;  ///< Nothing, if even the rank is left open.
  /// One for each axis, such as "batch". Most are empty.
  std::vector<std::string> axis_names;
};

/// As `tokens: i64[batch, ?, 3]`.
std::string to_string(const Port& port);

/// One input or output of a `Signature`.
struct NamedValue {
  std::string name;
  Value value;
};

/// A part of a graph that is used as a model: what it takes and what it gives, by name.
struct Signature {
  std::vector<NamedValue> inputs;
  std::vector<NamedValue> outputs;

  /// Throws `Errc::not_found`, with the names that there are, if no input has that one.
  Value input(std::string_view name) const;
  /// As `input`.
  Value output(std::string_view name) const;
};

}  // namespace troupe
