#pragma once

#include <deque>
#include <stop_token>

#include <troupe/onnx.hpp>

#include "io/onnx/call.hpp"

// A model that has been checked, and in which names are replaced by numbers.
namespace troupe::detail::onnx {

/// The number of a value among all those of a model's graphs and functions. It is negative for an
/// optional operand that is left out.
using ValueId = int;
using ValueIds = std::vector<ValueId>;

struct ModelGraph;

struct ModelNode {
  const NodeProto* proto = nullptr;
  ValueIds inputs{};
  ValueIds outputs{};
  /// The values of the node's graph that no later node reads.
  ValueIds released{};
  // A node has one of the next three, unless it is a Constant that takes its value from a call.
  const Converter* converter = nullptr;
  const ModelGraph* function = nullptr;
  std::vector<ModelGraph> graphs;  ///< The branches of an If, or the body of a loop or a map.
};

/// The main graph, a branch, a loop's body or a function.
struct ModelGraph {
  const GraphProto* proto = nullptr;
  const FunctionProto* function = nullptr;  ///< Null unless this is one.
  ValueIds inputs{};
  ValueIds outputs{};
  /// Only those that the outputs need, each after those that it reads.
  std::vector<ModelNode> nodes{};
  /// Its values that no node releases.
  ValueIds released{};
};

struct ModelValue {
  Tensor constant{};  ///< Set for an initializer, and for the result of a Constant.
  /// The initializer's name, if the model reads it and it could be trained.
  std::string weight{};
  bool is_output = false;            ///< Whether it is an output of the whole model.
  const Packing* packing = nullptr;  ///< Set if `constant` is packed.
};

/// What is behind an `OnnxModel`. Its parts point to one another, so it is never copied.
struct Model {
  static const Model& of(const OnnxModel& handle) { return *handle.model_; }
  static OnnxModel handle(std::shared_ptr<const Model> model) {
    return OnnxModel(std::move(model));
  }

  /// Whether the model declares the rank of every input.
  bool has_ranks() const;

  ModelProto proto;
  ModelGraph graph;
  std::deque<ModelGraph> functions;
  std::vector<ModelValue> values;  ///< By `ValueId`.
  std::vector<Port> inputs;
  std::vector<Port> optional_inputs;
  ValueIds optional_ids;  ///< The initializer of each of `optional_inputs`.
  std::vector<Port> outputs;
  std::map<std::string, Index> ops;
  /// Of the file's contents and its external data, if the model has `optional_inputs`.
  std::uint32_t checksum = 0;
};

/// Fills in the rest of `model` from its `proto`. If it adds anything to `missing`, the model
/// cannot be imported.
void resolve(Model& model, MissingFeatures& missing);

/// As `read_onnx`, but it calls `check` where that makes a trial import. The errors of `check` thus
/// name the file too. Throws `Errc::cancelled` soon after `stop` is requested. The weights
/// are charged to `ledger`, unless it is null, each before it is read.
OnnxModel read_model(const Path& path, const std::function<void(const Model&)>& check,
                     const std::stop_token& stop = {}, Ledger* ledger = nullptr);
/// The same for the contents of a file.
OnnxModel read_model(std::span<const std::byte> bytes,
                     const std::function<void(const Model&)>& check, Ledger* ledger = nullptr);

/// The names that a node reads, including the outer names that its subgraphs read.
std::set<std::string_view> names_read(const NodeProto& node);
/// The nodes that the graph's outputs need, each after those that it reads.
std::vector<const NodeProto*> needed_nodes(const GraphProto& graph);

/// The result of a Constant node. It is null, and `missing` says why, if troupe lacks its form.
Tensor value_of_constant(const NodeProto& node, MissingFeatures& missing);

}  // namespace troupe::detail::onnx
