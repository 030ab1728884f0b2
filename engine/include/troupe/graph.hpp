#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <source_location>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <troupe/tensor.hpp>

namespace troupe {
namespace detail {
struct Node;
class GraphData;
}  // namespace detail

class Graph;

/// A tensor that a graph can compute. It keeps its graph alive, and may be used from any thread.
/// A default-constructed value is null: it converts to `false`, and using it throws.
class Value {
 public:
  Value() = default;

  explicit operator bool() const noexcept { return node_ != nullptr; }
  /// The shape may hold `any_dim`.
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return shape().rank(); }
  /// The full name, scopes included.
  std::string name() const;
  /// The graph, in this value's name scope.
  Graph graph() const;

  // For troupe's own code, and no part of the API: no public header defines `Node`.
  explicit Value(std::shared_ptr<const detail::Node> node) noexcept : node_(std::move(node)) {}
  const detail::Node* impl() const noexcept { return node_.get(); }

 private:
  std::shared_ptr<const detail::Node> node_;
};

/// A value that lasts between runs. Its contents live in a `VariableStore`, under its name.
/// Only a `Graph` makes one that is not null.
class Variable : public Value {
 public:
  Variable() = default;

  // For troupe's own code, and no part of the API.
  explicit Variable(std::shared_ptr<const detail::Node> node) noexcept : Value(std::move(node)) {}
};

/// A value that is passed to an op. A `Value` converts to it implicitly, and the conversion records
/// the caller's line for error messages.
class Arg : public Value {
 public:
  Arg(const Value& value, std::source_location where = std::source_location::current())
      : Value(value), where_(where) {}

  std::source_location where() const noexcept { return where_; }

 private:
  std::source_location where_;
};

/// An operand that is a value or a plain number, as in `x + 1`. A number takes the element type of
/// the op's other operand.
class Operand {
 public:
  Operand(const Arg& value) : operand_(value) {}
  Operand(const Value& value, std::source_location where = std::source_location::current())
      : operand_(Arg(value, where)) {}
  template <std::integral T>
  Operand(T number) : operand_(Scalar(number)) {}
  template <std::floating_point T>
  Operand(T number) : operand_(Scalar(static_cast<double>(number))) {}
  Operand(Scalar number) : operand_(number) {}

  /// The number or the value.
  const std::variant<Scalar, Arg>& contents() const noexcept { return operand_; }

 private:
  std::variant<Scalar, Arg> operand_;
};

/// Makes a variable's first contents. `seed` comes from the graph's seed and the variable's name,
/// so it does not depend on the order in which variables are made.
using Initializer = std::function<Tensor(const TensorType& type, std::uint64_t seed)>;

struct GraphOptions {
  std::uint64_t seed = 0;  ///< For the first contents of variables: see `Initializer`.
};

struct VariableOptions {
  /// Whether `trainable_variables` lists the variable. It never lists one that is not floating
  /// point.
  bool trainable = true;
};

/// What to compute. A graph only grows, and any thread may extend it at any time, also while
/// sessions run it. Copies refer to the same graph. There is no default graph: an op joins the
/// graph of its operands, in the name scope of the newest one.
///
/// Inputs, variables and named values share one set of names. Reusing a name throws.
class Graph {
 public:
  explicit Graph(GraphOptions options = {});

  /// A handle to the same graph that puts `name` and a slash in front of every name. For example,
  /// `graph.scope("actor").variable("w", ...)` is named "actor/w".
  Graph scope(std::string_view name) const;

  /// A value that each run feeds. `shape` may hold `any_dim`.
  Value input(std::string_view name, DType dtype, const Shape& shape,
              std::source_location where = std::source_location::current()) const;
  /// A value that is always `value`, whose elements are shared and not copied.
  Value constant(Tensor value, std::source_location where = std::source_location::current()) const;

  /// A variable whose shape must be known. A `VariableStore` calls `initializer` when it first
  /// needs the contents.
  Variable variable(std::string_view name, const TensorType& type, Initializer initializer,
                    VariableOptions options = {},
                    std::source_location where = std::source_location::current()) const;
  /// A variable that starts as `initial`.
  Variable variable(std::string_view name, Tensor initial, VariableOptions options = {},
                    std::source_location where = std::source_location::current()) const;

  /// Throws `Errc::not_found` if this scope has no variable of that name.
  Variable find_variable(std::string_view name) const;
  /// The variables in and under this scope, in order of name.
  std::vector<Variable> variables() const;
  /// The `variables` that are floating point and were made `trainable`.
  std::vector<Variable> trainable_variables() const;

  /// Merges the summaries (see `troupe::summary`) made so far in and under this scope into one
  /// value. Given `name`, it merges only the summary of that name and those under it. If there are
  /// no summaries, the result logs nothing.
  Value summaries(std::string_view name = {}) const;

  /// `value`, moved into this name scope, so that ops that are built on the result are named in
  /// this scope too. It costs nothing at run time.
  Value enter(const Arg& value) const;
  /// As `enter`, and also gives the result a name.
  Value name(std::string_view name, const Arg& value) const;

  // For troupe's own code, and no part of the API: no public header defines `GraphData`.
  /// `prefix` is the name scope, as a string that `data` owns.
  Graph(std::shared_ptr<detail::GraphData> data, const std::string* prefix)
      : data_(std::move(data)), prefix_(prefix) {}
  const std::shared_ptr<detail::GraphData>& impl() const noexcept { return data_; }
  const std::string* prefix() const noexcept { return prefix_; }

 private:
  std::shared_ptr<detail::GraphData> data_;
  const std::string* prefix_;
};

/// The tensor that one run uses for a value, which is usually an input. Any other value may be fed
/// too, and the run then skips the ops that would have computed it.
struct Feed {
  Value value{};
  Tensor tensor{};
};

/// What one run is fed. No value may be fed twice.
using Feeds = std::vector<Feed>;

}  // namespace troupe
