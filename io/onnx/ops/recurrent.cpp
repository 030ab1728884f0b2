#include "engine/ops/recurrent.hpp"

#include "io/onnx/layout.hpp"

// RNN, GRU and LSTM. The usual forms of the last two become the fused ops, and any other a `scan`.

namespace troupe::detail::onnx {
namespace {

/// One direction of an RNN, GRU or LSTM node.
class RecurrentDirection {
  // The node's operands, after X.
  static constexpr std::size_t input_weights = 1;
  static constexpr std::size_t recurrent_weights = 2;
  static constexpr std::size_t biases = 3;
  static constexpr std::size_t lengths = 4;
  static constexpr std::size_t first_hidden = 5;
  static constexpr std::size_t first_cell = 6;
  static constexpr std::size_t peepholes = 7;

 public:
  RecurrentDirection(const Call& call, Index direction, Index directions)
      : call_(call),
        direction_(direction),
        is_lstm_(call.node.op == "LSTM"),
        is_gru_(call.node.op == "GRU"),
        gates_(is_lstm_ ? 4 : (is_gru_ ? 3 : 1)),
        units_(call.integer("hidden_size", call[recurrent_weights].shape()[-1])) {
    require(units_ > 0 && units_ < Index{1} << 28, "its hidden_size is missing or out of range");
    const Index width = gates_ * units_;
    require_shape(input_weights, "W", {directions, width, any_dim});
    require_shape(recurrent_weights, "R", {directions, width, units_});
    require_shape(biases, "B", {directions, 2 * width});
    require_shape(peepholes, "P", {directions, 3 * units_});
    const Shape state =
        is_batch_first() ? Shape{any_dim, directions, units_} : Shape{directions, any_dim, units_};
    require_shape(first_hidden, "initial_h", state);
    require_shape(first_cell, "initial_c", state);
  }

  /// `options` has the direction and the layout of `x`.
  RecurrentResult run(const Value& x, RecurrentOptions options) const {
    if (call_.has(lengths)) options.lengths = call_[lengths];
    options.hidden = first_state(first_hidden);
    if (is_lstm_) options.cell = first_state(first_cell);
    return is_fusible() ? run_fused(x, options) : run_scan(x, options);
  }

 private:
  bool is_batch_first() const { return call_.integer("layout", 0) != 0; }
  bool resets_late() const { return is_gru_ && call_.integer("linear_before_reset", 0) != 0; }

  void require_shape(std::size_t operand, std::string_view name, const Shape& shape) const {
    if (call_.has(operand) && !call_[operand].shape().is_compatible(shape)) {
      fail(Errc::shape_mismatch, "{} is {}, but must have the shape {}", name,
           call_[operand].type(), shape);
    }
  }

  /// This direction's part of an operand.
  Value own(std::size_t operand, int axis = 0) const {
    return squeeze(slice(call_[operand], {{axis, direction_, direction_ + 1}}), axis);
  }
  Value first_state(std::size_t operand) const {
    if (!call_.has(operand)) return call_.full({call_[0].dtype(), {1, units_}}, 0);
    return own(operand, is_batch_first() ? 1 : 0);
  }
  /// Half 0 of the biases goes with the inputs, and half 1 with the hidden state.
  Value bias(Index half) const {
    if (!call_.has(biases)) return call_.full({call_[0].dtype(), {gates_ * units_}}, 0);
    return gate_of(own(biases), half, gates_ * units_);
  }
  /// All that can be added before the recurrence.
  Value input_bias() const { return resets_late() ? bias(0) : bias(0) + bias(1); }

  bool is_fusible() const {
    if (!(is_lstm_ || resets_late()) || call_.has(peepholes) || call_.find("clip") != nullptr ||
        call_.integer("input_forget", 0) != 0)
      return false;
    for (Index role = 0; role < roles(); ++role) {
      if (activation(role) != usual_activation(role)) return false;
    }
    return true;
  }

  RecurrentResult run_fused(const Value& x, const RecurrentOptions& options) const {
    // ONNX orders the gates input, output, forget, candidate, or update, reset, candidate.
    const auto reordered = [&](const Value& rows) {
      Values blocks;
      for (const Index gate : is_lstm_ ? Dims{0, 2, 3, 1} : Dims{1, 0, 2})
        blocks.push_back(slice(rows, {{0, gate * units_, (gate + 1) * units_}}));
      return concat(blocks, 0);
    };
    const Value projected =
        matmul(x, transpose(reordered(own(input_weights)), {1, 0})) + reordered(input_bias());
    const Value rows = reshape(reordered(own(recurrent_weights)), {gates_ * units_, units_});
    const Value weights = transpose(rows, {1, 0});
    return is_lstm_ ? lstm(projected, weights, options)
                    : gru(projected, weights, reordered(bias(1)), options);
  }

  RecurrentResult run_scan(const Value& x, const RecurrentOptions& options) const {
    const Value projected = matmul(x, own(input_weights), {.transpose_b = true}) + input_bias();
    const RecurrentStep step = [&](const Values& state, const Values& rows) -> Scanned {
      if (is_lstm_) return lstm_step(rows[0], state[0], state[1]);
      const Value hidden =
          is_gru_ ? gru_step(rows[0], state[0]) : gate(0, rows[0] + recur(state[0], 0, gates_));
      return {{hidden}, {hidden}};
    };
    Values initial{options.hidden};
    if (is_lstm_) initial.push_back(options.cell);
    const Scanned all = scan_batch(step, initial, {projected}, options);
    return {all.outputs[0], all.state[0], is_lstm_ ? all.state[1] : Value()};
  }

  /// The product of `state` with the recurrent weights of the gates `[begin, end)`.
  Value recur(const Value& state, Index begin, Index end) const {
    return matmul(state, slice(own(recurrent_weights), {{0, begin * units_, end * units_}}),
                  {.transpose_b = true});
  }
  Value part(const Value& gates, Index number) const { return gate_of(gates, number, units_); }

  Scanned lstm_step(const Value& projected, const Value& hidden, const Value& cell) const {
    const Value sums = projected + recur(hidden, 0, gates_);
    const auto peeping_gate = [&](Index number, const Value& seen) {
      const Value sum = part(sums, number);
      return gate(0, call_.has(peepholes) ? sum + (part(own(peepholes), number) * seen) : sum);
    };
    const Value input = peeping_gate(0, cell);
    const Value forget = call_.integer("input_forget", 0) != 0 ? 1 - input : peeping_gate(2, cell);
    const Value next_cell = (forget * cell) + (input * gate(1, part(sums, 3)));
    const Value next_hidden = peeping_gate(1, next_cell) * activate(2, next_cell);
    return {{next_hidden, next_cell}, {next_hidden}};
  }

  Value gru_step(const Value& projected, const Value& hidden) const {
    const Value product = resets_late() ? recur(hidden, 0, 3) + bias(1) : recur(hidden, 0, 2);
    const Value update = gate(0, part(projected, 0) + part(product, 0));
    const Value reset = gate(0, part(projected, 1) + part(product, 1));
    const Value term = resets_late() ? reset * part(product, 2) : recur(reset * hidden, 2, 3);
    return ((1 - update) * gate(1, part(projected, 2) + term)) + (update * hidden);
  }

  /// How many activations a direction has. ONNX calls them f, g and h.
  Index roles() const { return std::max<Index>(1, gates_ - 1); }
  std::string usual_activation(Index role) const {
    return role == 0 && gates_ > 1 ? "Sigmoid" : "Tanh";
  }
  std::string activation(Index role) const {
    const Attribute* names = call_.find("activations");
    if (names == nullptr) return usual_activation(role);
    const Index position = (direction_ * roles()) + role;
    require(position < std::ssize(names->texts), "it names too few activations");
    return names->texts[position];
  }

  Value gate(Index role, const Value& x) const {
    const double limit = call_.real("clip", 0);
    return activate(role, call_.find("clip") != nullptr ? clip(x, -limit, limit) : x);
  }

  /// An activation is run by the converter of the same name.
  Value activate(Index role, const Value& x) const {
    NodeProto node{activation(role)};
    if (const Attribute* names = call_.find("activations")) {
      const std::span earlier = std::span(names->texts).first((direction_ * roles()) + role);
      take_attribute(node, "alpha", earlier);
      take_attribute(node, "beta", earlier);
    }
    const Converter* converter = find_converter(node.op);
    if (converter == nullptr || !converter->is_elementwise)
      fail(Errc::unsupported, "troupe lacks the activation \"{}\"", node.op);
    return converter->convert({node, call_.opset, call_.graph, {x}, call_.folder, call_.budget})[0]
        .values[0];
  }

  /// An activation that has an alpha or a beta takes the first value in the node's list of those
  /// that no `earlier` activation has taken.
  void take_attribute(NodeProto& node, const std::string& name,
                      std::span<const std::string> earlier) const {
    const auto taken = std::ranges::count_if(earlier, [&](const std::string& op) {
      const Converter* converter = find_converter(op);
      return converter != nullptr && converter->attributes.find(name) != std::string_view::npos;
    });
    const Attribute* all = call_.find("activation_" + name);
    if (all != nullptr && taken < std::ssize(all->reals))
      node.attributes[name].reals = {all->reals[taken]};
  }

  const Call& call_;
  Index direction_;
  bool is_lstm_;
  bool is_gru_;
  Index gates_;
  Index units_;
};

Results recurrent_layer(const Call& call) {
  require(call[0].rank() == 3 && call[1].rank() == 3 && call[2].rank() == 3,
          "X, W and R must have 3 axes");
  const bool is_batch_first = call.integer("layout", 0) != 0;
  // PyTorch exports a batch-first layer between two transposes. Running in the layout from before
  // the first lets both cancel.
  const bool is_swapped = Permuted(call[0]).order == Order{1, 0, 2};
  const Value x = is_swapped ? Permuted(call[0]).base : call[0];
  const bool time_major = is_batch_first == is_swapped;

  const std::string_view way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const Index directions = way == "bidirectional" ? 2 : 1;
  const int direction_axis = is_batch_first ? 1 : 0;
  Values outputs;
  Values hidden;
  Values cells;
  for (Index direction = 0; direction < directions; ++direction) {
    const RecurrentResult result =
        RecurrentDirection(call, direction, directions)
            .run(x, {.reverse = direction == 1 || way == "reverse", .time_major = time_major});
    outputs.push_back(unsqueeze(result.output, 2));
    hidden.push_back(unsqueeze(result.hidden, direction_axis));
    if (result.cell) cells.push_back(unsqueeze(result.cell, direction_axis));
  }
  const auto joined = [](const Values& parts, int axis) {
    return parts.size() == 1 ? parts[0] : concat(parts, axis);
  };
  const int time = time_major ? 0 : 1;
  const Order order = is_batch_first ? Order{1 - time, time, 2, 3} : Order{time, 2, 1 - time, 3};
  Results results{permute(joined(outputs, 2), order), joined(hidden, direction_axis)};
  if (!cells.empty()) results.emplace_back(joined(cells, direction_axis));
  return results;
}

}  // namespace

void add_recurrent(Converters& all) {
  all["GRU"] = all["LSTM"] =
      all["RNN"] = {recurrent_layer,
                    "activation_alpha activation_beta activations clip direction hidden_size "
                    "output_sequence "
                    "input_forget layout linear_before_reset"};
}

}  // namespace troupe::detail::onnx
