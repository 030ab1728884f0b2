#pragma once

#include <troupe/onnx.hpp>

#include "io/onnx/call.hpp"

namespace troupe::detail::onnx {

/// A place for what one name in a model stands for. Negative for one that is left out.
using Register = int;

struct Instruction {
  enum class Kind : std::uint8_t {
    convert,
    copy,    ///< All of the inputs at once.
    append,  ///< Its input to the sequence that is its output, without reading that.
    jump,
    jump_unless,
  };

  Kind kind = Kind::convert;
  std::vector<Register> inputs;
  std::vector<Register> outputs;
  NodeProto node;
  const Converter* converter = nullptr;
  int target = 0;
};

struct RegisterFacts {
  Tensor constant;     ///< If no instruction writes it.
  std::string weight;  ///< Its name, if it is an initializer that could be trained.
  /// It matters when the instruction `at` is next, if `first_write < at && at <= last_use`.
  int first_write = -1;
  int last_use = -1;
  bool is_written_in_loop = false;
};

/// A model as a list of instructions, in which branches and loops are jumps. So tracing it can stop
/// anywhere, and go on later from a position and some registers.
struct Code {
  Index opset = 0;
  std::vector<Instruction> instructions;
  std::vector<RegisterFacts> registers;
  std::vector<Register> inputs;
  std::vector<Register> outputs;

  int end() const { return static_cast<int>(instructions.size()); }
};

/// What is behind an `OnnxModel`.
struct Model {
  static const Model& of(const OnnxModel& handle) { return *handle.model_; }
  static OnnxModel handle(Model model) {
    return OnnxModel(std::make_shared<const Model>(std::move(model)));
  }

  Code code;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::string producer;
  Metadata metadata;
  NamedTensors weights;
  std::map<std::string, Index> ops;
};

/// If it adds to `missing`, the result cannot be run.
Model lower(ModelProto proto, MissingFeatures& missing);

/// The nodes that the graph's outputs need, each after those that it reads.
std::vector<const NodeProto*> needed_nodes(const GraphProto& graph);

}  // namespace troupe::detail::onnx
