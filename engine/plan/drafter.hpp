#pragma once

#include <unordered_map>
#include <vector>

#include "engine/plan/draft.hpp"
#include "engine/plan/simplifier.hpp"

namespace troupe::detail {

/// Walks from the feeds to the fetches, and into sub-graphs, one node at a time. It finds each
/// value's symbolic type for these feeds, and leaves the rest to the `Simplifier`.
class Drafter {
 public:
  Drafter(Draft& draft, const PlanRequest& request);

  bool is_done() const { return walks_.empty(); }
  void step();

 private:
  /// A pass over the nodes of the request, of a sub-graph, or of an op's expansion.
  struct Walk {
    std::vector<const Node*> results;
    int body = 0;
    /// In an expansion, the node that was expanded, which errors name.
    const Node* origin = nullptr;
    /// For an expansion itself, the node of the walk below that gets its results.
    const Node* replaces = nullptr;
    /// The value of each node. The node of a `TupleOp` has one for each result.
    std::unordered_map<const Node*, std::vector<int>> values{};
    std::vector<const Node*> nodes{};
    std::size_t next = 0;
  };

  /// Ops read a value of f16 or bf16 from before its rounding, so a feed must replace that too.
  void feed_before_rounding(Walk& walk, const Node& feed);
  void begin(Walk walk);
  void end();
  void visit(Walk& walk, const Node& node, const Node& origin);
  void visit_op(Walk& walk, const Node& node, const Node& origin);
  void begin_subgraphs(int op, const Node* origin);
  void begin_expansion(const Walk& walk, const Node& node, const Node& origin,
                       const std::vector<int>& operands);
  int add_parameter(const Node& node, Symbolic type, int body);

  Draft& draft_;
  Simplifier simplifier_;
  std::vector<Walk> walks_;  // The last is in progress.
};

}  // namespace troupe::detail
