#include <unordered_map>

#include "io/onnx/code.hpp"
#include "io/onnx/format.hpp"

namespace troupe::detail::onnx {
namespace {

using Kind = Instruction::Kind;
using Registers = std::vector<Register>;

constexpr Index newest_opset = 23;

Tensor value_of_constant(const NodeProto& node, MissingFeatures& missing) {
  if (node.attributes.size() != 1) fail(Errc::bad_format, "a Constant must have one value");
  const auto& [form, value] = *node.attributes.begin();
  if (form == "value") return value.tensor;
  std::vector<float> reals(value.reals.begin(), value.reals.end());
  if (form == "value_floats") return tensor(reals, {std::ssize(reals)});
  if (form == "value_ints") return tensor(value.integers, {std::ssize(value.integers)});
  if (form == "value_float") return scalar(reals.empty() ? 0.F : reals[0]);
  if (form == "value_int") return scalar(value.integers.empty() ? Index{0} : value.integers[0]);
  missing.insert("Constant with " + form);
  return {};
}

const GraphProto& graph_of(const NodeProto& node, const char* name) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end() || !found->second.graph)
    fail(Errc::bad_format, "the {} \"{}\" has no {}", node.op, node.name, name);
  return *found->second.graph;
}

Registers joined(Registers first, std::span<const Register> rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

class Assembler {
 public:
  Assembler(Model& model, MissingFeatures& missing)
      : model_(model), code_(model.code), missing_(missing) {}

  void lower_main(const GraphProto& graph) {
    Registers inputs;
    for (const ValueProto& input : graph.inputs) {
      // Early models list their weights among their inputs.
      const bool is_weight = graph.initializers.contains(input.port.name);
      inputs.push_back(is_weight ? -1 : code_.inputs.emplace_back(fresh()));
      if (!is_weight) model_.inputs.push_back(checked_port(input));
    }
    const Registers results = lower_graph(graph, inputs);
    for (const ValueProto& output : graph.outputs) model_.outputs.push_back(checked_port(output));
    code_.outputs = copy(results);
    for (const Register output : code_.outputs) code_.registers[output].last_use = code_.end();
  }

 private:
  Port checked_port(const ValueProto& value) {
    if (!value.missing_type.empty()) missing_.insert("inputs and outputs of " + value.missing_type);
    return value.port;
  }

  Register fresh(Tensor constant = {}) {
    code_.registers.push_back({std::move(constant)});
    return static_cast<Register>(code_.registers.size()) - 1;
  }

  Registers fresh_registers(std::size_t count) {
    Registers made(count);
    for (Register& one : made) one = fresh();
    return made;
  }

  Register find(const std::string& name) const {
    if (name.empty()) return -1;
    for (const auto& scope : std::views::reverse(scopes_)) {
      if (const auto found = scope.find(name); found != scope.end()) return found->second;
    }
    // The name may belong to something that troupe could not read.
    if (!missing_.empty()) return -1;
    fail(Errc::bad_format, "nothing gives \"{}\"", name);
  }

  int emit(Instruction instruction) {
    const int at = code_.end();
    for (const Register input : instruction.inputs) {
      if (input < 0) continue;
      code_.registers[input].last_use = at;
      if (loop_depth_ > 0) read_in_loops_.push_back(input);
    }
    for (const Register output : instruction.outputs) {
      RegisterFacts& facts = code_.registers[output];
      if (facts.first_write < 0) facts.first_write = at;
      facts.is_written_in_loop = facts.is_written_in_loop || loop_depth_ > 0;
    }
    code_.instructions.push_back(std::move(instruction));
    return at;
  }

  void copy(Registers from, Registers to) {
    if (from.size() != to.size())
      fail(Errc::bad_format, "a graph gives {} values where {} are taken", from.size(), to.size());
    emit({Kind::copy, std::move(from), std::move(to)});
  }

  Registers copy(const Registers& from) {
    Registers to = fresh_registers(from.size());
    copy(from, to);
    return to;
  }

  Register apply(NodeProto node, Registers inputs) {
    const Register result = fresh();
    const Converter* converter = find_converter(node.op);
    emit({Kind::convert, std::move(inputs), {result}, std::move(node), converter});
    return result;
  }

  Registers lower_graph(const GraphProto& graph, const Registers& inputs) {
    if (inputs.size() != graph.inputs.size())
      fail(Errc::bad_format, "a graph takes {} values, but is given {}", graph.inputs.size(),
           inputs.size());
    scopes_.emplace_back();
    for (const auto& [name, tensor] : graph.initializers) {
      scopes_.back()[name] = fresh(tensor);
      if (scopes_.size() == 1 && tensor && is_floating(tensor.dtype()) && tensor.shape().rank() > 0)
        code_.registers.back().weight = name;
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i] >= 0) scopes_.back()[graph.inputs[i].port.name] = inputs[i];
    }
    for (const NodeProto* node : needed_nodes(graph)) {
      ++model_.ops[node->op];
      const Registers results = lower_node(*node);
      if (results.size() < node->outputs.size())
        fail(Errc::bad_format, "the {} \"{}\" has too many outputs", node->op, node->name);
      for (std::size_t i = 0; i < node->outputs.size(); ++i)
        scopes_.back()[node->outputs[i]] = results[i];
    }
    Registers outputs;
    for (const ValueProto& output : graph.outputs) outputs.push_back(find(output.port.name));
    scopes_.pop_back();
    return outputs;
  }

  Registers lower_node(const NodeProto& node) {
    Registers inputs;
    for (const std::string& name : node.inputs) inputs.push_back(find(name));
    if (node.op == "Identity") return inputs;
    if (node.op == "Constant") return {fresh(value_of_constant(node, missing_))};
    if (node.op == "If") return lower_if(node, inputs);
    if (node.op == "Loop") return lower_loop(node, std::move(inputs));

    Registers outputs = fresh_registers(node.outputs.size());
    const Converter* converter = find_converter(node.op);
    if (converter == nullptr) {
      missing_.insert(node.op);
      return outputs;
    }
    note_missing(node, *converter);
    for (std::size_t i = converter->first_untrained; i < inputs.size(); ++i) {
      if (inputs[i] >= 0) code_.registers[inputs[i]].weight.clear();
    }
    emit({Kind::convert, std::move(inputs), outputs, node, converter});
    return outputs;
  }

  void note_missing(const NodeProto& node, const Converter& converter) {
    const std::string known = fmt::format(" {} ", converter.attributes);
    for (const auto& [name, value] : node.attributes) {
      if (known.find(fmt::format(" {} ", name)) == std::string::npos) {
        missing_.insert(fmt::format("{} with {}", node.op, name));
      } else if (name == "to" && !value.integers.empty() && !dtype_numbered(value.integers[0])) {
        missing_.insert("Cast to " + type_name(value.integers[0]));
      }
    }
    if (node.op == "MaxPool" && node.outputs.size() > 1 && !node.outputs[1].empty())
      missing_.insert("MaxPool with indices");
  }

  Registers lower_if(const NodeProto& node, const Registers& inputs) {
    if (inputs.size() != 1) fail(Errc::bad_format, "the If \"{}\" needs one condition", node.name);
    const int test = emit({Kind::jump_unless, inputs, {}, {"If", node.name}});
    Registers results = copy(lower_graph(graph_of(node, "then_branch"), {}));
    const int skip = emit({Kind::jump});
    code_.instructions[test].target = code_.end();
    copy(lower_graph(graph_of(node, "else_branch"), {}), results);
    code_.instructions[skip].target = code_.end();
    return results;
  }

  /// A Loop's body takes the iteration number, a condition and the loop-carried values. It gives
  /// the next condition, the next carried values, and then one row for each of the loop's scan
  /// outputs.
  Registers lower_loop(const NodeProto& node, Registers inputs) {
    const GraphProto& body = graph_of(node, "body");
    inputs.resize(std::max<std::size_t>(2, inputs.size()), -1);
    const std::size_t carried = inputs.size() - 2;
    if (body.outputs.size() <= carried)
      fail(Errc::bad_format, "the body of the Loop \"{}\" gives too few values", node.name);
    const Register trips = std::exchange(inputs[0], fresh(scalar(Index{0})));
    const bool is_counted = trips >= 0 && inputs[1] < 0;  // The body's condition is then ignored.
    if (inputs[1] < 0) inputs[1] = fresh(scalar(true));
    const Registers state = copy(inputs);
    Registers rows(body.outputs.size() - 1 - carried);
    for (Register& one : rows) one = apply({"SequenceEmpty", node.name}, {});

    const int head = code_.end();
    const std::size_t first_read = read_in_loops_.size();
    ++loop_depth_;
    Register go = state[1];
    if (trips >= 0) go = apply({"Less", node.name}, {state[0], trips});
    if (trips >= 0 && !is_counted) go = apply({"And", node.name}, {go, state[1]});
    const int test = emit({Kind::jump_unless, {go}, {}, {"Loop", node.name}});
    const Registers gave = lower_graph(body, state);
    for (std::size_t i = 0; i < rows.size(); ++i)
      emit({Kind::append, {gave[1 + carried + i]}, {rows[i]}, {"Loop", node.name}});
    const Register next = apply({"Add", node.name}, {state[0], fresh(scalar(Index{1}))});
    copy(joined({next}, std::span(gave).first(1 + carried)), state);
    const int tail = emit({.kind = Kind::jump, .target = head});
    --loop_depth_;
    code_.instructions[test].target = code_.end();
    for (const Register read : std::span(read_in_loops_).subspan(first_read)) {
      if (code_.registers[read].first_write < head) code_.registers[read].last_use = tail;
    }

    Registers results(state.begin() + 2, state.end());
    for (std::size_t i = 0; i < rows.size(); ++i)
      results.push_back(stack_rows(node.name, rows[i], body.outputs[1 + carried + i].port));
    return results;
  }

  Register stack_rows(const std::string& name, Register rows, const Port& row) {
    Dims dims = dims_of(with_rows(0, row.shape.value_or(Shape())));
    std::ranges::replace(dims, any_dim, 0);
    NodeProto stack{"ConcatFromSequence", name};
    stack.attributes["new_axis"].integers = {1};
    stack.attributes["if_empty"].tensor = Tensor::full({row.dtype, Shape(dims)}, 0);
    return apply(std::move(stack), {rows});
  }

  Model& model_;
  Code& code_;
  MissingFeatures& missing_;
  std::vector<std::unordered_map<std::string_view, Register>> scopes_;
  int loop_depth_ = 0;
  Registers read_in_loops_;
};

}  // namespace

Model lower(ModelProto proto, MissingFeatures& missing) {
  if (proto.opset > newest_opset)
    missing.insert(fmt::format("opset {} (it has up to {})", proto.opset, newest_opset));
  Model model{.code = {.opset = proto.opset},
              .producer = std::move(proto.producer),
              .metadata = std::move(proto.metadata),
              .weights = proto.graph.initializers};
  Assembler(model, missing).lower_main(proto.graph);
  return model;
}

}  // namespace troupe::detail::onnx
