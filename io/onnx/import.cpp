#include "io/onnx/import.hpp"

#include <set>

#include "engine/graph/ports.hpp"
#include "io/onnx/tracer.hpp"

namespace troupe {
namespace detail::onnx {
namespace {

constexpr int most_unrolled_steps = 2'000'000;
// The lengths that a trial trace gives to open axes. Most models accept one of them.
constexpr std::array<Index, 2> trial_lengths{1, 64};

/// Traces a model on values that a graph already has.
class InlineTracer final : public Tracer {
 public:
  InlineTracer(const Code& code, const Graph& graph, const std::vector<Register>& registers,
               const Values& values, TraceBudget& budget)
      : Tracer(code, graph, 0, budget) {
    for (std::size_t i = 0; i < registers.size(); ++i) given_[registers[i]] = values[i];
  }

  bool reaches_end(int steps) {
    while (position() < code().end() && steps-- > 0 && step()) {
    }
    return position() == code().end();
  }

  Values trace() {
    if (!reaches_end(most_unrolled_steps + code().end())) {
      const NodeProto& node = code().instructions[position()].node;
      fail(Errc::unsupported,
           "the model cannot be part of a graph: at the {} \"{}\", what it does depends on the "
           "values of its inputs, or it loops for too long. A Predictor can run it",
           node.op, node.name);
    }
    Values outputs;
    for (const Register output : code().outputs) {
      const Item& item = read(output);
      require(!item.is_sequence && !item.values.empty(), "an output of the model is not a tensor");
      outputs.push_back(item.values[0]);
    }
    return outputs;
  }

 private:
  Item load(Register where) override {
    if (const auto found = given_.find(where); found != given_.end()) return found->second;
    require(static_cast<bool>(code().registers[where].constant),
            "it reads a value that nothing gives");
    return graph().constant(code().registers[where].constant);
  }

  std::unordered_map<Register, Value> given_;
};

Values trial_inputs(const Graph& graph, const std::vector<TensorType>& types, Index open_length) {
  Values inputs;
  for (const TensorType& type : types) {
    Dims dims = dims_of(type.shape);
    std::ranges::replace(dims, any_dim, open_length);
    inputs.push_back(graph.input(std::to_string(inputs.size()), type.dtype, Shape(dims)));
  }
  return inputs;
}

/// The limits for a trial trace. They are enough for most models, and are in proportion to the
/// model's size, so that the time to read a file is too.
TraceBudget::Limits trial_limits(const Code& code) {
  Index size = 500;
  for (const Instruction& instruction : code.instructions)
    size += 1 + std::ssize(instruction.inputs) + std::ssize(instruction.outputs);
  Index bytes = Index{4} << 20;
  for (const RegisterFacts& facts : code.registers)
    bytes += facts.constant ? facts.constant.type().bytes() : 0;
  const TraceBudget::Limits most;
  return {std::min(most.ops, 4 * size), std::min(most.bytes, (4 * bytes) + (1000 * size)),
          std::min(most.nanoseconds, static_cast<double>(bytes + (10'000 * size)))};
}

/// `name` without slashes at its ends, which a graph would refuse.
std::string_view trimmed(std::string_view name) {
  const std::size_t first = name.find_first_not_of('/');
  if (first == std::string_view::npos) return "unnamed";
  return name.substr(first, name.find_last_not_of('/') + 1 - first);
}

/// The trimmed name, with a number appended if it is taken. In ONNX, "w" and "/w" are different
/// weights.
std::string claim(std::set<std::string>& taken, std::string_view wanted) {
  std::string name(trimmed(wanted));
  for (std::size_t number = taken.size(); !taken.insert(name).second; ++number)
    name = fmt::format("{}_{}", trimmed(wanted), number);
  return name;
}

Value variable_for(const Graph& scope, const std::string& name, const Tensor& initial) {
  try {
    Variable known = scope.find_variable(name);
    if (known.type() == initial.type()) return known;
  } catch (const Error&) {  // The scope has no such variable yet.
  }
  return scope.variable(name, initial);
}

Values inputs_for(const Graph& scope, const Model& model, const std::vector<NamedValue>& given) {
  Values inputs(model.inputs.size());
  for (const auto& [name, value] : given) {
    const Port& port = find_port(model.inputs, name);
    require_fit(port, value.type());
    inputs[&port - model.inputs.data()] = value;
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    if (inputs[i]) continue;
    if (!port.shape)
      fail(Errc::invalid_argument, "the input \"{}\" has no rank. Give a value for it", port.name);
    inputs[i] = scope.input(trimmed(port.name), port.dtype, *port.shape);
  }
  return inputs;
}

}  // namespace

void trial_trace(const Model& model) {
  std::vector<TensorType> types;
  bool are_known = true;
  for (const Port& port : model.inputs) {
    if (!port.shape) return;
    types.push_back({port.dtype, *port.shape});
    are_known = are_known && port.shape->is_known();
  }
  for (const Index length : trial_lengths) {
    TraceBudget budget(trial_limits(model.code));
    try {
      const Graph graph;
      InlineTracer(model.code, graph, model.code.inputs, trial_inputs(graph, types, length), budget)
          .reaches_end(std::numeric_limits<int>::max());
      return;
    } catch (const Error& error) {
      // Any fault in the rest of the model is left for the first run.
      if (budget.is_spent()) return;
      if (error.code() == Errc::unsupported || are_known) throw;
    }
  }
}

}  // namespace detail::onnx

Signature import_onnx(const Graph& scope, const OnnxModel& model,
                      const OnnxImportOptions& options) {
  using namespace detail;
  using namespace detail::onnx;
  using onnx::Register;
  const Model& parts = Model::of(model);
  const Values inputs = inputs_for(scope, parts, options.inputs);
  Signature signature;
  std::vector<Register> registers = parts.code.inputs;
  Values operands;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    signature.inputs.push_back({parts.inputs[i].name, inputs[i]});
    operands.push_back(scope.enter(inputs[i]));
  }
  std::set<std::string> names;
  for (Register where = 0; where < std::ssize(parts.code.registers); ++where) {
    const RegisterFacts& facts = parts.code.registers[where];
    if (facts.weight.empty() || facts.last_use < 0) continue;
    const std::string name = claim(names, facts.weight);
    if (options.is_trainable && !options.is_trainable(facts.weight)) continue;
    registers.push_back(where);
    operands.push_back(variable_for(scope, name, facts.constant));
  }

  TraceBudget budget(TraceBudget::Limits{});
  const Values outputs = InlineTracer(parts.code, scope, registers, operands, budget).trace();
  for (std::size_t i = 0; i < outputs.size(); ++i)
    signature.outputs.push_back({parts.outputs[i].name, outputs[i]});
  return signature;
}

}  // namespace troupe
