#include "engine/ops/recurrent.hpp"
#include "engine/ops/size.hpp"

namespace troupe::detail {
namespace {

Value swap_batch_and_time(const Value& x) { return transpose(x, {1, 0, 2}); }

/// `[time, batch, 1]`: whether each position of the time-major `sequence` is within its row's
/// length.
Value within_lengths(const Value& sequence, const Value& lengths) {
  const Size time = size_along(sequence, 0);
  // The gather changes no length, but fails the run if one is outside `[0, time]`.
  const Value checked = gather(positions_below(time + 1, sequence),
                               where(less(lengths, 0), (time + 1).value(sequence), lengths));
  return unsqueeze(less(unsqueeze(positions_below(time, sequence), 1), checked), 2);
}

RecurrentOptions scan_options(const std::vector<Value>& in, std::size_t lengths,
                              const RecurrentSpec& spec, bool reverse) {
  return {.lengths = in.size() > lengths ? in[lengths] : Value(),
          .reverse = reverse,
          .time_major = spec.time_major};
}

Value through_tanh(const Value& gradient, const Value& result) {
  return gradient * (1 - square(result));
}

Value through_sigmoid(const Value& gradient, const Value& gate) {
  return gradient * gate * (1 - gate);
}

}  // namespace

Value gate_of(const Value& x, Index number, Index units) {
  return slice(x, {{-1, number * units, (number + 1) * units}});
}

Scanned scan_batch(const RecurrentStep& step, std::vector<Value> initial,
                   std::vector<Value> sequences, const RecurrentOptions& options) {
  if (!options.time_major)
    std::ranges::transform(sequences, sequences.begin(), swap_batch_and_time);
  const Size batch = size_along(sequences[0], 1);
  for (Value& state : initial) state = expand_to(state, {batch, 1});

  const auto padded_step = [&](const std::vector<Value>& state, std::vector<Value> rows) {
    const Value is_within = rows.back();
    rows.pop_back();
    // Padding may hold NaN, which would reach the gradients although its results are dropped.
    for (Value& row : rows) row = where(is_within, row, 0);
    Scanned next = step(state, rows);
    for (std::size_t i = 0; i < state.size(); ++i)
      next.state[i] = where(is_within, next.state[i], state[i]);
    for (Value& output : next.outputs) output = where(is_within, output, 0);
    return next;
  };
  if (options.lengths)
    sequences.push_back(within_lengths(sequences[0], cast(options.lengths, i64)));
  Scanned all = scan(options.lengths ? RecurrentStep(padded_step) : step, initial, sequences,
                     {.reverse = options.reverse});
  if (!options.time_major)
    std::ranges::transform(all.outputs, all.outputs.begin(), swap_batch_and_time);
  return all;
}

std::vector<Value> expand_recurrent(const std::vector<Value>& in, const RecurrentSpec& spec) {
  using In = RecurrentIn;
  const auto part = [&](const Value& x, Index number) { return gate_of(x, number, spec.units); };
  const RecurrentStep lstm_step = [&](const auto& state, const auto& rows) -> Scanned {
    const Value sums = rows[0] + matmul(state[0], in[In::weights]);
    const Value input = sigmoid(part(sums, 0));
    const Value forget = sigmoid(part(sums, 1));
    const Value candidate = tanh(part(sums, 2));
    const Value output = sigmoid(part(sums, 3));
    const Value cell = (forget * state[1]) + (input * candidate);
    const Value hidden = output * tanh(cell);
    return {{hidden, cell},
            {hidden, concat({input, forget, candidate, output, state[1]}, 1), state[0]}};
  };
  const RecurrentStep gru_step = [&](const auto& state, const auto& rows) -> Scanned {
    const Value recurrent = matmul(state[0], in[In::weights]) + in[In::bias];
    const Value reset = sigmoid(part(rows[0], 0) + part(recurrent, 0));
    const Value update = sigmoid(part(rows[0], 1) + part(recurrent, 1));
    const Value term = part(recurrent, 2);
    const Value candidate = tanh(part(rows[0], 2) + (reset * term));
    const Value hidden = candidate + (update * (state[0] - candidate));
    return {{hidden}, {hidden, concat({reset, update, candidate, term}, 1), state[0]}};
  };
  std::vector initial{in[In::hidden]};
  if (spec.is_lstm()) initial.push_back(in[In::cell]);
  Scanned all = scan_batch(spec.is_lstm() ? lstm_step : gru_step, initial, {in[In::projected]},
                           scan_options(in, In::lengths, spec, spec.reverse));
  all.outputs.insert(all.outputs.end(), all.state.begin(), all.state.end());
  return all.outputs;
}

std::vector<Value> expand_recurrent_gradient(const std::vector<Value>& in,
                                             const RecurrentSpec& spec) {
  using In = RecurrentGradientIn;
  const auto through_weights = [&](const Value& d_product) {
    return matmul(d_product, in[In::weights], {.transpose_b = true});
  };
  const RecurrentStep lstm_step = [&](const auto& state, const auto& rows) -> Scanned {
    const auto saved = [&](Index number) { return gate_of(rows[0], number, spec.units); };
    const auto [input, forget, candidate, output, before] =
        std::array{saved(0), saved(1), saved(2), saved(3), saved(4)};
    const Value squashed = tanh((forget * before) + (input * candidate));
    const Value d_hidden = state[0] + rows[1];
    const Value d_cell = state[1] + through_tanh(d_hidden * output, squashed);
    const Value d_sums = concat(
        {through_sigmoid(d_cell * candidate, input), through_sigmoid(d_cell * before, forget),
         through_tanh(d_cell * input, candidate), through_sigmoid(d_hidden * squashed, output)},
        1);
    return {{through_weights(d_sums), d_cell * forget}, {d_sums}};
  };
  const RecurrentStep gru_step = [&](const auto& state, const auto& rows) -> Scanned {
    const auto saved = [&](Index number) { return gate_of(rows[0], number, spec.units); };
    const auto [reset, update, candidate, term] =
        std::array{saved(0), saved(1), saved(2), saved(3)};
    const Value d_hidden = state[0] + rows[1];
    const Value d_candidate = through_tanh(d_hidden * (1 - update), candidate);
    const Value d_reset = through_sigmoid(d_candidate * term, reset);
    const Value d_update = through_sigmoid(d_hidden * (rows[2] - candidate), update);
    const Value d_product = concat({d_reset, d_update, d_candidate * reset}, 1);
    return {{(d_hidden * update) + through_weights(d_product)},
            {concat({d_reset, d_update, d_candidate}, 1), d_product}};
  };
  const RecurrentOptions options = scan_options(in, In::lengths, spec, !spec.reverse);
  if (spec.is_lstm()) {
    const Scanned all = scan_batch(lstm_step, {in[In::d_hidden], in[In::d_cell]},
                                   {in[In::saved], in[In::d_output]}, options);
    return {all.outputs[0], all.state[0], all.state[1]};
  }
  const Scanned all = scan_batch(gru_step, {in[In::d_hidden]},
                                 {in[In::saved], in[In::d_output], in[In::previous]}, options);
  return {all.outputs[0], all.state[0], all.outputs[1]};
}

}  // namespace troupe::detail
