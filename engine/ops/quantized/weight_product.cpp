#include "engine/ops/half.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/quantized/shared.hpp"
#include "kernels/cpu/pack_weights.hpp"

namespace troupe::detail {
namespace {

using kernels::WeightFormat;
using kernels::WeightPanels;

/// How a matrix of weights is stored. Its operands are the weights, and for a scaled format their
/// scale and their zero, as in `Quantized`.
struct WeightSpec {
  WeightFormat format;
  bool is_transposed;
  Index block = 0;  ///< Along the depth. If it is 0, parameters are scalars or are for each column.

  Attributes attributes() const {
    return {{"format", format}, {"transposed", is_transposed}, {"block", block}};
  }
  int depth_axis() const { return is_transposed ? 1 : 0; }

  /// `first` is the position of the weights in `in`.
  WeightPanels layout(const Operands& in, std::size_t first) const {
    const Index depth = in[first].shape[depth_axis()];
    const Index whole = kernels::round_up(depth, WeightPanels::block_grain);
    return {format, depth, in[first].shape[1 - depth_axis()],
            block > 0 ? std::min(block, whole) : whole,
            block > 0 && in[first + 2].shape.rank() > 0};
  }

  /// The strides of the weights, or of one of their parameters.
  kernels::Matrix strides_of(const Shape& shape) const {
    if (shape.rank() < 2) return {nullptr, 0, shape.rank()};
    return is_transposed ? kernels::Matrix{nullptr, 1, shape[1]}
                         : kernels::Matrix{nullptr, shape[1], 1};
  }
};

class PackWeights final : public Builtin {
 public:
  explicit PackWeights(const WeightSpec& spec)
      : Builtin("pack_weights", spec.attributes()), spec_(spec) {}

  TensorType infer(const Operands& in) const override {
    const WeightPanels layout = spec_.layout(in, 0);
    return {u8, {layout.panels(), layout.panel_bytes()}};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const WeightPanels layout = spec_.layout(setup.in, 0);
    std::array<kernels::Matrix, 3> unbound{};
    for (std::size_t i = 0; i < setup.in.size(); ++i)
      unbound.at(i) = spec_.strides_of(setup.in[i].shape);
    const auto pack = [=, count = setup.in.size(), is_signed = setup.in[0].dtype == i8](
                          const KernelCall& call, Index panel) {
      auto parts = unbound;
      for (std::size_t i = 0; i < count; ++i) parts[i].data = call.input_data(i);
      kernels::pack_panel(layout, panel, {parts[0], parts[1], parts[2], is_signed},
                          static_cast<std::byte*>(call.output_data()));
    };
    return pack_panels(setup, layout.panels(), pack);
  }

  DeviceSupport device_support() const override { return DeviceSupport::none; }

 private:
  WeightSpec spec_;
};

/// Its operands are f32 of any rank, and then those of its `WeightSpec`, whose shapes are known.
class MultiplyWeights final : public QuantizedOp {
 public:
  MultiplyWeights(const WeightSpec& spec, bool rounds_input)
      : QuantizedOp("weight_matmul", spec.attributes().with({"rounds_input", rounds_input})),
        spec_(spec),
        rounds_input_(rounds_input) {}

  TensorType infer(const Operands& in) const override {
    const WeightPanels layout = spec_.layout(in, 1);
    const Shape& x = in[0].shape;
    if (!dims_agree(x[-1], layout.depth)) {
      fail(Errc::shape_mismatch, "{} has {} columns but its weights have {} rows", in[0], x[-1],
           layout.depth);
    }
    return {f32, with_dim(x, x.rank() - 1, layout.columns)};
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    return from.operand == 0 && from.axis + 1 < in[0].rank() ? from.axis : -1;
  }

  Fusibility fusibility() const override { return Fusibility::any; }
  std::size_t packed_operands() const override { return is_scaled(spec_.format) ? 3 : 1; }
  std::shared_ptr<const Builtin> packer(const Operands& /*in*/, kernels::Isa /*isa*/,
                                        bool /*is_constant*/) const override {
    return std::make_shared<const PackWeights>(spec_);
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const WeightPanels layout = spec_.layout(setup.in, 1);
    const Index rows = setup.out.shape.size() / layout.columns;
    const kernels::QuantizedKernels& table = quantized_kernels(setup);
    const auto weights =
        static_cast<double>(layout.depth * layout.panels() * kernels::panel_columns);
    const double for_each_row =
        rounds_input_ ? 1.5 * weights / table.speed : product_cost(setup, weights);
    const double reading = std::max(memory_cost(layout.panels() * layout.panel_bytes()),
                                    rounds_input_ ? 0 : product_cost(setup, weights));
    const double arithmetic_cost = for_each_row * static_cast<double>(rows);
    const double cost = arithmetic_cost + reading;
    // Weights that come from memory are in no core's cache, so even short pieces gain.
    const Index streamed_parts =
        setup.context->streams_constants
            ? std::min<Index>(setup.threads, layout.panels() * layout.panel_bytes() / (64 << 10))
            : 1;
    const Division division({rows, layout.columns, arithmetic_cost, reading,
                             memory_cost(setup.in[0].bytes()) * (rounds_input_ ? 4 : 1)},
                            std::max(product_piece_count(setup, cost), streamed_parts),
                            setup.threads);

    const auto compute = [=, exact = arithmetic(setup).multiply_weights,
                          rounded = rounds_input_ ? table.multiply_rounded : nullptr,
                          epilogue_of = EpilogueMaker(setup)](const KernelCall& call) {
      const kernels::WeightProduct product{layout,
                                           division.rows_of(call.piece()),
                                           division.columns_of(call.piece()),
                                           static_cast<const float*>(call.input_data(0)),
                                           static_cast<const std::byte*>(call.input_data(1)),
                                           static_cast<float*>(call.output_data()),
                                           epilogue_of(call)};
      rounded != nullptr ? rounded(product, call.scratch()) : exact(product);
    };
    return {.compute = keep(setup, compute),
            .pieces = division.pieces(),
            .cost = cost,
            .scratch_bytes = rounds_input_ ? division.most_rows() * rounded_row_bytes(layout) : 0};
  }

  std::vector<Value> expand(const std::vector<Value>& in) const override {
    const int axis = spec_.block > 0 ? spec_.depth_axis() : 1 - spec_.depth_axis();
    const Value weights = is_scaled(spec_.format)
                              ? dequantize({in[1], in[2], in[3], axis, spec_.block})
                              : cast(in[1], f32);
    return {plain_matmul(in[0], weights, {.transpose_b = spec_.is_transposed})};
  }

 private:
  WeightSpec spec_;
  bool rounds_input_;
};

bool suits_kernels(const Value& x, const Value& weights) {
  return x.dtype() == f32 && x.rank() > 0 && weights.rank() == 2 && weights.shape().size() > 0;
}

bool is_op(const Node& node, std::string_view name) {
  return dynamic_cast<const Builtin*>(node.op.get()) != nullptr && node.op->name() == name;
}

}  // namespace

Value weight_product(const Value& x, const Quantized& weights, WeightOptions options) {
  const WeightSpec spec{
      stored_bits(weights.levels) <= 4 ? WeightFormat::bits4 : WeightFormat::bits8,
      options.is_transposed, weights.block};
  const bool has_blocks = weights.block > 0 && weights.axis == spec.depth_axis() &&
                          weights.block % WeightPanels::block_grain == 0;
  if (!suits_kernels(x, weights.levels) || !weights.scale.shape().is_known() ||
      !weights.zero.shape().is_known() || !(has_blocks || weights.is_per(1 - spec.depth_axis())))
    return {};
  const bool rounds_input = options.may_round_input && spec.format == WeightFormat::bits4 &&
                            has_blocks && weights.block <= kernels::widest_rounded_block;
  return make_quantized<MultiplyWeights>({x, weights.levels, weights.scale, weights.zero}, spec,
                                         rounds_input);
}

Value half_weight_product(const Arg& x, const Value& b, bool is_transposed) {
  if (node_of(b).graph->is_imperative() || x.dtype() != b.dtype()) return {};
  const Value weights = b.dtype() == f32 && is_op(node_of(b), "cast") ? operand_of(b, 0) : b;
  const Node& node = node_of(weights);
  // Packing weights that may change would take longer than widening them does.
  const Node& source = is_op(node, "transpose") || is_op(node, "slice") ? *node.inputs[0] : node;
  if (source.kind != Node::Kind::constant || !is_half(weights.dtype())) return {};
  const Value wide = widened(x);
  if (!suits_kernels(wide, weights)) return {};
  const WeightSpec spec{weights.dtype() == f16 ? WeightFormat::f16 : WeightFormat::bf16,
                        is_transposed};
  return rounded(make_quantized<MultiplyWeights>({{wide, x.where()}, weights}, spec, false),
                 x.dtype());
}

}  // namespace troupe::detail
