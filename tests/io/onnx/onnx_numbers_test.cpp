// Single ONNX ops at the edges of their types, against values worked out from the standard.
#include <cmath>
#include <numeric>

#include "tests/io/onnx/one_node.hpp"

namespace troupe::test {
namespace {

/// If its parameter is true, the operands are fed, and the axes of the first are open. Otherwise
/// they are constants.
class OnnxNumbers : public testing::TestWithParam<bool> {
 protected:
  using Attribute = detail::onnx::Attribute;
  using Limits = std::numeric_limits<std::int64_t>;

  static constexpr std::int64_t large = 1'700'000'000'123'456'789;  // A double cannot hold it.
  static constexpr float infinity = std::numeric_limits<float>::infinity();

  static Tensor longs(std::initializer_list<std::int64_t> values) { return tensor(values); }
  static Tensor one(std::int64_t value) { return scalar(value); }

  /// A null operand is left out.
  static Tensor run(const std::string& op, const std::vector<Tensor>& operands,
                    std::map<std::string, Attribute, std::less<>> attributes = {}) {
    return run_node({.op = op, .attributes = std::move(attributes)}, operands, GetParam(), 21);
  }
};

TEST_P(OnnxNumbers, CountsAndTablesBesideF16KeepTheirDigits) {
  constexpr std::int64_t many = 70'000;  // In f16 it would be infinite.
  EXPECT_TRUE(is_same(run("NegativeLogLikelihoodLoss",
                          {Tensor::full({f16, {many, 1}}, -2), Tensor::full({i64, {many}}, 0)}),
                      scalar(Float16(2))));
  EXPECT_TRUE(is_same(run("Pow", {scalar(Float16(-1)), one(2049)}), scalar(Float16(-1))));
  const Tensor spectrum = tensor({8.F, 0.F}, {1, 2, 1}).cast(f16);
  EXPECT_TRUE(is_near(run("DFT", {spectrum}, {{"inverse", {.integers = {1}}}}),
                      tensor({4.F, 0.F, 4.F, 0.F}, {1, 2, 2}).cast(f16)));
}

TEST_P(OnnxNumbers, PaddingHoldsTheVeryInteger) {
  EXPECT_TRUE(is_same(run("Pad", {longs({5}), longs({0, 1}), one(large)}), longs({5, large})));

  const Value x = Graph().input("x", i64, {1});
  const Scratch scratch;
  write_onnx(scratch / "pad.onnx",
             {.inputs = {{"x", x}}, .outputs = {{"y", pad(x, {1}, {0}, large)}}}, {});
  const Runtime runtime({.threads = 1});
  const Predictor predictor(runtime, read_onnx(scratch / "pad.onnx"));
  EXPECT_TRUE(is_same(predictor.run({{"x", longs({5})}}).at("y"), longs({large, 5})));
}

TEST_P(OnnxNumbers, PaddingCropsBeforeItRepeats) {
  const auto padded = [](const char* mode, std::int64_t before, std::int64_t after) {
    return run("Pad", {longs({1, 2, 3, 4, 5}), longs({before, after})},
               {{"mode", {.texts = {mode}}}});
  };
  EXPECT_TRUE(is_same(padded("wrap", -2, 2), longs({3, 4, 5, 3, 4})));
  EXPECT_TRUE(is_same(padded("wrap", 4, -2), longs({3, 1, 2, 3, 1, 2, 3})));
  EXPECT_TRUE(is_same(padded("reflect", -3, 3), longs({4, 5, 4, 5, 4})));
  EXPECT_TRUE(is_same(padded("edge", 1, -3), longs({1, 1, 2})));
  EXPECT_FAILS(Errc::shape_mismatch, "nothing to repeat", padded("wrap", -5, 1));
}

TEST_P(OnnxNumbers, ARangeOfIntegersIsExact) {
  const auto range = [](std::int64_t start, std::int64_t limit, std::int64_t step) {
    return run("Range", {one(start), one(limit), one(step)});
  };
  EXPECT_TRUE(is_same(range(large, large + 5, 2), longs({large, large + 2, large + 4})));
  EXPECT_TRUE(is_same(range(large, large - 4, -2), longs({large, large - 2})));
  EXPECT_TRUE(is_same(range(Limits::min(), Limits::max(), Limits::max()),
                      longs({Limits::min(), -1, Limits::max() - 1})));
  EXPECT_TRUE(is_same(range(Limits::max(), -2, Limits::min()), longs({Limits::max(), -1})));
  EXPECT_EQ(range(large, large, 1).size(), 0);
  EXPECT_EQ(range(Limits::max(), Limits::min(), 1).size(), 0);
  EXPECT_EQ(range(0, 5, -1).size(), 0);
  EXPECT_FAILS(Errc::shape_mismatch, "step", range(0, 5, 0));
}

TEST_P(OnnxNumbers, PowersOfIntegersAreExact) {
  constexpr std::int64_t three_to_39 = 4'052'555'153'018'976'267;
  EXPECT_TRUE(is_same(run("Pow", {longs({3, large, -1, 2}), longs({39, 1, -large, -1})}),
                      longs({three_to_39, large, -1, 0})));
  EXPECT_TRUE(is_same(run("Pow", {longs({3, large, 49, 8}), tensor({39.F, 1.F, 0.5F, 0.F})}),
                      longs({three_to_39, large, 7, 1})));
  EXPECT_TRUE(is_same(run("Pow", {tensor({-1.F, -1.F, -2.F}), longs({large, large + 1, 3})}),
                      tensor({-1.F, 1.F, -8.F})));
}

TEST_P(OnnxNumbers, ReductionsOfIntegersAreExactAndCutTowardZero) {
  const auto reduces = [](const char* op, const Tensor& x, std::int64_t wanted) {
    return is_same(run(op, {x}), longs({wanted}));
  };
  EXPECT_TRUE(reduces("ReduceMean", Tensor::full({i64, {11}}, large), large));
  EXPECT_TRUE(reduces("ReduceMean", longs({-large, -large - 3}), -large - 1));
  EXPECT_TRUE(reduces("ReduceMean", longs({6, -1}), 2));
  EXPECT_TRUE(reduces("ReduceMean", longs({-6, 1}), -2));
  EXPECT_TRUE(reduces("ReduceL2", longs({3, -4}), 5));
  EXPECT_TRUE(reduces("ReduceL2", longs({0, 0}), 0));
  // The squares add up to one less than the square of 2 * 10^10 + 1.
  EXPECT_TRUE(reduces("ReduceL2", longs({20'000'000'000, 200'000}), 20'000'000'000));
  EXPECT_TRUE(reduces("ReduceLogSum", longs({large, 21 - large}), 3));
  EXPECT_TRUE(reduces("ReduceLogSumExp", longs({large, large, large, Limits::min()}), large + 1));
  EXPECT_TRUE(reduces("ReduceLogSumExp", longs({-5, -5}), -4));
}

TEST_P(OnnxNumbers, CeluTakesAnyAlpha) {
  for (const float alpha : {-2.F, 0.5F}) {
    EXPECT_TRUE(is_near(run("Celu", {tensor({-1.F, 0.F, 1.F})}, {{"alpha", {.reals = {alpha}}}}),
                        tensor({alpha * std::expm1(-1 / alpha), 0.F, 1.F})));
  }
}

TEST_P(OnnxNumbers, ResizingKeepsAnEvenImageOfIntegersEven) {
  const std::vector<std::pair<DType, std::int64_t>> cases{
      {u8, 255}, {u8, 77}, {i32, 2'000'000'001}, {i64, large}, {i64, -large}};
  for (const auto& [dtype, value] : cases) {
    for (const char* mode : {"linear", "cubic"}) {
      const Tensor y =
          run("Resize", {Tensor::full({dtype, {37, 11}}, value), {}, {}, longs({16, 23})},
              {{"mode", {.texts = {mode}}}, {"antialias", {.integers = {1}}}});
      EXPECT_TRUE(is_same(y, Tensor::full({dtype, {16, 23}}, value))) << mode << ' ' << value;
    }
  }
}

TEST_P(OnnxNumbers, ResizingRoundsBytesAndReadsNoPixelOfZeroWeight) {
  const auto resized = [](const Tensor& x, std::int64_t length) {
    return run("Resize", {x, {}, {}, longs({length})},
               {{"mode", {.texts = {"linear"}}},
                {"coordinate_transformation_mode", {.texts = {"align_corners"}}}});
  };
  EXPECT_TRUE(
      is_same(resized(tensor<std::uint8_t>({0, 10}), 4), tensor<std::uint8_t>({0, 3, 7, 10})));
  const Tensor y = resized(tensor({1.F, 3.F, infinity}), 5);
  EXPECT_TRUE(is_same(y.rows(0, 4), tensor({1.F, 2.F, 3.F, infinity})));
}

TEST_P(OnnxNumbers, ATransposedConvolutionSpreadsAPixelOverItsWindowAlone) {
  std::mt19937 random(5);
  const auto up_to = [&](std::int64_t most) {
    return std::uniform_int_distribution<std::int64_t>(1, most)(random);
  };
  for (int trial = 0; trial < 30; ++trial) {
    SCOPED_TRACE(trial);
    const detail::Dims strides{up_to(4), up_to(3)};
    const detail::Dims dilations{up_to(3), up_to(4)};
    const std::int64_t groups = up_to(2);
    const Tensor filter = random_tensor(random, {f32, {groups, 2, up_to(5), up_to(3)}});
    std::vector<double> pixels = as_doubles(random_tensor(random, {f32, {groups * 12}}));
    pixels[5] = std::numeric_limits<double>::infinity();
    const Tensor y = run("ConvTranspose", {from_doubles(pixels, {f32, {1, groups, 3, 4}}), filter},
                         {{"strides", {.integers = strides}},
                          {"dilations", {.integers = dilations}},
                          {"group", {.integers = {groups}}}});

    const Shape& window = filter.shape();
    std::vector<double> wanted(y.size());
    for (std::int64_t at = 0; at < filter.size(); ++at) {
      const std::int64_t channel = at / window[3] / window[2];
      for (std::int64_t i = 0; i < 12; ++i) {
        const auto row = (i / 4 * strides[0]) + (at / window[3] % window[2] * dilations[0]);
        const auto column = (i % 4 * strides[1]) + (at % window[3] * dilations[1]);
        wanted.at((((channel * y.shape()[2]) + row) * y.shape()[3]) + column) +=
            pixels[(channel / 2 * 12) + i] * filter.values<float>()[at];
      }
    }
    EXPECT_TRUE(is_near(y, from_doubles(wanted, y.type())));
  }
}

TEST_P(OnnxNumbers, ResizingLeavesAnAxisOfTheSameLengthAlone) {
  const Tensor x = tensor({1.F, infinity, 3.F});
  for (const char* mode : {"linear", "cubic"})
    EXPECT_TRUE(is_same(run("Resize", {x, {}, tensor({1.F})}, {{"mode", {.texts = {mode}}}}), x));
}

TEST_P(OnnxNumbers, PoolingReadsThePixelsUnderEachWindow) {
  std::mt19937 random(2);
  const auto between = [&](std::int64_t least, std::int64_t most) {
    return std::uniform_int_distribution(least, most)(random);
  };
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    const std::int64_t length = between(1, 7);
    const std::int64_t size = between(1, 4);
    const std::int64_t stride = between(1, 3);
    const bool is_same_size = trial % 5 == 0;
    const std::int64_t needed =
        std::max<std::int64_t>(0, ((length - 1) / stride * stride) + size - length);
    const std::int64_t before = is_same_size ? needed / 2 : between(0, size - 1);
    const std::int64_t after =
        is_same_size ? needed - before : (trial % 3 == 0 ? between(0, size - 1) : before);
    const std::int64_t rounds_up = is_same_size ? 0 : between(0, 1);
    const std::int64_t counts_padding = between(0, 1);
    const Tensor x = random_tensor(random, {f32, {1, 1, length}});
    const auto pooled = [&](const char* op) {
      return run(op, {x},
                 {{"kernel_shape", {.integers = {size}}},
                  {"strides", {.integers = {stride}}},
                  {"pads", {.integers = {before, after}}},
                  {"auto_pad", {.texts = {is_same_size ? "SAME_UPPER" : "NOTSET"}}},
                  {"ceil_mode", {.integers = {rounds_up}}},
                  {"count_include_pad", {.integers = {counts_padding}}}});
    };

    std::vector<double> maxima;
    std::vector<double> averages;
    const std::int64_t last_end = length + after + (rounds_up * (stride - 1));
    for (std::int64_t start = -before; start + size <= last_end && start < length;
         start += stride) {
      const std::int64_t first = std::max<std::int64_t>(0, start);
      const std::span pixels =
          x.values<float>().subspan(first, std::min(start + size, length) - first);
      const std::int64_t count =
          counts_padding != 0 ? std::min(size, length + after - start) : std::ssize(pixels);
      maxima.push_back(std::ranges::max(pixels));
      averages.push_back(std::accumulate(pixels.begin(), pixels.end(), 0.) /
                         static_cast<double>(count));
    }
    if (maxima.empty()) {
      EXPECT_FAILS(Errc::shape_mismatch, "does not fit", pooled("MaxPool"));
      continue;
    }
    const TensorType type{f32, {1, 1, std::ssize(maxima)}};
    EXPECT_TRUE(is_same(pooled("MaxPool"), from_doubles(maxima, type)));
    EXPECT_TRUE(is_near(pooled("AveragePool"), from_doubles(averages, type)));
  }
}

TEST_P(OnnxNumbers, AReductionTakesAnyAxesInAnyOrder) {
  std::mt19937 random(4);
  const Tensor x = random_tensor(random, {f64, {2, 3, 1, 4, 2}});
  for (int trial = 0; trial < 10; ++trial) {
    std::vector axes{0, 1, -3, 3, -1};
    std::ranges::shuffle(axes, random);
    axes.resize(1 + (trial % 5));
    const Tensor listed = tensor(detail::Dims(axes.begin(), axes.end()), {std::ssize(axes)});
    EXPECT_TRUE(is_near(run("ReduceMean", {x, listed}, {{"keepdims", {.integers = {0}}}}),
                        evaluate(mean(Graph().constant(x), axes))));
  }
  const Tensor empty = Tensor::full({f32, {2, 0}}, 0);
  EXPECT_TRUE(is_same(run("ReduceProd", {empty, longs({1})}), Tensor::full({f32, {2, 1}}, 1)));
  EXPECT_TRUE(
      is_same(run("ReduceMax", {empty, longs({1})}), Tensor::full({f32, {2, 1}}, -infinity)));
}

TEST_P(OnnxNumbers, BadParametersAreRefusedWithTheirReason) {
  const Tensor x = Tensor::full({f32, {2, 1}}, 1);
  EXPECT_FAILS(Errc::shape_mismatch, "twice", run("ReduceSum", {x, longs({1, -1})}));
  EXPECT_FAILS(Errc::shape_mismatch, "axis", run("CumSum", {x, one(2)}));
  EXPECT_FAILS(Errc::shape_mismatch, "length 1", run("Squeeze", {x, longs({0})}));
  EXPECT_FAILS(Errc::shape_mismatch, "negative", run("Tile", {x, longs({1, -1})}));
  EXPECT_FAILS(Errc::shape_mismatch, "out of range", run("Pad", {x, longs({-2, 0, -1, 0})}));
  EXPECT_FAILS(Errc::shape_mismatch, "out of range",
               run("Pad", {x, longs({Limits::max(), 0, 1, 0})}));
  EXPECT_FAILS(Errc::shape_mismatch, "negative", run("Resize", {x, {}, {}, longs({2, -1})}));
}

TEST_P(OnnxNumbers, ConcatenationDropsAVectorOnlyIfItIsEmpty) {
  const Tensor x = Tensor::full({f32, {2, 3}}, 1);
  EXPECT_TRUE(is_same(run("Concat", {Tensor::full({f32, {0}}, 0), x}), x));
  EXPECT_FAILS(Errc::shape_mismatch, "same rank", run("Concat", {Tensor::full({f32, {3}}, 0), x}));
}

INSTANTIATE_TEST_SUITE_P(, OnnxNumbers, testing::Bool());

}  // namespace
}  // namespace troupe::test
