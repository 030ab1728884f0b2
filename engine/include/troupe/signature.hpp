#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <troupe/graph.hpp>

namespace troupe {

/// The name and the declared type of one of a model's inputs or outputs.
struct Port {
  std::string name{};
  DType dtype = f32;
  std::optional<Shape> shape{};  ///< Empty if the model does not declare even the rank.
  /// A name for each axis, such as "batch". An axis with no name has an empty string.
  std::vector<std::string> axis_names{};
};

/// As `tokens: i64[batch, ?, 3]`.
std::string to_string(const Port& port);

/// One input or output of a `Signature`.
struct NamedValue {
  std::string name{};
  Value value{};
};

/// A part of a graph that is used as a model: what it takes and what it gives, by name.
struct Signature {
  std::vector<NamedValue> inputs{};
  std::vector<NamedValue> outputs{};

  /// The input of that name. If there is none, it throws `Errc::not_found` and lists the inputs.
  Value input(std::string_view name) const;
  /// As `input`, for an output.
  Value output(std::string_view name) const;
};

}  // namespace troupe
