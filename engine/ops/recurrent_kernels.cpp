#include <cstring>

#include "engine/ops/recurrent.hpp"

// The rows of a batch are independent, so threads divide the rows, and never wait for each other
// between time steps. A group of rows is one chain of pieces, each of which takes some of the
// steps. The states stay in the chain's scratch memory, and the thread can yield between two
// pieces.
namespace troupe::detail {
namespace {

/// A state that a pass starts from an operand, and ends in a result.
struct StateSlots {
  std::size_t operand;
  std::size_t result;
};

/// The forward or the backward pass, for known shapes. Its first operand is a sequence.
class RecurrentPass {
 public:
  RecurrentPass(const KernelSetup& setup, const RecurrentSpec& spec, bool is_reversed,
                std::array<StateSlots, 2> states, std::size_t lengths)
      : batch_(setup.in[0].shape[spec.batch_axis()]),
        bytes_(size_of(setup.out.dtype)),
        states_(states),
        state_count_(spec.is_lstm() ? 2 : 1) {
    const Index time = batch_ > 0 ? setup.in[0].shape[spec.time_axis()] : 0;
    whole_ = {.cell = spec.cell,
              .units = spec.units,
              .time = time,
              .row_stride = spec.time_major ? 1 : time,
              .time_stride = spec.time_major ? batch_ : 1,
              .is_reversed = is_reversed,
              .weights_are_packed = setup.context->packer != nullptr};
    if (setup.in.size() > lengths) lengths_ = lengths;
    for (std::size_t i = 0; i < state_count_; ++i)
      is_broadcast_[i] = setup.in[states[i].operand].shape[0] != batch_;

    // A product with one row is limited by reading the weights, and takes about as long as two.
    const auto step_cost = [&](Index rows) {
      constexpr double overhead = 60;
      const auto gates = static_cast<double>(std::max<Index>(rows, 2) * whole_.width());
      return overhead + product_cost(setup, gates * static_cast<double>(spec.units + 16));
    };
    const Index to_occupy =
        piece_count(setup, step_cost(batch_) * static_cast<double>(time), batch_);
    const Index lanes = std::min<Index>(to_occupy, setup.threads);
    chains_ = std::max<Index>(1, kernels::round_up(kernels::ceil_div(batch_, most_rows), lanes));
    rows_ = kernels::ceil_div(batch_, chains_);
    const double chain_cost = step_cost(rows_) * static_cast<double>(time);
    cost_ = chain_cost * static_cast<double>(chains_);
    chain_length_ = 1 + static_cast<Index>(chain_cost / longest_piece);
    chain_length_ = std::min(chain_length_, std::max<Index>(1, time));
  }

  /// `compute_steps(call, recurrence)` calls the kernel function.
  template <class Steps>
  Kernel kernel(const KernelSetup& setup, Steps compute_steps) const {
    const auto compute = [pass = *this, compute_steps](const KernelCall& call) {
      const Index link = call.piece() % pass.chain_length_;
      const kernels::Recurrence part = pass.part_for(call);
      if (link == 0) pass.begin(call, part);
      compute_steps(call, part);
      if (link == pass.chain_length_ - 1) pass.end(call, part);
    };
    return {.compute = keep(setup, compute),
            .pieces = chains_ * chain_length_,
            .cost = cost_,
            .scratch_bytes = ((3 + kernels::gate_count(whole_.cell)) * block_bytes()) +
                             (rows_ * Index{sizeof(Index)}),
            .chain_length = chain_length_};
  }

 private:
  /// The gates of more rows would crowd the weights out of the cache.
  static constexpr Index most_rows = 48;
  static constexpr double longest_piece = 200'000;  // Nanoseconds.

  /// The scratch memory for one state of a chain, in whole cache lines.
  Index block_bytes() const { return kernels::round_up(rows_ * whole_.units * bytes_, 64); }
  void* block(const KernelCall& call, Index number) const {
    return advance(call.scratch(), number * block_bytes());
  }

  kernels::Recurrence part_for(const KernelCall& call) const {
    kernels::Recurrence part = whole_;
    part.steps = share(part.time, chain_length_, call.piece() % chain_length_);
    // The chains take rows in turn, so they have equal work even if the rows are sorted by length.
    part.first_row = call.piece() / chain_length_;
    part.row_step = chains_;
    part.rows = kernels::ceil_div(batch_ - part.first_row, chains_);
    if (lengths_) part.lengths = static_cast<const Index*>(call.input_data(*lengths_));
    part.weights = call.input_data(RecurrentIn::weights);
    part.hidden = block(call, 0);
    part.cell_state = block(call, 1);
    part.sums = block(call, 2);
    part.gates = block(call, 3);
    part.offsets = static_cast<Index*>(block(call, 3 + kernels::gate_count(part.cell)));
    return part;
  }

  void begin(const KernelCall& call, const kernels::Recurrence& part) const {
    const Index size = part.units * bytes_;
    for (Index i = 0; i < part.rows; ++i) {
      const Index row = part.batch_row(i);
      if (part.lengths != nullptr && (part.lengths[row] < 0 || part.lengths[row] > part.time)) {
        fail(Errc::invalid_argument, "row {} has the length {}, but the time axis has {} steps",
             row, part.lengths[row], part.time);
      }
      for (std::size_t state = 0; state < state_count_; ++state) {
        std::memcpy(
            advance(state == 0 ? part.hidden : part.cell_state, i * size),
            advance(call.input_data(states_[state].operand), is_broadcast_[state] ? 0 : row * size),
            size);
      }
    }
  }

  void end(const KernelCall& call, const kernels::Recurrence& part) const {
    const Index size = part.units * bytes_;
    for (std::size_t state = 0; state < state_count_; ++state) {
      void* const result = call.output_data(states_[state].result);
      for (Index i = 0; result != nullptr && i < part.rows; ++i) {
        std::memcpy(advance(result, part.batch_row(i) * size),
                    advance(state == 0 ? part.hidden : part.cell_state, i * size), size);
      }
    }
  }

  kernels::Recurrence whole_;
  Index batch_;
  Index bytes_;
  std::array<StateSlots, 2> states_;
  std::size_t state_count_;
  std::array<bool, 2> is_broadcast_{};
  std::optional<std::size_t> lengths_;
  Index chains_ = 1;
  Index rows_ = 0;  // The most in one chain.
  Index chain_length_ = 1;
  double cost_ = 0;
};

}  // namespace

Kernel recurrent_kernel(const KernelSetup& setup, const RecurrentSpec& spec) {
  using In = RecurrentIn;
  using Out = RecurrentOut;
  const RecurrentPass pass(setup, spec, spec.reverse,
                           {{{In::hidden, Out::hidden}, {In::cell, Out::cell}}}, In::lengths);
  return pass.kernel(setup, [recur = arithmetic(setup).recur, is_lstm = spec.is_lstm()](
                                const KernelCall& call, const kernels::Recurrence& part) {
    recur(part, {.projected = call.input_data(In::projected),
                 .bias = is_lstm ? nullptr : call.input_data(In::bias),
                 .output = call.output_data(Out::output),
                 .saved = call.output_data(Out::saved),
                 .previous = call.output_data(Out::previous)});
  });
}

Kernel recurrent_gradient_kernel(const KernelSetup& setup, const RecurrentSpec& spec) {
  using In = RecurrentGradientIn;
  using Out = RecurrentGradientOut;
  const RecurrentPass pass(setup, spec, !spec.reverse,
                           {{{In::d_hidden, Out::d_hidden}, {In::d_cell, Out::d_cell}}},
                           In::lengths);
  return pass.kernel(setup, [recur = arithmetic(setup).recur_gradient, is_lstm = spec.is_lstm()](
                                const KernelCall& call, const kernels::Recurrence& part) {
    recur(part, {.output_gradient = call.input_data(In::d_output),
                 .saved = call.input_data(In::saved),
                 .previous = is_lstm ? nullptr : call.input_data(In::previous),
                 .projected_gradient = call.output_data(Out::d_projected),
                 .product_gradient = is_lstm ? nullptr : call.output_data(Out::d_product)});
  });
}

}  // namespace troupe::detail
