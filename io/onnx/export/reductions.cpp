#include "io/onnx/export/form.hpp"

// The forms of the ops that combine the elements along some axes.
namespace troupe::detail::onnx {
namespace {

Dims reduced_axes(const Export& e) {
  return counted_from(e.attributes.integer("begin"), e.attributes.integer("end"));
}

Form extreme_form(const char* name) {
  return [name](const Export& e) { return e.op(name, {e.in[0]}, {{"axes", reduced_axes(e)}}); };
}

std::string sum_form(const Export& e) {
  return e.op("ReduceSum", {e.in[0], e.list(reduced_axes(e))});
}

std::string cumsum_form(const Export& e) {
  return e.op("CumSum", {e.in[0], e.number(e.attributes.integer("axis"), i64)},
              {{"reverse", e.attributes.integer("reverse")}});
}

std::string count_form(const Export& e) {
  const Shape& shape = e.operand(0).shape;
  const Index minus = e.attributes.integer("minus");
  Index known = 1;
  Dims open_axes;
  for (const Index axis : e.attributes.list("axes")) {
    const Index length = shape[static_cast<int>(axis)];
    if (length == any_dim) open_axes.push_back(axis);
    known *= length == any_dim ? 1 : length;
  }
  if (open_axes.empty()) return e.number(std::max<Index>(0, known - minus));
  std::string count = e.number(known, i64);
  for (const std::string lengths = e.shape(0); const Index axis : open_axes)
    count = e.op("Mul", {count, e.op("Gather", {lengths, e.number(axis, i64)})});
  if (minus != 0)
    count = e.op("Max", {e.op("Sub", {count, e.number(minus, i64)}), e.number(0, i64)});
  return e.converted(count, e.result(0).dtype);
}

std::string top_positions_form(const Export& e) {
  const GraphWriter::Attributes attributes{{"axis", e.attributes.integer("axis")},
                                           {"largest", e.attributes.integer("largest")}};
  const std::string count = e.in.size() == 2 ? e.op("Unsqueeze", {e.in[1], e.list({0})})
                                             : e.list(e.attributes.list("count"));
  return e.writer.add_node("TopK", {e.in[0], count}, attributes, 2)[1];
}

}  // namespace

void add_reduction_forms(Forms& forms) {
  forms["argmax"] = through_common_type(along_axis_form("ArgMax"));
  forms["count"] = count_form;
  forms["cumsum"] = through_common_type(cumsum_form);
  forms["log_softmax"] = plain_form("LogSoftmax");
  forms["max"] = through_common_type(extreme_form("ReduceMax"));
  forms["min"] = through_common_type(extreme_form("ReduceMin"));
  forms["softmax"] = plain_form("Softmax");
  forms["sum"] = through_common_type(sum_form);
  forms["top_positions"] = through_common_type(top_positions_form);
}

}  // namespace troupe::detail::onnx
