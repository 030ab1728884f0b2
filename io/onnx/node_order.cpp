#include <queue>
#include <unordered_map>

#include "io/onnx/model.hpp"

// Sorts a graph's nodes topologically. The standard requires that order, but tools that rewrite
// models do not always keep it.
namespace troupe::detail::onnx {

std::set<std::string_view> names_read(const NodeProto& node) {
  using Names = std::set<std::string_view>;
  Names names(node.inputs.begin(), node.inputs.end());
  for (const auto& [key, attribute] : node.attributes) {
    if (!attribute.graph) continue;
    const GraphProto& graph = *attribute.graph;
    Names outer;
    for (const NodeProto& inner : graph.nodes) outer.merge(names_read(inner));
    for (const ValueProto& output : graph.outputs) outer.insert(output.port.name);
    for (const ValueProto& input : graph.inputs) outer.erase(input.port.name);
    for (const auto& [name, tensor] : graph.initializers) outer.erase(name);
    for (const NodeProto& inner : graph.nodes) {
      for (const std::string& name : inner.outputs) outer.erase(name);
    }
    names.merge(outer);
  }
  return names;
}

std::vector<const NodeProto*> needed_nodes(const GraphProto& graph) {
  std::unordered_map<std::string_view, std::size_t> writers;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) {
      if (!name.empty() && !writers.emplace(name, i).second)
        fail(Errc::bad_format, "two nodes give \"{}\"", name);
    }
  }
  std::vector<std::size_t> needed;
  std::vector<bool> is_needed(graph.nodes.size());
  const auto need = [&](std::size_t node) {
    if (!is_needed[node]) needed.push_back(node);
    is_needed[node] = true;
  };
  for (const ValueProto& output : graph.outputs) {
    if (writers.contains(output.port.name)) need(writers.at(output.port.name));
  }
  std::vector<std::vector<std::size_t>> readers(graph.nodes.size());
  std::vector<int> missing(graph.nodes.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < needed.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
    const std::size_t node = needed[i];
    for (const std::string_view name : names_read(graph.nodes[node])) {
      if (!writers.contains(name)) continue;
      need(writers.at(name));
      readers[writers.at(name)].push_back(node);
      ++missing[node];
    }
    if (missing[node] == 0) ready.push(node);
  }
  std::vector<const NodeProto*> order;
  while (!ready.empty()) {
    const std::size_t node = ready.top();
    ready.pop();
    order.push_back(&graph.nodes[node]);
    for (const std::size_t reader : readers[node]) {
      if (--missing[reader] == 0) ready.push(reader);
    }
  }
  if (order.size() < needed.size()) fail(Errc::bad_format, "its nodes form a cycle");
  return order;
}

}  // namespace troupe::detail::onnx
