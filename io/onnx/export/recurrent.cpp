#include "engine/ops/recurrent.hpp"

#include "io/onnx/export/form.hpp"

// The forms of `lstm` and `gru`. ONNX's nodes include the product with the inputs, so a form also
// stands for the `matmul(x, weights) + bias` that comes before its op.
namespace troupe::detail::onnx {
namespace {

/// `matmul(x, weights) + bias`, by the names of its operands. A part that is absent is empty.
struct Projection {
  std::string x;
  std::string weights{};
  std::string bias{};
};

/// As much of a `Projection` as the ops before the first operand spell out.
Projection projection_of(const Export& e, Index width) {
  const Node* x = e.node.inputs[RecurrentIn::projected];
  const auto name = [&](const Node* node) { return e.earlier.at(node)[0]; };
  const auto written_op = [&](std::string_view wanted) -> const Builtin* {
    const auto* op = dynamic_cast<const Builtin*>(x->op.get());
    // A value from the middle of a graph may be an input of the model, and its op is then unused.
    // Inside a branch or a loop, the operands of an outer value are not known.
    const auto is_written = [&](const Node* node) { return e.earlier.contains(node); };
    const bool fits = op != nullptr && op->name() == wanted && !e.writer.is_input(name(x)) &&
                      std::ranges::all_of(x->inputs, is_written);
    return fits ? op : nullptr;
  };
  Projection found;
  if (written_op("add") != nullptr && x->inputs[1]->type.shape == Shape{width} &&
      x->inputs[0]->type.shape[-1] == width) {
    found.bias = name(x->inputs[1]);
    x = x->inputs[0];
  }
  const Builtin* product = written_op("matmul");
  if (product != nullptr && x->inputs[1]->type.shape.rank() == 2 &&
      !product->attributes().flag("transpose_a") && !product->attributes().flag("transpose_b")) {
    found.weights = name(x->inputs[1]);
    x = x->inputs[0];
  }
  found.x = name(x);
  return found;
}

/// Writes one LSTM or GRU node, which is time-major because ONNX Runtime has no other layout.
class RecurrentForm {
  using In = RecurrentIn;
  using Out = RecurrentOut;

 public:
  explicit RecurrentForm(const Export& e)
      : e_(e),
        is_lstm_(e.node.op->name() == "lstm"),
        units_(e.attributes.integer("units")),
        width_((is_lstm_ ? 4 : 3) * units_),
        projection_(projection_of(e, width_)),
        x_(laid_out(projection_.x)),
        lengths_(e.in.size() > In::lengths ? e.in[In::lengths] : "") {}

  Export::Names write() const {
    Export::Names operands{x_,
                           matrix(projection_.weights.empty() ? identity() : projection_.weights),
                           matrix(e_.in[In::weights]),
                           biases(),
                           lengths_.empty() ? "" : e_.converted(lengths_, i32),
                           first_state(In::hidden)};
    GraphWriter::Attributes attributes{
        {"hidden_size", units_},
        {"direction", std::string(e_.attributes.flag("reverse") ? "reverse" : "forward")}};
    if (is_lstm_) {
      operands.push_back(first_state(In::cell));
    } else {
      attributes.emplace_back("linear_before_reset", 1);
    }
    const Export::Names results =
        e_.writer.add_node(is_lstm_ ? "LSTM" : "GRU", operands, attributes, is_lstm_ ? 3 : 2);

    Export::Names names(e_.is_used.size());
    if (e_.is_used[Out::output])
      names[Out::output] = laid_out(e_.op("Squeeze", {results[0], e_.list({1})}));
    for (std::size_t state = 0; state + 1 < results.size(); ++state) {
      if (e_.is_used[Out::hidden + state])
        names[Out::hidden + state] = last_state(results[1 + state], In::hidden + state);
    }
    return names;
  }

 private:
  /// Converts a sequence from the op's layout to the node's, or back.
  std::string laid_out(const std::string& sequence) const {
    return e_.attributes.flag("time_major") ? sequence : e_.moved(sequence, {1, 0, 2});
  }

  /// `[1, width, ...]`, from rows that have troupe's order of gates. ONNX's order is input, output,
  /// forget and candidate, or update, reset and candidate.
  std::string for_node(const std::string& rows) const {
    Dims order;
    for (const Index gate : is_lstm_ ? Dims{0, 3, 1, 2} : Dims{1, 0, 2})
      std::ranges::copy(counted_from(gate * units_, (gate + 1) * units_),
                        std::back_inserter(order));
    return e_.op("Unsqueeze", {e_.op("Gather", {rows, e_.list(order)}), e_.list({0})});
  }
  std::string matrix(const std::string& weights) const {
    return for_node(e_.moved(weights, {1, 0}));
  }

  std::string zeros(const Dims& shape) const {
    return e_.op("Expand", {e_.number(0), e_.list(shape)});
  }
  std::string identity() const { return e_.op("EyeLike", {zeros({width_, width_})}); }

  std::string biases() const {
    const auto half = [&](const std::string& bias) {
      return bias.empty() ? zeros({1, width_}) : for_node(bias);
    };
    return e_.op("Concat", {half(projection_.bias), half(is_lstm_ ? "" : e_.in[In::bias])},
                 {{"axis", 1}});
  }

  bool starts_at_zero(std::size_t operand) const {
    const Node& state = *e_.node.inputs[operand];
    return state.kind == Node::Kind::constant &&
           std::ranges::all_of(state.constant.values<float>(), [](float x) { return x == 0; });
  }

  std::string first_state(std::size_t operand) const {
    if (starts_at_zero(operand)) return "";
    const std::string batch = e_.op("Shape", {x_}, {{"start", 1}, {"end", 2}});
    const std::string shape = e_.op("Concat", {e_.list({1}), batch, e_.list({1})}, {{"axis", 0}});
    return e_.op("Expand", {e_.in[operand], shape});
  }

  std::string last_state(const std::string& result, std::size_t first) const {
    std::string state = e_.op("Squeeze", {result, e_.list({0})});
    if (lengths_.empty() || starts_at_zero(first)) return state;
    // For a row of length 0, ONNX Runtime gives zeros, and troupe gives the first state.
    const std::string is_empty = e_.op("Equal", {lengths_, e_.number(0, i64)});
    return e_.op("Where", {e_.op("Unsqueeze", {is_empty, e_.list({1})}), e_.in[first], state});
  }

  const Export& e_;
  bool is_lstm_;
  Index units_;
  Index width_;
  Projection projection_;
  std::string x_;
  std::string lengths_;
};

}  // namespace

void add_recurrent_forms(Forms& forms) {
  forms["lstm"] = forms["gru"] = [](const Export& e) {
    // ONNX's nodes do not give what a gradient needs, and ONNX Runtime runs them only in f32.
    const bool fits = e.result(0).dtype == f32 && !e.is_used[RecurrentOut::saved] &&
                      !e.is_used[RecurrentOut::previous];
    return fits ? RecurrentForm(e).write() : e.expansion();
  };
}

}  // namespace troupe::detail::onnx
