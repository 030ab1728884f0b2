#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include <troupe/checkpoint.hpp>
#include <troupe/signature.hpp>

#include "engine/tensor/shapes.hpp"

namespace troupe::detail::onnx {

/// Builds the bytes of a model. Values are known by their names, which are unique in the whole
/// model. Nodes and tensors that no output depends on are left out.
class GraphWriter {
 public:
  using Names = std::vector<std::string>;
  /// A finished sub-graph.
  struct GraphBytes {
    std::string bytes;
    Names captures;  ///< The outer values that it uses.
  };
  /// A real number is wrapped, so that an integer literal can only mean an integer.
  struct Real {
    double value;
  };
  using Attribute =
      std::pair<const char*, std::variant<Index, Dims, Real, std::string, GraphBytes>>;
  using Attributes = std::vector<Attribute>;

  /// Reserves and returns a unique name: `wanted`, with a number appended if that is taken.
  std::string claim(const std::string& wanted);

  // The name of `port` must have come from `claim`. An output may have the name of its `value`.
  void add_input(const Port& port);
  void add_output(const Port& port, const std::string& value);
  /// Whether `value` is an input of the main graph.
  bool is_input(const std::string& value) const {
    return std::ranges::count(graphs_.front().inputs, value, &Port::name) > 0;
  }

  std::string add_tensor(const Tensor& tensor, const std::string& name = "constant");
  /// An i64 vector. A graph holds each list only once.
  std::string add_list(const Dims& numbers);
  /// Adds a node with one result, and returns that result's name. An empty name in `inputs` leaves
  /// out an optional input.
  std::string add_node(std::string_view op, const Names& inputs,
                       const Attributes& attributes = {}) {
    return add_node(op, inputs, attributes, 1)[0];
  }
  /// The same, with that many results.
  Names add_node(std::string_view op, const Names& inputs, const Attributes& attributes,
                 std::size_t results);

  /// Until the matching `end_subgraph`, everything is added to a new sub-graph, which can use the
  /// values of the graphs around it.
  void begin_subgraph() { graphs_.emplace_back(); }
  GraphBytes end_subgraph();

  std::string finish(const Metadata& metadata) const;

 private:
  /// A node, or else an initializer.
  struct Entry {
    Names uses{};
    Names gives{};
    std::string node{};  ///< A NodeProto.
    Tensor tensor{};
  };
  struct OpenGraph {
    std::vector<Port> inputs;
    std::vector<Entry> entries;
    std::vector<Port> outputs;
    std::map<Dims, std::string> lists;
  };

  void write_node(std::string_view op, const Names& inputs, const Names& outputs,
                  const Attributes& attributes);
  static GraphBytes serialized(const OpenGraph& graph, const std::string& name);

  std::set<std::string> names_;
  std::vector<OpenGraph> graphs_{1};  // The main graph comes first.
};

}  // namespace troupe::detail::onnx
