#include "io/onnx/export/form.hpp"

#include <numeric>

#include "io/onnx/export/node_writer.hpp"
#include "io/onnx/format.hpp"

namespace troupe::detail::onnx {

std::string Export::converted(const std::string& x, DType dtype) const {
  return op("Cast", {x}, {{"to", type_numbers.at(static_cast<std::size_t>(dtype))}});
}

std::string Export::moved(const std::string& x, const Dims& order) const {
  return std::ranges::is_sorted(order) ? x : op("Transpose", {x}, {{"perm", order}});
}

std::string Export::shape(std::size_t i) const {
  const Shape& declared = operand(i).shape;
  return declared.is_known() ? list(dims_of(declared)) : op("Shape", {in[i]});
}

// The new ops go in a graph of their own, so that writing a model does not change the user's graph.
Export::Names Export::rewritten(const Build& build) const {
  const Graph graph;
  std::vector<Value> operands;
  NodeWriter::Written written;
  for (std::size_t i = 0; i < in.size(); ++i) {
    operands.push_back(graph.input(std::to_string(i), operand(i).dtype, operand(i).shape));
    written[&node_of(operands.back())] = {in[i]};
  }
  const std::vector<Value> results = build(operands);
  std::vector<const Node*> wanted(is_used.size());
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (is_used[i] && i < results.size() && results[i]) wanted[i] = &node_of(results[i]);
  }
  return nodes.write(wanted, std::move(written));
}

Export::Names Export::expansion() const {
  return rewritten([this](const std::vector<Value>& operands) {
    return static_cast<const Builtin&>(*node.op).expand(operands);
  });
}

Forms all_forms() {
  Forms forms;
  add_control_forms(forms);
  add_elementwise_forms(forms);
  add_indexing_forms(forms);
  add_layer_forms(forms);
  add_recurrent_forms(forms);
  add_reduction_forms(forms);
  add_shaping_forms(forms);
  return forms;
}

Form plain_form(const char* name) {
  return [name](const Export& e) { return e.op(name, e.in); };
}

Form along_axis_form(const char* name) {
  return [name](const Export& e) {
    return e.op(name, e.in, {{"axis", e.attributes.integer("axis")}});
  };
}

Form through_i32(Form form) {
  return [inner = std::move(form)](const Export& e) {
    const auto is_narrow = [](DType dtype) { return dtype == boolean || dtype == u8; };
    Export widened = e;
    for (std::size_t i = 0; i < e.in.size(); ++i) {
      if (is_narrow(e.operand(i).dtype)) widened.in[i] = e.converted(e.in[i], i32);
    }
    const std::string y = inner(widened).all[0];
    const DType dtype = e.result(0).dtype;
    return is_narrow(dtype) && e.operand(0).dtype == dtype ? e.converted(y, dtype) : y;
  };
}

Dims counted_from(Index begin, Index end) {
  Dims numbers(end - begin);
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

}  // namespace troupe::detail::onnx
