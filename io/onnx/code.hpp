#pragma once

#include <troupe/onnx.hpp>

#include "io/onnx/call.hpp"

namespace troupe::detail::onnx {

/// The index of the register that holds what one name in a model stands for. It is negative for an
/// optional operand that is left out.
using Register = int;

struct Instruction {
  enum class Kind : std::uint8_t {
    convert,
    copy,    ///< Copies each input to its output, reading all before writing any.
    append,  ///< Appends its input to the sequence in its output, without reading the sequence.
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
  Tensor constant;  ///< The register's contents, if no instruction writes it.
  /// The initializer's name, if the register holds one that could be trained.
  std::string weight;
  /// The register is live before instruction `at` if `first_write < at && at <= last_use`.
  int first_write = -1;
  int last_use = -1;
  bool is_written_in_loop = false;
};

/// A model as a flat list of instructions, in which branches and loops are jumps. Tracing can
/// therefore stop at any instruction, and resume later from just a position and the live registers.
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

/// Translates a parsed model into instructions. If it adds anything to `missing`, the result cannot
/// be run.
Model lower(ModelProto proto, MissingFeatures& missing);

/// The nodes that the graph's outputs need, each after those that it reads.
std::vector<const NodeProto*> needed_nodes(const GraphProto& graph);

}  // namespace troupe::detail::onnx
