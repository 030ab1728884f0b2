#include "engine/ops/control.hpp"

#include "io/onnx/export/node_writer.hpp"

// The forms of branches and loops. An ONNX sub-graph uses outer values by their names, so captures
// need no inputs. Results that the model does not use are left out, where ONNX allows it.
namespace troupe::detail::onnx {
namespace {

using Names = GraphWriter::Names;

Port inner_port(GraphWriter& writer, const char* name, const TensorType& type) {
  return {writer.claim(name), type.dtype, type.shape};
}

std::string add_inner_input(GraphWriter& writer, const char* name, const TensorType& type) {
  const Port port = inner_port(writer, name, type);
  writer.add_input(port);
  return port.name;
}

/// Adds an input for each parameter of that sub-graph of the op, and the nodes that lead to
/// `results`. Returns the names of those.
Names write_inside(const Export& e, std::size_t number, const std::vector<const Node*>& results) {
  const auto& op = static_cast<const ControlOp&>(*e.node.op);
  const Subgraph& subgraph = op.subgraphs()[number];
  NodeWriter::Written written;
  for (const Node* parameter : subgraph.parameters)
    written[parameter] = {add_inner_input(e.writer, "parameter", parameter->type)};
  for (std::size_t i = op.first_capture(number); const Node* capture : subgraph.captures)
    written[capture] = {e.in[i++]};
  return e.nodes.write(results, std::move(written));
}

void add_inner_outputs(const Export& e, std::span<const Node* const> results,
                       std::span<const std::string> names) {
  for (std::size_t i = 0; i < results.size(); ++i)
    e.writer.add_output(inner_port(e.writer, "result", results[i]->type), names[i]);
}

/// The op's results, given the names of those whose numbers are in `kept`.
Names in_place(const Export& e, const std::vector<std::size_t>& kept, const Names& names) {
  Names all(e.is_used.size());
  for (std::size_t i = 0; i < kept.size(); ++i) all[kept[i]] = names[i];
  return all;
}

/// The numbers of the op's first `always` results, and of the others that are used.
std::vector<std::size_t> kept_results(const Export& e, std::size_t always) {
  std::vector<std::size_t> kept;
  for (std::size_t i = 0; i < e.is_used.size(); ++i) {
    if (i < always || e.is_used[i]) kept.push_back(i);
  }
  return kept;
}

Names cond_form(const Export& e) {
  const std::vector<std::size_t> kept = kept_results(e, 0);
  const auto branch = [&](std::size_t number) {
    const Subgraph& subgraph = static_cast<const Cond&>(*e.node.op).subgraphs()[number];
    std::vector<const Node*> results;
    results.reserve(kept.size());
    for (const std::size_t i : kept) results.push_back(subgraph.results[i]);
    e.writer.begin_subgraph();
    add_inner_outputs(e, results, write_inside(e, number, results));
    return e.writer.end_subgraph();
  };
  return in_place(
      e, kept,
      e.writer.add_node("If", {e.in[0]}, {{"then_branch", branch(0)}, {"else_branch", branch(1)}},
                        kept.size()));
}

/// The node of the loop's body that each step gives to each of the results in `kept`.
std::vector<const Node*> step_results(const Loop& loop, const std::vector<std::size_t>& kept) {
  const LoopLayout& layout = loop.layout();
  const Subgraph& body = loop.subgraphs()[0];
  std::vector<const Node*> results;
  results.reserve(kept.size());
  for (const std::size_t i : kept) {
    results.push_back(i < layout.first_history() ? body.results[layout.first_state() + i]
                                                 : body.parameters[i - layout.first_history()]);
  }
  return results;
}

Names own_operands(const Export& e, const Loop& loop) {
  return {e.in.begin(), e.in.begin() + static_cast<std::ptrdiff_t>(loop.own_operands())};
}

Names scan_form(const Export& e) {
  const auto& loop = static_cast<const Loop&>(*e.node.op);
  const LoopLayout& layout = loop.layout();
  const std::vector<std::size_t> kept = kept_results(e, layout.state);
  const std::vector<const Node*> results = step_results(loop, kept);
  e.writer.begin_subgraph();
  add_inner_outputs(e, results, write_inside(e, 0, results));
  GraphWriter::Attributes attributes{{"body", e.writer.end_subgraph()},
                                     {"num_scan_inputs", static_cast<Index>(layout.sequences)}};
  if (layout.reverse) attributes.emplace_back("scan_input_directions", Dims(layout.sequences, 1));
  if (layout.reverse && kept.size() > layout.state)
    attributes.emplace_back("scan_output_directions", Dims(kept.size() - layout.state, 1));
  return in_place(e, kept,
                  e.writer.add_node("Scan", own_operands(e, loop), attributes, kept.size()));
}

Names while_loop_form(const Export& e) {
  const auto& loop = static_cast<const Loop&>(*e.node.op);
  // troupe's condition may have any shape that holds one element, and ONNX's is a scalar.
  const auto as_scalar = [&](const std::string& condition, const TensorType& type) {
    return type.shape.rank() == 0 ? condition : e.op("Reshape", {condition, e.list({})});
  };
  const std::vector<std::size_t> kept = kept_results(e, loop.layout().state);
  std::vector<const Node*> results = step_results(loop, kept);
  results.insert(results.begin(), loop.subgraphs()[0].results[0]);

  e.writer.begin_subgraph();
  add_inner_input(e.writer, "step", {i64, {}});
  add_inner_input(e.writer, "condition", {boolean, {}});
  const Names names = write_inside(e, 0, results);
  e.writer.add_output(inner_port(e.writer, "condition", {boolean, {}}),
                      as_scalar(names[0], results[0]->type));
  add_inner_outputs(e, std::span(results).subspan(1), std::span(names).subspan(1));
  const GraphWriter::Attributes attributes{{"body", e.writer.end_subgraph()}};

  Names operands = own_operands(e, loop);
  operands[0] = as_scalar(operands[0], e.operand(0));
  operands.insert(operands.begin(), "");  // There is no limit on the number of steps.
  return in_place(e, kept, e.writer.add_node("Loop", operands, attributes, kept.size()));
}

}  // namespace

void add_control_forms(Forms& forms) {
  forms["cond"] = cond_form;
  forms["scan"] = scan_form;
  forms["while_loop"] = while_loop_form;
}

}  // namespace troupe::detail::onnx
