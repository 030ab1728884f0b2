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

// A model as its file has it.
namespace troupe::detail::onnx {

/// What troupe lacks to run a model. It is collected to the end, so that one error lists it all.
using MissingFeatures = std::set<std::string>;

struct GraphProto;

/// A single number or text is a list of one.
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
  std::string missing_type;  ///< Why it could not be an input or an output of the whole model.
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

/// External data is looked for beside `path`, if there is one. A tensor of a type that troupe lacks
/// is null.
ModelProto parse_model(std::string_view bytes, const std::optional<Path>& path,
                       MissingFeatures& missing);

}  // namespace troupe::detail::onnx
