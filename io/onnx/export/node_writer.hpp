#pragma once

#include <set>
#include <span>
#include <unordered_map>

#include "io/onnx/export/form.hpp"

namespace troupe::detail::onnx {

/// Walks a graph, and writes each node that is needed by its form.
class NodeWriter {
 public:
  using Names = GraphWriter::Names;
  /// The ONNX names of each node's results.
  using Written = std::unordered_map<const Node*, Names>;

  NodeWriter(GraphWriter& writer, const NamedTensors& variables)
      : writer_(writer), variables_(variables) {}

  /// Writes the nodes that lead from those in `written` to `results`, and returns the names of
  /// `results`. The name of a null result is empty.
  Names write(std::span<const Node* const> results, Written written);

  /// The ops so far that have neither a form nor an expansion. If there are any, the model is not
  /// valid. The walk goes on past them, so that one error can list them all.
  const std::set<std::string>& missing() const { return missing_; }

 private:
  std::string write_variable(const Node& node);
  Names write_op(const Node& node, Names operands, std::vector<bool> is_used,
                 const Written& written);

  GraphWriter& writer_;
  const NamedTensors& variables_;
  Forms forms_ = all_forms();
  std::set<std::string> missing_;
};

}  // namespace troupe::detail::onnx
