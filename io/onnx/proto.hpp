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
#include "io/files/file.hpp"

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
};

struct NodeProto {
  std::string op;  ///< With its domain, unless that is ONNX's own.
  std::string name;
  std::vector<std::string> inputs;  ///< One that is left out has an empty name.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
};

struct ValueProto {
  Port port;
  /// The value's type, if troupe cannot take it as an input or an output of the whole model.
  std::string missing_type;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  NamedTensors initializers;
  std::vector<ValueProto> inputs;
  std::vector<ValueProto> outputs;
};

struct ModelProto {
  GraphProto graph;
  Index opset = 0;
  std::string producer;
  Metadata metadata;
};

/// External data is looked for in the folder of `path`, if a path is given. A tensor of a type that
/// troupe lacks is left null, and the type is added to `missing`.
ModelProto parse_model(std::string_view bytes, const std::optional<Path>& path,
                       MissingFeatures& missing);

}  // namespace troupe::detail::onnx
