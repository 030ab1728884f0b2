#pragma once

#include <span>
#include <vector>

#include "engine/graph/node.hpp"

namespace troupe::detail {

/// The ops of a branch, or of one step of a loop. They are nodes of the same graph as the op that
/// holds them: all those that lead to `results` from `parameters` and `captures`.
struct Subgraph {
  /// Inputs with no name, for which the op supplies values.
  std::vector<const Node*> parameters;
  /// The outer values that it uses. The op has an operand that stands in for each.
  std::vector<const Node*> captures;
  std::vector<const Node*> results;

  /// The nodes inside, each after its inputs. Parameters and captures are left out.
  std::vector<const Node*> nodes() const;
  /// Adds a copy of the ops, on these values for the parameters and the captures, and returns its
  /// results.
  std::vector<Value> apply(std::span<const Value> arguments, std::span<const Value> captured) const;
};

/// Makes a `Subgraph` of the ops that are added to a graph after this object was constructed.
class SubgraphBuilder {
 public:
  /// Throws for arrays.
  explicit SubgraphBuilder(Graph scope, std::source_location where = {});

  /// The next parameter. Each unknown dimension gets a new symbol.
  Value parameter(Symbolic type);
  Subgraph finish(std::span<const Value> results) const;

 private:
  Graph scope_;
  std::source_location where_;
  std::size_t last_outer_id_;
  std::vector<const Node*> parameters_;
};

}  // namespace troupe::detail
