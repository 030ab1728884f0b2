#include "kernels/core/quantized.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>
#include <vector>

#include "kernels/cpu/cpu.hpp"
#include "kernels/cpu/pack_weights.hpp"

namespace troupe::test {
namespace {

using kernels::Index;
using kernels::WeightFormat;

struct KernelSet {
  kernels::Isa isa;
  bool has_dot_products;
};

std::vector<KernelSet> supported_kernel_sets() {
  std::vector<KernelSet> sets;
  for (const kernels::Isa isa :
       {kernels::Isa::baseline, kernels::Isa::avx2, kernels::Isa::avx512}) {
    if (isa > kernels::widest_isa()) break;
    sets.push_back({isa, false});
    if (kernels::has_dot_products(isa)) sets.push_back({isa, true});
  }
  return sets;
}

/// Memory that is aligned as a tensor's is.
class Lines {
 public:
  explicit Lines(Index bytes) : lines_(kernels::ceil_div(bytes, sizeof(Line))) {}
  std::byte* data() { return reinterpret_cast<std::byte*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };
  std::vector<Line> lines_;
};

/// Levels of i8 or of u8.
struct LevelBytes {
  std::vector<std::uint8_t> bytes;
  bool is_signed = false;

  int operator[](Index i) const {
    return is_signed ? static_cast<std::int8_t>(bytes[i]) : bytes[i];
  }
};

class QuantizedKernel : public testing::TestWithParam<KernelSet> {
 protected:
  Index between(Index low, Index high) { return std::uniform_int_distribution(low, high)(random); }
  bool sometimes() { return between(0, 1) == 0; }

  std::vector<float> reals(Index count, float low = -1, float high = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = std::uniform_real_distribution(low, high)(random);
    return values;
  }

  /// Half of them are at an end of the range, where a narrow sum would saturate.
  LevelBytes levels(Index count, bool is_signed, int bits = 8) {
    const Index low = is_signed ? -(1 << (bits - 1)) : 0;
    const Index high = low + (1 << bits) - 1;
    LevelBytes made{std::vector<std::uint8_t>(count), is_signed};
    for (std::uint8_t& byte : made.bytes)
      byte =
          static_cast<std::uint8_t>(sometimes() ? between(low, high) : (sometimes() ? low : high));
    return made;
  }

  kernels::IntegerShape random_shape() {
    const auto slide = [&](bool is_point) {
      if (is_point) return kernels::Slide{.input = 1, .output = 1};
      kernels::Slide made{.output = between(1, 9),
                          .size = between(1, 3),
                          .stride = between(1, 2),
                          .dilation = between(1, 4) / 4 + 1,
                          .padding = between(0, 2)};
      made.input = std::max<Index>(1, made.reach(made.output) - made.padding - between(-1, 2));
      return made;
    };
    kernels::IntegerShape shape{slide(false), slide(between(0, 3) == 0)};
    const Index kind = between(0, 3);
    shape.groups = kind == 0 ? between(2, 70) : (kind == 1 ? between(2, 3) : 1);
    shape.channels = shape.groups * (kind == 0 ? 1 : between(1, 6) * (sometimes() ? 4 : 1));
    shape.filters = shape.groups * (kind == 0 ? 1 : between(1, kind == 1 ? 20 : 140));
    return shape;
  }

  const kernels::QuantizedKernels& table =
      kernels::quantized_kernels(GetParam().isa, GetParam().has_dot_products);
  const kernels::Arithmetic& real_table = kernels::arithmetic(GetParam().isa, f32);
  const kernels::FlushDenormals as_in_a_run;
  std::mt19937 random{1};
};

int rounded_level(float steps, kernels::Levels levels) {
  const float level = std::nearbyint(steps) + static_cast<float>(levels.zero);
  if (!(level > static_cast<float>(levels.low))) return levels.low;
  return static_cast<int>(std::min(level, static_cast<float>(levels.high)));
}

TEST_P(QuantizedKernel, QuantizingRoundsTiesToEvenAndSaturates) {
  std::vector<float> x = reals(61, -80, 80);
  x.insert(x.end(), {0.25F, 0.75F, -0.25F, -0.75F, 1e30F, -1e30F, INFINITY, -INFINITY, NAN});
  for (const kernels::Levels range : {kernels::Levels{3, 0, 255}, {-5, -128, 127}, {1, -8, 7}}) {
    LevelBytes y{std::vector<std::uint8_t>(x.size()), range.low < 0};
    table.quantize(x.data(), 0.5F, range, y.bytes.data(), std::ssize(x));
    std::vector<float> back(x.size());
    table.dequantize({y.bytes.data(), y.is_signed, 0.5F, range.zero}, back.data(), std::ssize(x));
    for (Index i = 0; i < std::ssize(x); ++i) {
      ASSERT_EQ(y[i], rounded_level(x[i] / 0.5F, range)) << x[i];
      ASSERT_EQ(back[i], static_cast<float>(y[i] - range.zero) * 0.5F);
    }
  }
}

TEST_P(QuantizedKernel, SumsOfLevelsRoundOnce) {
  constexpr Index count = 203;
  for (const bool is_signed : {false, true}) {
    const LevelBytes a = levels(count, is_signed);
    const LevelBytes b = levels(count, is_signed);
    LevelBytes y{std::vector<std::uint8_t>(count)};
    table.add({a.bytes.data(), is_signed, 0.75F, 9}, {b.bytes.data(), is_signed, 0.25F, 70},
              {101, 0, 255}, y.bytes.data(), count);
    for (Index i = 0; i < count; ++i) {
      const auto quarters = static_cast<float>((3 * (a[i] - 9)) + b[i] - 70);
      ASSERT_EQ(y[i], rounded_level(quarters / 4, {101, 0, 255})) << i;
    }
  }
}

TEST_P(QuantizedKernel, ExtremesIncludeZeroAndPassOverNan) {
  for (Index count = 0; count < 150; ++count) {
    std::vector<float> x = reals(count, count % 3 == 0 ? 0.5F : -2, count % 3 == 1 ? -0.5F : 2);
    if (count > 0) x[between(0, count - 1)] = NAN;
    std::array<float, 2> wanted{};
    for (const float value : x) wanted = {std::fmin(wanted[0], value), std::fmax(wanted[1], value)};
    ASSERT_EQ(table.extremes(x.data(), count), wanted) << count;
  }
}

struct IntegerOperands {
  kernels::IntegerShape shape;
  LevelBytes input;
  int zero = 0;
  LevelBytes filter;
  LevelBytes zeros;

  int sum_at(Index pixel, Index column) const {
    const Index depth = shape.channels / shape.groups;
    const Index first = column / (shape.filters / shape.groups) * depth;
    const auto position = [](const kernels::Slide& slide, Index output, Index tap) {
      const Index at = (output * slide.stride) + (tap * slide.dilation) - slide.padding;
      return at < slide.input ? at : -1;
    };
    int sum = 0;
    for (Index tap = 0; tap < shape.height.size * shape.width.size; ++tap) {
      const Index y = position(shape.height, pixel / shape.width.output, tap / shape.width.size);
      const Index x = position(shape.width, pixel % shape.width.output, tap % shape.width.size);
      for (Index k = 0; k < depth && y >= 0 && x >= 0; ++k) {
        sum += (input[(((y * shape.width.input) + x) * shape.channels) + first + k] - zero) *
               (filter[(((tap * depth) + k) * shape.filters) + column] - zeros[column]);
      }
    }
    return sum;
  }

  Lines packed() const {
    const kernels::IntegerPanels layout = shape.layout();
    Lines lines(shape.matrices() * layout.bytes());
    for (Index matrix = 0; matrix < shape.matrices(); ++matrix) {
      const Index first = matrix * layout.columns;
      for (Index panel = 0; panel < layout.panels(); ++panel) {
        pack_panel(layout, panel, filter.is_signed, {&filter.bytes[first], shape.filters, 1},
                   {&zeros.bytes[first], 0, 1}, lines.data() + (matrix * layout.bytes()));
      }
    }
    return lines;
  }
};

TEST_P(QuantizedKernel, IntegerProductsAreExactInEveryShapeAndType) {
  for (int trial = 0; trial < 300; ++trial) {
    SCOPED_TRACE(trial);
    const kernels::IntegerShape shape = random_shape();
    const Index filters = shape.filters;
    const Index taps = shape.height.size * shape.width.size * shape.channels / shape.groups;
    IntegerOperands in{
        shape, levels(shape.height.input * shape.width.input * shape.channels, sometimes())};
    in.zero = levels(1, in.input.is_signed)[0];
    in.filter = levels(taps * filters, trial % 3 > 0, trial % 3 == 1 ? 6 + (trial % 2) : 8);
    // A few large weights among small ones give one panel lines of each `Headroom`.
    for (int i = 0; i < trial % 5; ++i)
      in.filter.bytes[between(0, (taps * filters) - 1)] = 127 + (i % 2);
    in.zeros = levels(filters, in.filter.is_signed);
    if (in.filter.is_signed && sometimes()) in.zeros.bytes.assign(filters, 0);

    const Index size = shape.height.output * shape.width.output * filters;
    std::vector<std::int32_t> bias(filters);
    for (std::int32_t& value : bias) value = static_cast<std::int32_t>(between(-9999, 9999));
    const std::vector<float> scales = reals(filters, 1e-4F, 2e-3F);
    const std::vector<float> residual = reals(size);
    Lines weights = in.packed();
    kernels::IntegerProduct product{.shape = shape,
                                    .input = in.input.bytes.data(),
                                    .is_signed = in.input.is_signed,
                                    .zero = in.zero,
                                    .weights = weights.data(),
                                    .bias = bias.data(),
                                    .scales = {scales.data()},
                                    .offsets = residual.data(),
                                    .levels = {-3, -100, 127}};
    product.epilogue = {{{{kernels::Epilogue::Kind::add, residual.data()}}},
                        1,
                        real_table.unary(kernels::Unary::neg)};
    const auto compute = [&](DType dtype, void* output) {
      product.dtype = dtype;
      product.output = output;
      const Index columns = shape.layout().columns;
      const Index row = between(0, shape.height.output);
      const Index column = between(0, columns / kernels::panel_columns) * kernels::panel_columns;
      for (const kernels::Range rows : {kernels::Range{0, row}, {row, shape.height.output}}) {
        for (const kernels::Range part : {kernels::Range{0, column}, {column, columns}}) {
          product.rows = rows;
          product.columns = part;
          if (rows.size() > 0)
            table.multiply(product, Lines(table.scratch_bytes(shape, rows.size())).data());
        }
      }
    };
    std::vector<std::int32_t> sums(size);
    std::vector<float> scaled(size);
    std::vector<std::int8_t> rounded(size);
    compute(i32, sums.data());
    compute(f32, scaled.data());
    compute(DType::u8, rounded.data());
    for (Index i = 0; i < size; ++i) {
      const int sum = in.sum_at(i / filters, i % filters) + bias[i % filters];
      const volatile float real = static_cast<float>(sum) * scales[i % filters];  // Never fused.
      ASSERT_EQ(sums[i], sum) << i;
      ASSERT_EQ(scaled[i], -(real + residual[i])) << i;
      ASSERT_EQ(rounded[i], rounded_level(real + residual[i % filters], product.levels)) << i;
    }
  }
}

float widened_half(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const float size = std::ldexp(static_cast<float>((bits & 1023) + (exponent > 0 ? 1024 : 0)),
                                std::max(exponent, 1) - 25);
  return bits >= 0x8000 ? -size : size;
}

/// Random weights of some format, and what they stand for.
struct NarrowWeights {
  kernels::WeightPanels layout;
  std::vector<float> widened;
  Lines packed;
};

class WeightKernel : public QuantizedKernel {
 protected:
  NarrowWeights random_weights(WeightFormat format) {
    const kernels::WeightPanels layout{format, between(1, 300), between(1, 150), 8 * between(1, 8),
                                       is_scaled(format) && sometimes()};
    const Index columns = layout.columns;
    NarrowWeights made{layout, std::vector<float>(layout.depth * columns),
                       Lines(layout.panels() * layout.panel_bytes())};
    const int bits = format == WeightFormat::bits4 ? 4 : 8;
    const LevelBytes steps = levels(layout.depth * columns, sometimes(), bits);
    const LevelBytes zeros = levels(layout.blocks() * columns, steps.is_signed, bits);
    const std::vector<float> scales = reals(layout.blocks() * columns, -0.1F, 0.1F);
    const Index zero_stride = layout.has_block_zeros ? columns : 0;
    std::vector<std::uint16_t> halves(made.widened.size());
    for (Index i = 0; i < std::ssize(halves); ++i) {
      const Index block = i / columns / layout.block;
      halves[i] = static_cast<std::uint16_t>(between(0, 0x43ff) + (sometimes() ? 0x8000 : 0));
      if (is_scaled(format)) {
        made.widened[i] =
            static_cast<float>(steps[i] - zeros[(block * zero_stride) + (i % columns)]) *
            scales[(block * columns) + (i % columns)];
      } else {
        made.widened[i] = format == WeightFormat::f16
                              ? widened_half(halves[i])
                              : std::bit_cast<float>(std::uint32_t{halves[i]} << 16);
      }
    }
    const void* stored =
        is_scaled(format) ? static_cast<const void*>(steps.bytes.data()) : halves.data();
    const kernels::WeightSource source{{stored, columns, 1},
                                       {scales.data(), columns, 1},
                                       {zeros.bytes.data(), zero_stride, 1},
                                       steps.is_signed};
    for (Index panel = 0; panel < layout.panels(); ++panel)
      pack_panel(layout, panel, source, made.packed.data());
    return made;
  }

  /// Computes the product in four parts, and adds `bias`.
  template <class Multiply>
  std::vector<float> in_parts(NarrowWeights& weights, const std::vector<float>& x,
                              const std::vector<float>& bias, Multiply multiply) {
    const Index rows = std::ssize(x) / weights.layout.depth;
    const Index columns = weights.layout.columns;
    std::vector<float> y(rows * columns);
    const Index row = between(0, rows);
    const Index column = between(0, columns / kernels::panel_columns) * kernels::panel_columns;
    for (const kernels::Range some_rows : {kernels::Range{0, row}, {row, rows}}) {
      for (const kernels::Range part : {kernels::Range{0, column}, {column, columns}}) {
        multiply({weights.layout,
                  some_rows,
                  part,
                  x.data(),
                  weights.packed.data(),
                  y.data(),
                  {{{{kernels::Epilogue::Kind::add_columns, bias.data()}}}, 1}});
      }
    }
    return y;
  }
};

TEST_P(WeightKernel, NarrowWeightsGiveTheProductWithTheirWidenedValues) {
  for (int trial = 0; trial < 120; ++trial) {
    SCOPED_TRACE(trial);
    NarrowWeights weights = random_weights(static_cast<WeightFormat>(trial % 4));
    const auto [depth, columns] = std::pair(weights.layout.depth, weights.layout.columns);
    const std::vector<float> x = reals(between(1, 15) * depth);
    const std::vector<float> bias = reals(columns);
    const std::vector<float> y = in_parts(weights, x, bias, real_table.multiply_weights);
    ASSERT_EQ(y, in_parts(weights, x, bias, real_table.multiply_weights)) << "divided otherwise";
    for (Index i = 0; i < std::ssize(y); ++i) {
      double sum = bias[i % columns];
      double size = 1;
      for (Index k = 0; k < depth; ++k) {
        const double term =
            double{x[(i / columns * depth) + k]} * weights.widened[(k * columns) + (i % columns)];
        sum += term;
        size += std::abs(term);
      }
      ASSERT_NEAR(y[i], sum, 1e-6 * size) << i;
    }
  }
}

TEST_P(WeightKernel, RoundedRowsGiveTheProductOfTheirRoundedValues) {
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    NarrowWeights weights = random_weights(WeightFormat::bits4);
    const kernels::WeightPanels& layout = weights.layout;
    const auto multiply = [&](const kernels::WeightProduct& product) {
      table.multiply_rounded(product,
                             Lines(product.rows.size() * rounded_row_bytes(layout)).data());
    };
    // Each block is whole steps of a scale of its own, but for what rounding takes away.
    std::vector<float> steps(between(1, 15) * layout.depth);
    std::vector<float> x(steps.size());
    for (Index i = 0; i < std::ssize(x); ++i) {
      const Index k = i % layout.depth;
      const bool is_first = k % layout.block == 0;
      const float scale =
          std::ldexp(1.F, -static_cast<int>(((i / layout.depth) + (k / layout.block)) % 9));
      steps[i] = scale * static_cast<float>(is_first ? -127 : between(-126, 126));
      x[i] = steps[i] + (is_first ? 0 : scale * reals(1, -0.45F, 0.45F)[0]);
    }
    const std::vector<float> bias = reals(layout.columns);
    const std::vector<float> y = in_parts(weights, x, bias, multiply);
    ASSERT_EQ(y, in_parts(weights, x, bias, multiply)) << "divided otherwise";
    const std::vector<float> wanted = in_parts(weights, steps, bias, real_table.multiply_weights);
    for (Index i = 0; i < std::ssize(y); ++i) ASSERT_NEAR(y[i], wanted[i], 2e-3) << i;

    x.back() = NAN;
    const std::vector<float> spoilt = in_parts(weights, x, bias, multiply);
    ASSERT_EQ(std::ranges::count_if(spoilt, [](float value) { return std::isnan(value); }),
              layout.columns);
  }
}

std::string name_of_set(const testing::TestParamInfo<KernelSet>& set) {
  return std::string(to_string(set.param.isa)) + (set.param.has_dot_products ? "_dot" : "");
}

INSTANTIATE_TEST_SUITE_P(Isas, QuantizedKernel, testing::ValuesIn(supported_kernel_sets()),
                         name_of_set);
INSTANTIATE_TEST_SUITE_P(Isas, WeightKernel, testing::ValuesIn(supported_kernel_sets()),
                         name_of_set);

}  // namespace
}  // namespace troupe::test
