#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <troupe/checkpoint.hpp>
#include <troupe/signature.hpp>

#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "io/files/file.hpp"
#include "io/onnx/format.hpp"

// A parsed ONNX file, in structs that mirror the messages of onnx.proto.
namespace troupe::detail::onnx {

/// The ops, attributes and types that a model needs and troupe lacks. Loading goes on after the
/// first, so that one error can list them all.
using MissingFeatures = std::set<std::string>;

struct GraphProto;

/// An attribute of a node. A single number or text is stored as a list of one.
struct Attribute {
  Dims integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
  Tensor tensor;
  std::shared_ptr<GraphProto> graph;
  /// Inside a function: the attribute of the call that stands in for this one. Otherwise empty.
  std::string reference;
};

using NamedAttributes = std::map<std::string, Attribute, std::less<>>;

struct NodeProto {
  std::string op;  ///< With its domain, unless that is ONNX's own.
  std::string name;
  std::vector<std::string> inputs;  ///< One that is left out has an empty name.
  std::vector<std::string> outputs;
  NamedAttributes attributes;
  std::string overload;  ///< Tells apart the functions that share a name.
};

struct ValueProto {
  Port port;
  /// The value's type, if troupe cannot take it as an input or an output of the whole model.
  std::string missing_type;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  NamedTensors initializers;
  /// The main graph's initializers that are vectors of strings. They may be the names of classes.
  std::map<std::string, std::vector<std::string>> string_lists;
  /// For the initializers that are packed. Their tensors are vectors of u8.
  std::map<std::string, Packing, std::less<>> packings;
  std::vector<ValueProto> inputs;
  std::vector<ValueProto> outputs;
};

/// An op that the model defines for itself, out of other ops.
struct FunctionProto {
  GraphProto body;  ///< Its inputs and outputs have only names.
  NamedAttributes defaults;
  Index opset = 0;  ///< 0 if it names none.
};

struct ModelProto {
  GraphProto graph;
  /// By the `op` and the `overload` of the nodes that call them.
  std::map<std::pair<std::string, std::string>, FunctionProto> functions;
  Index opset = 0;              ///< That of ONNX's own domain, or 0 if it names none.
  bool names_an_opset = false;  ///< Of any domain.
  std::string producer;
  Metadata metadata;
};

/// External data is looked for in the folder of `path`, if a path is given. A tensor of a type that
/// troupe lacks is left null, and the type is added to `missing`. `blobs` are those of a
/// `SplitFile`. The other tensors are charged to `ledger`, unless it is null.
ModelProto parse_model(std::string_view bytes, std::vector<Tensor> blobs,
                       const std::optional<Path>& path, MissingFeatures& missing,
                       Ledger* ledger = nullptr);

}  // namespace troupe::detail::onnx
