#include "engine/ops/recurrent.hpp"

#include "engine/ops/internal.hpp"
#include "engine/ops/packing.hpp"
#include "engine/ops/tuple_op.hpp"

namespace troupe {
namespace detail {
namespace {

/// What the forward op and its gradient have in common. The first operand of each is a sequence,
/// and the second is the weights.
class RecurrentBase : public TupleOp {
 public:
  RecurrentBase(std::string_view name, std::size_t results, const RecurrentSpec& its_spec)
      : TupleOp(name, results,
                {{"units", its_spec.units},
                 {"reverse", its_spec.reverse},
                 {"time_major", its_spec.time_major}}),
        spec(its_spec) {}

  DeviceSupport device_support() const override { return DeviceSupport::expansion; }

  /// A sequence has the batch and time axes of the first operand, and a state has its batch axis.
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    for (Symbolic& result : out) {
      if (result.rank() == 3) {
        std::copy_n(in[0].shape.begin(), 2, result.shape.begin());
      } else {
        result.shape[0] = in[0].shape[spec.batch_axis()];
      }
    }
  }

 protected:
  TensorType sequence_type(const Operands& in, Index blocks) const {
    return {in[0].dtype, {in[0].shape[0], in[0].shape[1], blocks * spec.units}};
  }
  TensorType state_type(const Operands& in) const {
    return {in[0].dtype, {in[0].shape[spec.batch_axis()], spec.units}};
  }
  Index gates() const { return kernels::gate_count(spec.cell); }

  const RecurrentSpec spec;
};

class RecurrentGradient final : public RecurrentBase {
  using Out = RecurrentGradientOut;

 public:
  explicit RecurrentGradient(const RecurrentSpec& its_spec)
      : RecurrentBase(its_spec.is_lstm() ? "lstm_gradient" : "gru_gradient", 3, its_spec) {}

  void infer_results(const Operands& in, std::span<TensorType> out) const override {
    out[Out::d_projected] = sequence_type(in, gates());
    out[Out::d_hidden] = state_type(in);
    out[Out::d_cell] = spec.is_lstm() ? state_type(in) : sequence_type(in, gates());
  }

  std::shared_ptr<const Builtin> packer(const Operands& /*in*/, kernels::Isa /*isa*/,
                                        bool /*is_constant*/) const override {
    return matrix_packer(true);
  }
  Kernel prepare(const KernelSetup& setup) const override {
    return recurrent_gradient_kernel(setup, spec);
  }
  std::vector<Value> expand(const std::vector<Value>& in) const override {
    return expand_recurrent_gradient(in, spec);
  }
};

class Recurrent final : public RecurrentBase {
  using In = RecurrentIn;
  using Out = RecurrentOut;

 public:
  explicit Recurrent(const RecurrentSpec& its_spec)
      : RecurrentBase(its_spec.is_lstm() ? "lstm" : "gru", its_spec.is_lstm() ? 5 : 4, its_spec) {}

  void infer_results(const Operands& in, std::span<TensorType> out) const override {
    check(in);
    out[Out::output] = out[Out::previous] = sequence_type(in, 1);
    out[Out::saved] = sequence_type(in, kernels::saved_count(spec.cell));
    std::ranges::fill(out.subspan(Out::hidden), state_type(in));
  }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    const bool is_shared =
        from.operand == In::weights || (from.operand == In::bias && !spec.is_lstm());
    if (is_shared || from.axis != (from.operand == In::projected ? spec.batch_axis() : 0))
      return -1;
    return from.result >= Out::hidden ? 0 : spec.batch_axis();
  }

  std::shared_ptr<const Builtin> packer(const Operands& /*in*/, kernels::Isa /*isa*/,
                                        bool /*is_constant*/) const override {
    // Every step reads all the weights, so packing them pays even if each run must do it.
    return matrix_packer(false);
  }
  Kernel prepare(const KernelSetup& setup) const override { return recurrent_kernel(setup, spec); }
  std::vector<Value> expand(const std::vector<Value>& in) const override {
    return expand_recurrent(in, spec);
  }

  std::vector<Value> gradients(const TupleBackward& backward) const override {
    const auto& [in, out, incoming, is_wanted] = backward;
    // These two have gradients only in a second derivative, which the fused kernel does not give.
    if (incoming[Out::saved] || incoming[Out::previous]) return TupleOp::gradients(backward);
    const auto or_zeros = [&](std::size_t i) {
      return backward.gradients[i] ? backward.gradients[i] : full_like(backward.out[i], 0);
    };
    std::vector<Arg> operands{out[Out::saved], in[In::weights], or_zeros(Out::output),
                              or_zeros(Out::hidden),
                              spec.is_lstm() ? or_zeros(Out::cell) : out[Out::previous]};
    if (in.size() > In::lengths) operands.emplace_back(in[In::lengths]);
    using Found = RecurrentGradientOut;
    const std::vector<Value> found = make_tuple<RecurrentGradient>(operands, spec);

    // The weights' gradient is one large product over all positions.
    const Value d_product =
        flatten(found[spec.is_lstm() ? Found::d_projected : Found::d_product], 2);
    std::vector<Value> parts(in.size());
    parts[In::projected] = found[Found::d_projected];
    parts[In::weights] = matmul(flatten(out[Out::previous], 2), d_product, {.transpose_a = true});
    parts[In::hidden] = sum_like(found[Found::d_hidden], in[In::hidden]);
    parts[In::cell] =
        spec.is_lstm() ? sum_like(found[Found::d_cell], in[In::cell]) : sum(d_product, 0);
    return parts;
  }

 private:
  void check(const Operands& in) const {
    const TensorType& projected = in[In::projected];
    require_floating(projected);
    for (std::size_t i = 1; i < In::lengths; ++i) {
      if (in[i].dtype != projected.dtype)
        fail(Errc::type_mismatch, "{} and {} differ in element type", projected, in[i]);
    }
    const Index width = gates() * spec.units;
    if (projected.shape.rank() != 3 || !dims_agree(projected.shape[2], width)) {
      fail(Errc::shape_mismatch, "the projected inputs are {}, but must be [{}, {}] for {} units",
           projected, spec.time_major ? "time, batch" : "batch, time", width, spec.units);
    }
    const Index batch = projected.shape[spec.batch_axis()];
    const auto check_state = [&](std::string_view name, const TensorType& state) {
      if (state.shape.rank() == 2 && dims_agree(state.shape[1], spec.units) &&
          (state.shape[0] == 1 || dims_agree(state.shape[0], batch)))
        return;
      fail(Errc::shape_mismatch,
           "the first {} state is {}, but must be [batch, {}] for the inputs {}", name, state,
           spec.units, projected);
    };
    const auto is_vector = [](const TensorType& type, Index length) {
      return type.shape.rank() == 1 && dims_agree(type.shape[0], length);
    };
    check_state("hidden", in[In::hidden]);
    if (spec.is_lstm()) {
      check_state("cell", in[In::cell]);
    } else if (!is_vector(in[In::bias], width)) {
      fail(Errc::shape_mismatch, "the bias is {}, but must be [{}]", in[In::bias], width);
    }
    if (in.size() > In::lengths && !is_vector(in[In::lengths], batch)) {
      fail(Errc::shape_mismatch, "the lengths are {}, but must have one number for each row of {}",
           in[In::lengths], projected);
    }
  }
};

/// `bias` is null for an LSTM.
RecurrentResult apply_recurrent(kernels::Cell cell, const Arg& projected, const Arg& weights,
                                const Value& bias, const RecurrentOptions& options) {
  const Shape& shape = weights.shape();
  const RecurrentSpec spec{cell, shape.rank() == 2 ? shape[0] : 0, options.reverse,
                           options.time_major};
  const auto refuse = [&](const Error& error) {
    reject(spec.is_lstm() ? "lstm" : "gru", projected, error);
  };
  if (spec.units < 1 || shape[1] != kernels::gate_count(cell) * spec.units) {
    refuse(make_error(Errc::shape_mismatch,
                      "the weights are {}, but must have a known shape [units, {} * units]",
                      weights.type(), kernels::gate_count(cell)));
  }
  if (options.cell && !spec.is_lstm())
    refuse(make_error(Errc::invalid_argument, "a GRU has no cell state"));
  const auto or_zeros = [&](const Value& state) {
    if (state) return state;
    return projected.graph().constant(Tensor::full({projected.dtype(), {1, spec.units}}, 0));
  };
  std::vector<Arg> operands{projected, weights, or_zeros(options.hidden),
                            spec.is_lstm() ? or_zeros(options.cell) : bias};
  if (const Value& lengths = options.lengths) {
    if (is_floating(lengths.dtype()) || lengths.dtype() == boolean)
      refuse(make_error(Errc::type_mismatch, "the lengths are {}, not integers", lengths.type()));
    operands.emplace_back(cast(lengths, i64));
  }
  const std::vector<Value> out = make_tuple<Recurrent>(operands, spec);
  return {out[RecurrentOut::output], out[RecurrentOut::hidden],
          spec.is_lstm() ? out[RecurrentOut::cell] : Value()};
}

}  // namespace
}  // namespace detail

RecurrentResult lstm(const Arg& projected, const Arg& weights, const RecurrentOptions& options) {
  return detail::apply_recurrent(kernels::Cell::lstm, projected, weights, {}, options);
}

RecurrentResult gru(const Arg& projected, const Arg& weights, const Arg& bias,
                    const RecurrentOptions& options) {
  return detail::apply_recurrent(kernels::Cell::gru, projected, weights, bias, options);
}

}  // namespace troupe
