#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "engine/graph/node.hpp"
#include "engine/ops/attributes.hpp"

namespace troupe::detail::onnx {

/// A value, seen through the ops that only rearrange it: transposes, identities, and reshapes that
/// cancel or that add leading axes. Exporters and converters put those ops in different places, and
/// a pattern that is written in terms matches wherever they are.
class Term {
 public:
  explicit Term(const Value& value);

  /// Whether the value comes from the built-in op of that name.
  bool is(std::string_view op) const;
  /// The node behind the rearranging ops, and its op's attributes.
  const Node& node() const { return *node_; }
  const Attributes& attributes() const;
  /// An operand of an op whose operands line up with its result, such as an elementwise op or a
  /// slice. It has the rank and the order of axes of this term.
  Term operator[](std::size_t operand) const;

  int rank() const { return static_cast<int>(order_.size()); }
  /// Which axis of `node` the term's `axis` is. It is negative for a leading axis that was added.
  int node_axis(int axis) const;
  /// Whether every axis is in the place that it has in `node`.
  bool is_in_order() const;
  /// A negative `axis` counts from the end.
  Dim length(int axis) const;
  /// This term with two axes swapped.
  Term swapped(int a, int b) const;
  /// The same arrangement of another node, which has the rank of `node`.
  Term with_node(const Node& other) const { return {other, order_}; }

  /// The value, with at most one transpose.
  Value value() const;
  /// The value, if it is a single number that is the same in every run.
  std::optional<double> number() const;
  /// Whether the two are known to be equal, even if they were computed separately.
  bool operator==(const Term& other) const { return equals(other, 5); }

 private:
  Term(const Node& node, std::vector<int> order);
  bool equals(const Term& other, int depth) const;

  const Node* node_;
  // The term's axis `i` is axis `order_[i]` of the node, once that has gained enough leading axes.
  std::vector<int> order_;
};

/// `factor * term`, where `term` is no product with a number.
struct Scaled {
  explicit Scaled(const Term& product);

  Term term;
  double factor = 1;
};

/// The operands of a commutative op in both orders, or nothing if `term` is not that op.
std::vector<std::pair<Term, Term>> either_order(const Term& term, std::string_view op);

/// `node`, and the values that it is a reshape of, nearest first.
std::vector<const Node*> reshape_sources(const Node& node);
/// The nearest of those that has `shape`, or null.
const Node* reshape_source(const Node& node, const std::vector<Dim>& shape);

/// Whether a constant of a model is `wanted`, but for rounding in `dtype`.
bool is_about(double constant, double wanted, DType dtype);

}  // namespace troupe::detail::onnx
