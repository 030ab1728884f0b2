#include "io/onnx/layout.hpp"

// RNN, GRU and LSTM, unrolled. The operands are X, W, R, B, the sequences' lengths, the first
// hidden state, the first cell state and the peepholes.

namespace troupe::detail::onnx {
namespace {

constexpr Index longest_sequence = 50'000;

/// One direction of a layer.
class Cell {
 public:
  Cell(const Call& call, Index direction, Index batch)
      : call_(call), direction_(direction), size_(call[2].shape()[-1]), recurrent_(own(2)) {
    hidden = first_state(5, batch);
    memory = first_state(6, batch);
  }

  /// The inputs' contribution to the gates, for all time steps in one product.
  Value project_inputs(const Value& x) const {
    Value gates = matmul(x, own(1), {.transpose_b = true});
    if (!call_.has(3)) return gates;
    const Value biases = reshape(own(3), {2, any_dim});
    return gates + (resets_late() ? row(biases, 0) : sum(biases, 0));
  }

  void step(const Value& projected) {
    if (call_.node.op == "GRU") {
      step_gated(projected);
      return;
    }
    const Value gates = projected + recur(hidden, recurrent_);
    if (call_.node.op == "RNN") {
      hidden = activate(0, "Tanh", gates);
      return;
    }
    const auto gate = [&](Index number) {
      const Value sum = part(gates, number);
      return activate(0, "Sigmoid", call_.has(7) ? sum + part(own(7), number) * memory : sum);
    };
    const Value input = gate(0);
    const Value forget = call_.integer("input_forget", 0) != 0 ? 1 - input : gate(2);
    memory = forget * memory + input * activate(1, "Tanh", part(gates, 3));
    hidden = gate(1) * apply(2, "Tanh", memory);
  }

  static Value row(const Value& x, Index at) { return squeeze(slice(x, {{0, at, at + 1}}), 0); }

  Value hidden;
  Value memory;

 private:
  Value own(std::size_t operand) const { return row(call_[operand], direction_); }
  bool resets_late() const { return call_.integer("linear_before_reset", 0) != 0; }
  static Value recur(const Value& state, const Value& weights) {
    return matmul(state, weights, {.transpose_b = true});
  }
  Value part(const Value& gates, Index number) const {
    return slice(gates, {{-1, number * size_, (number + 1) * size_}});
  }

  Value first_state(std::size_t operand, Index batch) const {
    if (!call_.has(operand)) return call_.full({recurrent_.dtype(), {batch, size_}}, 0);
    return row(call_.integer("layout", 0) != 0 ? move_axis(call_[operand], 1, 0) : call_[operand],
               direction_);
  }

  void step_gated(const Value& projected) {
    Value recurred =
        recur(hidden, resets_late() ? recurrent_ : slice(recurrent_, {{0, 0, 2 * size_}}));
    if (resets_late() && call_.has(3)) recurred = recurred + slice(own(3), {{0, 3 * size_}});
    const Value update = activate(0, "Sigmoid", part(projected, 0) + part(recurred, 0));
    const Value reset = activate(0, "Sigmoid", part(projected, 1) + part(recurred, 1));
    const Value remembered = resets_late()
                                 ? reset * part(recurred, 2)
                                 : recur(reset * hidden, slice(recurrent_, {{0, 2 * size_}}));
    hidden = (1 - update) * activate(1, "Tanh", part(projected, 2) + remembered) + update * hidden;
  }

  Value activate(Index role, const char* usual, const Value& x) const {
    const double limit = call_.real("clip", 0);
    return apply(role, usual, call_.find("clip") != nullptr ? clip(x, -limit, limit) : x);
  }

  /// Applies the activation number `role` of this direction, or `usual` if the node names none. An
  /// activation is run by the converter of the same name. One that has an alpha or a beta takes the
  /// next unused value from the node's list of those.
  Value apply(Index role, const char* usual, const Value& x) const {
    NodeProto node{usual};
    if (const Attribute* names = call_.find("activations")) {
      const Index roles = call_.node.op == "RNN" ? 1 : (call_.node.op == "GRU" ? 2 : 3);
      const Index wanted = (direction_ * roles) + role;
      require(wanted < std::ssize(names->texts), "it names too few activations");
      node.op = names->texts[wanted];
      take_attribute(node, "alpha", std::span(names->texts).first(wanted));
      take_attribute(node, "beta", std::span(names->texts).first(wanted));
    }
    const Converter* converter = find_converter(node.op);
    if (converter == nullptr || !converter->is_elementwise)
      fail(Errc::unsupported, "troupe lacks the activation \"{}\"", node.op);
    return converter
        ->convert(
            {node, call_.opset, call_.graph, {x}, call_.evaluate, call_.is_fixed, call_.budget})[0]
        .values[0];
  }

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
  Index size_;
  Value recurrent_;
};

/// Appends each row of `x` to `rows`, by slicing `x` in a tree. The gradient of a slice is as large
/// as the tensor that it was cut from, so cutting every row from `x` itself would make the backward
/// pass quadratic.
void add_rows(const Value& x, Values& rows) {
  constexpr Index most_cuts = 32;
  const Index count = x.shape()[0];
  const Index each = kernels::ceil_div(count, most_cuts);
  for (Index at = 0; at < count; at += each) {
    if (each == 1) {
      rows.push_back(Cell::row(x, at));
    } else {
      add_rows(slice(x, {{0, at, at + each}}), rows);
    }
  }
}

/// The hidden state after each step, as `[steps, 1, batch, size]`.
Value unroll(const Call& call, Cell& cell, const Value& x, bool goes_back) {
  const Index steps = x.shape()[0];
  call.budget.spend_ops(40 * steps);
  Values projected;
  add_rows(cell.project_inputs(x), projected);
  Values states(steps);
  for (Index i = 0; i < steps; ++i) {
    const Index at = goes_back ? steps - 1 - i : i;
    const Value hidden = cell.hidden;
    const Value memory = cell.memory;
    cell.step(projected[at]);
    states[at] = cell.hidden;
    if (!call.has(4)) continue;
    const Value goes_on = unsqueeze(greater(call[4], at), 1);
    states[at] = where(goes_on, cell.hidden, 0);
    cell.hidden = where(goes_on, cell.hidden, hidden);
    cell.memory = where(goes_on, cell.memory, memory);
  }
  const Shape shape = with_rows(steps, with_rows(1, cell.hidden.shape()));
  return steps == 0 ? call.full({x.dtype(), shape}, 0) : reshape(concat(states, 0), shape);
}

Results recurrent_layer(const Call& call) {
  require(call[0].rank() == 3 && call[1].rank() == 3 && call[2].rank() == 3,
          "X, W and R must have 3 axes");
  const bool is_batch_first = call.integer("layout", 0) != 0;
  const Value x = is_batch_first ? move_axis(call[0], 1, 0) : call[0];
  if (x.shape()[0] > longest_sequence)
    fail(Errc::invalid_argument, "it has {} steps, and the limit is {}", x.shape()[0],
         longest_sequence);
  const std::string_view way = call.choice("direction", {"forward", "reverse", "bidirectional"});
  std::array<Values, 3> parts;
  for (Index direction = 0; direction < (way == "bidirectional" ? 2 : 1); ++direction) {
    Cell cell(call, direction, x.shape()[1]);
    parts[0].push_back(unroll(call, cell, x, direction == 1 || way == "reverse"));
    parts[1].push_back(unsqueeze(cell.hidden, 0));
    parts[2].push_back(unsqueeze(cell.memory, 0));
  }
  const auto joined = [&](const Values& each, int axis) {
    return is_batch_first ? move_axis(concat(each, axis), axis + 1, 0) : concat(each, axis);
  };
  return {joined(parts[0], 1), joined(parts[1], 0), joined(parts[2], 0)};
}

}  // namespace

void add_recurrent(Converters& all) {
  all["GRU"] = all["LSTM"] =
      all["RNN"] = {recurrent_layer,
                    "activation_alpha activation_beta activations clip direction hidden_size "
                    "input_forget layout linear_before_reset"};
}

}  // namespace troupe::detail::onnx
