#include <fmt/format.h>

#include <numeric>
#include <unordered_map>

#include <troupe/onnx.hpp>

#include "engine/graph/node.hpp"
#include "engine/graph/ports.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/view.hpp"
#include "engine/tensor/storage.hpp"
#include "io/files/checks.hpp"
#include "io/files/file.hpp"
#include "io/onnx/format.hpp"
#include "io/onnx/graph_writer.hpp"

namespace troupe {
namespace detail::onnx {
namespace {

/// One of troupe's ops that is being exported, with helpers that write ONNX nodes for it. Values
/// are passed around as their ONNX names, and `in` has the operands'.
struct Export {
  GraphWriter& writer;
  const Node& node;
  const Attributes& attributes;
  GraphWriter::Names in;

  std::string op(std::string_view name, const GraphWriter::Names& inputs,
                 const std::vector<GraphWriter::IntegerAttribute>& more = {}) const {
    return writer.add_node(name, inputs, more);
  }
  std::string list(const Dims& numbers) const { return writer.add_list(numbers); }
  std::string number(Scalar value) const {
    return writer.add_tensor(Tensor::full({node.type.dtype, {}}, value));
  }
  std::string converted(const std::string& x, DType dtype) const {
    return op("Cast", {x}, {{"to", type_numbers.at(static_cast<std::size_t>(dtype))}});
  }
  std::string moved(const std::string& x, const Dims& order) const {
    return op("Transpose", {x}, {{"perm", order}});
  }
  const TensorType& operand(std::size_t i) const { return node.inputs[i]->type; }
  /// The target of a reshape or a broadcast: the shape of the second operand if there is one, and
  /// otherwise the attributes.
  std::string target_shape() const {
    return in.size() == 2 ? op("Shape", {in[1]}) : list(attributes.list("shape"));
  }
};

/// Writes the ONNX nodes for one kind of op, and returns the name of their result.
using Form = std::function<std::string(const Export&)>;

Dims counted_from(Index begin, Index end) {
  Dims numbers(end - begin);
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

std::string matmul_form(const Export& e) {
  GraphWriter::Names sides = e.in;
  for (std::size_t i = 0; i < 2; ++i) {
    Dims order = counted_from(0, e.operand(i).shape.rank());
    std::swap(order.back(), order.end()[-2]);
    const bool is_transposed = e.attributes.flag(i == 0 ? "transpose_a" : "transpose_b");
    if (is_transposed) sides[i] = e.moved(sides[i], order);
  }
  return e.op("MatMul", sides);
}

Dims height_and_width(const Size2d& size) { return {size[0], size[1]}; }
Dims on_both_sides(const Size2d& padding) {
  return {padding[0], padding[1], padding[0], padding[1]};
}

std::string conv_form(const Export& e) {
  const ConvOptions options = conv_options_of(e.attributes);
  const std::string y =
      e.op("Conv", {e.moved(e.in[0], {0, 3, 1, 2}), e.moved(e.in[1], {3, 2, 0, 1})},
           {{"kernel_shape", dims_of(sub_shape(e.operand(1).shape, 0, 2))},
            {"strides", height_and_width(options.stride)},
            {"pads", on_both_sides(options.padding)},
            {"dilations", height_and_width(options.dilation)},
            {"group", options.groups}});
  return e.moved(y, {0, 2, 3, 1});
}

std::string pool_form(const Export& e) {
  const PoolOptions options = pool_options_of(e.attributes);
  std::vector<GraphWriter::IntegerAttribute> attributes{
      {"kernel_shape", height_and_width(options.window)},
      {"strides", height_and_width(options.stride.value_or(options.window))},
      {"pads", on_both_sides(options.padding)},
      {"ceil_mode", options.ceil_mode ? 1 : 0}};
  const bool averages = e.node.op->name() == "avg_pool2d";
  if (averages) attributes.emplace_back("count_include_pad", options.count_padding ? 1 : 0);
  return e.moved(
      e.op(averages ? "AveragePool" : "MaxPool", {e.moved(e.in[0], {0, 3, 1, 2})}, attributes),
      {0, 2, 3, 1});
}

/// ONNX and Python clamp the ends of a backward slice differently, and troupe follows Python. So a
/// backward slice is written as a reversal of its axis, followed by a forward slice.
std::string slice_form(const Export& e) {
  const auto sliced = [&](const std::string& x, const std::vector<Slice>& slices) {
    if (slices.empty()) return x;
    const auto column = [&](auto field) {
      Dims values;
      for (const Slice& slice : slices) values.push_back(slice.*field);
      return e.list(values);
    };
    return e.op("Slice", {x, column(&Slice::begin), column(&Slice::end), column(&Slice::axis),
                          column(&Slice::step)});
  };
  constexpr Index lowest = -std::numeric_limits<Index>::max();
  std::vector<Slice> reversals;
  std::vector<Slice> forward = slices_of(e.attributes);
  for (Slice& slice : forward) {
    if (slice.step > 0) continue;
    reversals.push_back({.axis = slice.axis, .begin = -1, .end = lowest, .step = -1});
    slice = {slice.axis, -1 - slice.begin, -1 - slice.end, -std::max(slice.step, lowest)};
  }
  return sliced(sliced(e.in[0], reversals), forward);
}

std::string count_form(const Export& e) {
  const Dims& axes = e.attributes.list("axes");
  const Index minus = e.attributes.integer("minus");
  const std::string lengths = e.op("Gather", {e.op("Shape", {e.in[0]}), e.list(axes)});
  std::string count =
      e.converted(e.op("ReduceProd", {lengths}, {{"keepdims", 0}}), e.node.type.dtype);
  if (minus == 0) return count;
  return e.op("Max", {e.op("Sub", {count, e.number(minus)}), e.number(0)});
}

Dims reduced_axes(const Export& e) {
  return counted_from(e.attributes.integer("begin"), e.attributes.integer("end"));
}

/// For ReduceMax and ReduceMin. ONNX has neither for booleans before opset 20, so booleans go
/// through i32.
Form extreme_form(const char* name) {
  return [name](const Export& e) {
    const bool is_boolean = e.node.type.dtype == boolean;
    const std::string y =
        e.op(name, {is_boolean ? e.converted(e.in[0], i32) : e.in[0]}, {{"axes", reduced_axes(e)}});
    return is_boolean ? e.converted(y, boolean) : y;
  };
}

Form along_axis_form(const char* name) {
  return [name](const Export& e) {
    return e.op(name, e.in, {{"axis", e.attributes.integer("axis")}});
  };
}

std::map<std::string_view, Form> all_forms() {
  // clang-format off
  std::map<std::string_view, Form> forms{
      {"argmax", along_axis_form("ArgMax")}, {"concat", along_axis_form("Concat")},
      {"flatten", along_axis_form("Flatten")}, {"gather", along_axis_form("Gather")},
      {"gather_elements", along_axis_form("GatherElements")},
      {"cross_entropy", along_axis_form("GatherElements")},
      {"avg_pool2d", pool_form}, {"max_pool2d", pool_form}, {"conv2d", conv_form},
      {"count", count_form}, {"matmul", matmul_form}, {"slice", slice_form},
      {"max", extreme_form("ReduceMax")}, {"min", extreme_form("ReduceMin")}};
  const std::initializer_list<std::pair<const char*, const char*>> namesakes{
      {"abs", "Abs"}, {"acos", "Acos"}, {"acosh", "Acosh"}, {"add", "Add"}, {"asin", "Asin"},
      {"asinh", "Asinh"}, {"atan", "Atan"}, {"atanh", "Atanh"}, {"ceil", "Ceil"}, {"cos", "Cos"},
      {"cosh", "Cosh"}, {"div", "Div"}, {"equal", "Equal"}, {"erf", "Erf"}, {"exp", "Exp"},
      {"floor", "Floor"}, {"less", "Less"}, {"less_equal", "LessOrEqual"}, {"log", "Log"},
      {"log_softmax", "LogSoftmax"}, {"mul", "Mul"}, {"neg", "Neg"}, {"pow", "Pow"},
      {"reciprocal", "Reciprocal"}, {"relu", "Relu"}, {"round", "Round"}, {"sigmoid", "Sigmoid"},
      {"sign", "Sign"}, {"sin", "Sin"}, {"sinh", "Sinh"}, {"softmax", "Softmax"},
      {"softplus", "Softplus"}, {"sqrt", "Sqrt"}, {"sub", "Sub"}, {"tan", "Tan"}, {"tanh", "Tanh"},
      {"where", "Where"}};
  // clang-format on
  for (const auto& [ours, theirs] : namesakes)
    forms[ours] = [name = theirs](const Export& e) { return e.op(name, e.in); };
  using E = const Export&;
  forms["broadcast_to"] = [](E e) { return e.op("Expand", {e.in[0], e.target_shape()}); };
  forms["cast"] = [](E e) { return e.converted(e.in[0], e.node.type.dtype); };
  forms["cumsum"] = [](E e) {
    const Index axis = e.attributes.integer("axis");
    const Index reverse = e.attributes.integer("reverse");
    return e.op("CumSum", {e.in[0], e.writer.add_tensor(scalar(axis))}, {{"reverse", reverse}});
  };
  forms["expm1"] = [](E e) { return e.op("Sub", {e.op("Exp", e.in), e.number(1)}); };
  forms["fmod"] = [](E e) { return e.op("Mod", e.in, {{"fmod", 1}}); };
  forms["log1p"] = [](E e) { return e.op("Log", {e.op("Add", {e.in[0], e.number(1)})}); };
  forms["maximum"] = [](E e) { return e.op(e.node.type.dtype == boolean ? "Or" : "Max", e.in); };
  forms["minimum"] = [](E e) { return e.op(e.node.type.dtype == boolean ? "And" : "Min", e.in); };
  forms["not_equal"] = [](E e) { return e.op("Not", {e.op("Equal", e.in)}); };
  forms["pad"] = [](E e) {
    Dims counts = e.attributes.list("before");
    std::ranges::copy(e.attributes.list("after"), std::back_inserter(counts));
    const Index value_bits = e.attributes.integer("value");
    return e.op("Pad", {e.in[0], e.list(counts),
                        e.writer.add_tensor(from_element_bits(e.node.type.dtype, value_bits))});
  };
  forms["reshape"] = [](E e) {
    return e.op("Reshape", {e.in[0], e.target_shape()},
                {{"allowzero", e.node.type.shape.size() == 0 ? 1 : 0}});
  };
  forms["rsqrt"] = [](E e) { return e.op("Reciprocal", {e.op("Sqrt", e.in)}); };
  forms["square"] = [](E e) { return e.op("Mul", {e.in[0], e.in[0]}); };
  forms["squeeze"] = [](E e) {
    return e.op("Squeeze", {e.in[0], e.list(e.attributes.list("axis"))});
  };
  forms["sum"] = [](E e) { return e.op("ReduceSum", {e.in[0], e.list(reduced_axes(e))}); };
  forms["transpose"] = [](E e) {
    const Dims& order = e.attributes.list("order");
    return order.empty() ? e.in[0] : e.moved(e.in[0], order);
  };
  forms["unsqueeze"] = [](E e) {
    return e.op("Unsqueeze", {e.in[0], e.list(e.attributes.list("axis"))});
  };
  return forms;
}

class Exporter {
 public:
  explicit Exporter(const NamedTensors& variables) : variables_(variables) {}

  std::string run(const Signature& signature, const Metadata& metadata) {
    std::vector<Port> inputs = claimed(ports_of(signature.inputs));
    // Only a single input gets a "batch" axis. In ONNX, axes with the same name must have the same
    // length, and a graph does not say which of its open axes do.
    if (inputs.size() == 1) inputs[0].axis_names = {"batch"};
    const std::vector<Port> outputs = claimed(ports_of(signature.outputs));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      writer_.add_input(inputs[i]);
      names_[&node_of(signature.inputs[i].value)] = inputs[i].name;
    }
    std::vector<const Node*> roots;
    roots.reserve(signature.outputs.size());
    for (const NamedValue& output : signature.outputs) roots.push_back(&node_of(output.value));
    if (roots.empty() || roots[0]->graph->is_imperative())
      fail(Errc::invalid_argument, "a model needs an output, which is a value of a graph");
    for (const Node* node : ancestry(roots, [&](const Node* at) { return names_.contains(at); })) {
      if (!names_.contains(node)) names_.emplace(node, write(*node));
    }
    if (!missing_.empty()) {
      fail(
          Errc::unsupported, "troupe has no ONNX form for {}{}",
          fmt::format("{}", fmt::join(missing_, ", ")),
          missing_.contains("onnx") ? ". Import the model again, with inputs of known shapes" : "");
    }
    for (std::size_t i = 0; i < roots.size(); ++i)
      writer_.add_output(outputs[i], names_.at(roots[i]));
    return writer_.finish(metadata);
  }

 private:
  std::vector<Port> claimed(std::vector<Port> ports) {
    for (const Port& port : ports) {
      if (!is_utf8(port.name) || writer_.claim(port.name) != port.name)
        fail(Errc::invalid_argument, "\"{}\" is not UTF-8, or is both an input and an output",
             port.name);
    }
    return ports;
  }

  std::string write(const Node& node) {
    if (node.kind == Node::Kind::constant) return writer_.add_tensor(node.constant);
    if (node.kind == Node::Kind::input)
      fail(Errc::invalid_argument, "the outputs need \"{}\", which is not among the inputs",
           node.label);
    if (node.kind == Node::Kind::variable) {
      const auto found = variables_.find(node.label);
      if (found == variables_.end() || found->second.type() != node.type)
        fail(Errc::not_found, "the variable \"{}\" ({}) is not among those given", node.label,
             node.type);
      return writer_.add_tensor(found->second, node.label);
    }
    GraphWriter::Names inputs;
    for (const Node* input : node.inputs) inputs.push_back(names_.at(input));
    if (changes_nothing(*node.op)) return inputs[0];
    const auto* builtin = dynamic_cast<const Builtin*>(node.op.get());
    const auto form = forms_.find(node.op->name());
    if (builtin != nullptr && form != forms_.end())
      return form->second({writer_, node, builtin->attributes(), std::move(inputs)});
    missing_.emplace(node.op->name());
    return {};
  }

  const NamedTensors& variables_;
  std::map<std::string_view, Form> forms_ = all_forms();
  GraphWriter writer_;
  std::unordered_map<const Node*, std::string> names_;
  std::set<std::string> missing_;
};

}  // namespace
}  // namespace detail::onnx

void write_onnx(const std::filesystem::path& path, const Signature& signature,
                const NamedTensors& variables, const Metadata& metadata) {
  const std::string bytes = detail::onnx::Exporter(variables).run(signature, metadata);
  detail::replace_file(detail::real_files(), path, std::array{detail::bytes_of(bytes)});
}

}  // namespace troupe
