#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "io/onnx/export/graph_writer.hpp"

// A form writes one kind of op as ONNX nodes of opset 17. An op with no form is written as its
// `Builtin::expand`.
namespace troupe::detail::onnx {

class NodeWriter;

/// One of troupe's ops that is being exported, with helpers that write ONNX nodes for it. Values
/// are passed around as their ONNX names.
struct Export {
  using Names = GraphWriter::Names;
  using Build = std::function<std::vector<Value>(const std::vector<Value>& in)>;

  /// Adds a node with one result.
  std::string op(std::string_view name, const Names& inputs,
                 const GraphWriter::Attributes& more = {}) const {
    return writer.add_node(name, inputs, more);
  }
  std::string list(const Dims& numbers) const { return writer.add_list(numbers); }
  /// A scalar of the element type of the op's first result.
  std::string number(Scalar value) const { return number(value, result(0).dtype); }
  std::string number(Scalar value, DType dtype) const {
    return writer.add_tensor(Tensor::full({dtype, {}}, value));
  }
  std::string converted(const std::string& x, DType dtype) const;
  /// An operand as f32, i32 or i64 if it is of a narrower type, which many ops or runtimes lack.
  std::string in_common_type(std::size_t i) const;
  std::string moved(const std::string& x, const Dims& order) const;
  /// The shape of an operand, as an i64 vector.
  std::string shape(std::size_t i) const;

  /// Writes, in the op's place, the troupe ops that `build` makes of its operands.
  Names rewritten(const Build& build) const;
  /// Writes the op's `expand`, for a form that covers only some cases.
  Names expansion() const;

  const TensorType& operand(std::size_t i) const { return node.inputs[i]->type; }
  TensorType result(std::size_t i) const { return node.symbolic[i].type(); }

  GraphWriter& writer;
  NodeWriter& nodes;
  const Node& node;
  const Attributes& attributes;
  Names in;
  /// For each result, whether the model needs it. A form may leave the others' names empty.
  std::vector<bool> is_used;
  /// The names of the earlier nodes' results, for a form that also stands for ops before its own.
  const std::unordered_map<const Node*, Names>& earlier;
};

/// The names of an op's results. A form of an op with one result just returns that name.
struct ResultNames {
  ResultNames(std::string one) : all{std::move(one)} {}
  ResultNames(Export::Names several) : all(std::move(several)) {}

  Export::Names all;
};

using Form = std::function<ResultNames(const Export&)>;
/// By the name of the op.
using Forms = std::map<std::string_view, Form>;

// There is a file for each of these, and `all_forms` calls them all.
void add_control_forms(Forms& forms);
void add_elementwise_forms(Forms& forms);
void add_indexing_forms(Forms& forms);
void add_layer_forms(Forms& forms);
void add_recurrent_forms(Forms& forms);
void add_reduction_forms(Forms& forms);
void add_sampling_forms(Forms& forms);
void add_shaping_forms(Forms& forms);

Forms all_forms();

/// The ONNX op `name` on the same operands.
Form plain_form(const char* name);
/// The same, with the attribute "axis".
Form along_axis_form(const char* name);
/// For an ONNX op that lacks the narrow types. It gets each operand `in_common_type`, and the
/// result is converted back.
Form through_common_type(Form form);

/// The numbers in `[begin, end)`.
Dims counted_from(Index begin, Index end);

}  // namespace troupe::detail::onnx
