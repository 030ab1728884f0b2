#include "io/onnx/export/form.hpp"

#include <numeric>

#include "io/onnx/export/node_writer.hpp"
#include "io/onnx/format.hpp"

namespace troupe::detail::onnx {

std::string Export::converted(const std::string& x, DType dtype) const {
  return op("Cast", {x}, {{"to", type_number(dtype)}});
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
  add_sampling_forms(forms);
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

std::string Export::in_common_type(std::size_t i) const {
  const DType dtype = operand(i).dtype;
  if (is_half(dtype)) return converted(in[i], f32);
  if (size_of(dtype) < 4) return converted(in[i], i32);
  return dtype == u32 ? converted(in[i], i64) : in[i];
}

Form through_common_type(Form form) {
  return [inner = std::move(form)](const Export& e) {
    Export wide = e;
    for (std::size_t i = 0; i < e.in.size(); ++i) wide.in[i] = e.in_common_type(i);
    const std::string y = inner(wide).all[0];
    const DType dtype = e.result(0).dtype;
    return wide.in[0] != e.in[0] && e.operand(0).dtype == dtype ? e.converted(y, dtype) : y;
  };
}

Dims counted_from(Index begin, Index end) {
  Dims numbers(end - begin);
  std::iota(numbers.begin(), numbers.end(), begin);
  return numbers;
}

}  // namespace troupe::detail::onnx
