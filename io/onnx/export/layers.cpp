#include "io/onnx/export/form.hpp"

// The forms of matrix products, convolutions, pools and norms.
namespace troupe::detail::onnx {
namespace {

std::string matmul_form(const Export& e) {
  Export::Names sides = e.in;
  for (std::size_t i = 0; i < 2; ++i) {
    Dims order = counted_from(0, e.operand(i).shape.rank());
    std::swap(order.back(), order.end()[-2]);
    const bool is_transposed = e.attributes.flag(i == 0 ? "transpose_a" : "transpose_b");
    if (is_transposed) sides[i] = e.moved(sides[i], order);
  }
  return e.op("MatMul", sides);
}

Dims height_and_width(const Size2d& size) { return {size[0], size[1]}; }
Dims on_both_sides(const Size2d& padding) {
  return {padding[0], padding[1], padding[0], padding[1]};
}

std::string conv_form(const Export& e) {
  const ConvOptions options = conv_options_of(e.attributes);
  GraphWriter::Attributes attributes{{"strides", height_and_width(options.stride)},
                                     {"pads", on_both_sides(options.padding)},
                                     {"dilations", height_and_width(options.dilation)},
                                     {"group", options.groups}};
  const Shape window = sub_shape(e.operand(1).shape, 0, 2);
  if (window.is_known()) attributes.emplace_back("kernel_shape", dims_of(window));
  const std::string y =
      e.op("Conv", {e.moved(e.in[0], {0, 3, 1, 2}), e.moved(e.in[1], {3, 2, 0, 1})}, attributes);
  return e.moved(y, {0, 2, 3, 1});
}

/// For each window of the pool `y` of `x`, which has `ceil_mode`, the share that is not padding.
/// What hangs over the padding is not counted. Both values have their channels first.
std::string unpadded_share(const Export& e, const std::string& x, const std::string& y,
                           const PoolOptions& options) {
  const auto size_of = [&](const std::string& z) { return e.op("Shape", {z}, {{"start", 2}}); };
  const Size2d& padding = options.padding;
  const std::string zeros =
      e.op("Expand", {e.number(0), e.op("Concat", {e.list({1, 1}), size_of(x)}, {{"axis", 0}})});
  const Dims sides{0, 0, padding[0], padding[1], 0, 0, padding[0], padding[1]};
  const std::string shares =
      e.op("AveragePool", {e.op("Pad", {zeros, e.list(sides), e.number(1)})},
           {{"kernel_shape", height_and_width(options.window)},
            {"strides", height_and_width(options.stride.value_or(options.window))},
            {"ceil_mode", 1}});
  // A last window that starts in the padding is not one of `y`'s.
  return e.op("Sub",
              {e.number(1), e.op("Slice", {shares, e.list({0, 0}), size_of(y), e.list({2, 3})})});
}

std::string pool_form(const Export& e) {
  const PoolOptions options = pool_options_of(e.attributes);
  GraphWriter::Attributes attributes{
      {"kernel_shape", height_and_width(options.window)},
      {"strides", height_and_width(options.stride.value_or(options.window))},
      {"pads", on_both_sides(options.padding)},
      {"ceil_mode", options.ceil_mode ? 1 : 0}};
  const bool averages = e.node.op->name() == "avg_pool2d";
  // With `count_include_pad`, ONNX Runtime also counts the part of a window that hangs over the
  // padding, and it fuses a Pad of zeros into that same form. So such an average is rescaled.
  const bool rescales = averages && options.count_padding && options.ceil_mode;
  if (averages)
    attributes.emplace_back("count_include_pad", options.count_padding && !rescales ? 1 : 0);
  const std::string x = e.moved(e.in[0], {0, 3, 1, 2});
  const std::string y = e.op(averages ? "AveragePool" : "MaxPool", {x}, attributes);
  return e.moved(rescales ? e.op("Mul", {y, unpadded_share(e, x, y, options)}) : y, {0, 2, 3, 1});
}

ResultNames layer_norm_form(const Export& e) {
  // LayerNormalization computes its statistics in f32, which would lose the precision of f64.
  if (e.result(0).dtype != f32) return e.expansion();
  const Index axis = e.attributes.integer("axis");
  Export::Names operands = e.in;
  if (!e.attributes.flag("has_scale")) {
    const std::string row = e.op("Shape", {e.in[0]}, {{"start", axis}});
    operands.insert(operands.begin() + 1, e.op("Expand", {e.number(1), row}));
  }
  return e.op("LayerNormalization", operands,
              {{"axis", axis - e.operand(0).shape.rank()},
               {"epsilon", GraphWriter::Real{e.attributes.real("epsilon")}}});
}

}  // namespace

void add_layer_forms(Forms& forms) {
  forms["avg_pool2d"] = forms["max_pool2d"] = pool_form;
  forms["conv2d"] = conv_form;
  forms["determinant"] = plain_form("Det");
  forms["layer_norm"] = layer_norm_form;
  forms["matmul"] = through_common_type(matmul_form);
}

}  // namespace troupe::detail::onnx
