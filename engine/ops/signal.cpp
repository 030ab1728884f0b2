#include "engine/ops/signal.hpp"

#include "engine/ops/half.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/strided.hpp"
#include "kernels/cpu/fourier.hpp"

namespace troupe::detail {
namespace {

/// Its operand is the length. The tables are a value of their own, so that a plan computes them
/// ahead where it can, and counts their memory.
struct FourierTables final : Builtin {
  FourierTables() : Builtin("fourier_tables", {}, {.data = 0, .sizes = 1}) {}

  TensorType infer(const Operands& in) const override {
    const auto length = in.sizes(0);
    if (!length) return {f64, {any_dim}};
    if (length->front() < 1 || length->front() > Index{1} << 40)
      fail(Errc::shape_mismatch, "the length of a transform is {}, and must be from 1 to 2^40",
           length->front());
    return {f64, {kernels::Fourier(length->front()).table_size()}};
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    const kernels::Fourier fourier(setup.in.sizes(0).value().front());
    const auto fill = [fourier](const KernelCall& call) {
      fourier.fill_tables(call.output<double>().data(), call.scratch());
    };
    return {.compute = keep(setup, fill),
            .cost = 10 * static_cast<double>(fourier.table_size()),
            .scratch_bytes = fourier.scratch_bytes()};
  }
};

/// Its operands are the signals and their `FourierTables`.
class FourierTransform final : public Builtin {
 public:
  explicit FourierTransform(FourierOptions options)
      : Builtin("fourier_transform",
                {{"is_inverse", options.is_inverse}, {"is_one_sided", options.is_one_sided}}),
        options_(options) {}

  TensorType infer(const Operands& in) const override {
    require_floating(in[0]);
    const Shape& x = in[0].shape;
    if (!dims_agree(x[-1], 1) && x[-1] != 2)
      fail(Errc::shape_mismatch, "the last axis of {} must have length 1 or 2", in[0]);
    const Index bins = options_.is_one_sided && x[-2] != any_dim ? (x[-2] / 2) + 1 : x[-2];
    return {in[0].dtype, with_dim(with_dim(x, x.rank() - 2, bins), x.rank() - 1, 2)};
  }
  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    return from.operand == 0 && from.axis < in[0].rank() - 2 ? from.axis : -1;
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    const Dim length = in[0].shape.end()[-2];
    out[0].shape.end()[-2] = options_.is_one_sided ? quotient(length, 2) + 1 : length;
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    const Shape& x = setup.in[0].shape;
    const kernels::Fourier fourier(x[-2]);
    const kernels::Fourier::Signals signals{setup.out.dtype, x[-1], setup.out.shape[-2],
                                            options_.is_inverse};
    const Index count = sub_shape(x, 0, x.rank() - 2).size();
    Kernel kernel =
        split(setup, count, static_cast<double>(count) * fourier.cost(),
              [=](const KernelCall& call, Range which) {
                fourier.transform(signals, call.input<double>(1).data(), call.input_data(0),
                                  call.output_data(), which, call.scratch());
              });
    kernel.scratch_bytes = fourier.scratch_bytes();
    return kernel;
  }

  Value gradient(const Backward& backward, std::size_t operand) const override {
    if (operand == 1) return {};
    const Value& x = backward.in[0];
    Sizes dropped(x.rank());
    dropped.end()[-2] = size_along(x, -2) - size_along(backward.gradient, -2);
    const Value whole = pad_by(backward.gradient, Sizes(x.rank()), dropped);
    return slice_by(fourier_transform(whole, {.is_inverse = !options_.is_inverse}),
                    {{x.rank() - 1, 0, size_along(x, -1)}});
  }

 private:
  FourierOptions options_;
};

/// Its operands are the signals, and the vector of the number, the length and the step of frames.
struct Frames final : Extraction {
  Frames() : Extraction("frames", {}, {.data = 1, .sizes = 1}) {}

  TensorType infer(const Operands& in) const override {
    const auto sizes = in.sizes(1);
    const int axis = in[0].shape.rank() - 2;
    Lengths dims(in[0].shape);
    dims[axis] = sizes ? (*sizes)[1] : any_dim;
    dims.insert(axis, sizes ? (*sizes)[0] : any_dim);
    return {in[0].dtype, Shape(dims)};
  }
  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    if (from.operand > 0 || from.axis == in[0].rank() - 2) return -1;
    return from.axis < in[0].rank() - 2 ? from.axis : from.axis + 1;
  }
  void infer_symbols(SymbolicOperands in, std::span<Symbolic> out) const override {
    std::copy_n(broadcast_elements(in[1], {3}).begin(), 2, out[0].shape.end() - 3);
  }

  Placement source(const KernelSetup& setup) const override {
    const Shape& x = setup.in[0].shape;
    Placement placement{strides(x)};
    placement.strides[x.rank() - 2] = setup.in.sizes(1).value()[2] * x[-1];
    placement.strides[x.rank() - 1] = x[-1];
    placement.strides[x.rank()] = 1;
    return placement;
  }

  Value gradient(const Backward& backward, std::size_t /*operand*/) const override {
    return scatter(full_like(backward.in[0], 0), places_in_frames(backward.in[1]),
                   backward.gradient, {.axis = -2, .merge = kernels::Binary::add});
  }
};

}  // namespace

Value fourier_transform(const Arg& signals, FourierOptions options) {
  if (is_half(signals.dtype()))
    return rounded(fourier_transform(widened(signals), options), signals.dtype());
  const Value tables = make<FourierTables>({size_along(signals, -2).value(signals)});
  return make<FourierTransform>({signals, tables}, options);
}

Value places_in_frames(const Value& sizes) {
  const Sizes each = sizes_in(sizes);
  return unsqueeze(positions_below(each[0], sizes) * each[2].value(sizes), 1) +
         positions_below(each[1], sizes);
}

Value frames_of(const Arg& signals, const Size& length, const Size& step) {
  const Size whole = size_along(signals, -2);
  const Size fits = is_less(0, step) * is_less(0, length) * is_at_most(length, whole);
  const auto checked = [&](const Size& size) {
    return require_that(
        size, fits,
        "its frames must fit in the signal, and their length and step must be positive");
  };
  const Size count = ((whole - length) / checked(step)) + 1;
  // A step past the end is never taken, and is cut so that no stride overflows.
  return make<Frames>(
      {signals, vector_of(Sizes{count, length, lesser(checked(step), whole)}, signals)});
}

}  // namespace troupe::detail
