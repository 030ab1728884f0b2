#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "kernels/cpu/convert.hpp"
#include "kernels/cpu/winograd.hpp"
#include "tests/support/isas.hpp"

// The f32 kernels of each instruction set against those of f64, which use none of its instructions.
namespace troupe::test {
namespace {

using kernels::Index;

class AgainstF64 : public testing::TestWithParam<kernels::Isa> {
 protected:
  /// `compute(table, x, y)` is given `inputs` random numbers, and must write `outputs` numbers.
  template <class Compute>
  void expect_alike(Index inputs, Index outputs, double tolerance, Compute compute) {
    std::vector<float> x(inputs);
    for (float& value : x) value = std::uniform_real_distribution(-2.F, 2.F)(random);
    const std::vector<double> wide_x(x.begin(), x.end());
    std::vector<float> got(outputs, 7);
    std::vector<double> wanted(outputs, -7);
    compute(kernels::arithmetic(GetParam(), f32), std::as_const(x).data(), got.data());
    compute(kernels::arithmetic(GetParam(), f64), wide_x.data(), wanted.data());
    for (Index i = 0; i < outputs; ++i) {
      if (std::isnan(wanted[i]) && std::isnan(got[i])) continue;
      ASSERT_NEAR(got[i], wanted[i], tolerance * (1 + std::abs(wanted[i]))) << "element " << i;
    }
  }

  std::mt19937 random{2};
};

TEST_P(AgainstF64, EveryUnaryFunction) {
  for (int kind = 0; kind <= static_cast<int>(kernels::Unary::atanh); ++kind) {
    SCOPED_TRACE(kind);
    expect_alike(203, 203, 1e-5, [&](const kernels::Arithmetic& table, const auto* x, auto* y) {
      table.unary(static_cast<kernels::Unary>(kind))(x, y, 203);
    });
  }
}

TEST_P(AgainstF64, SoftmaxAndReductionsOfEveryShortLength) {
  for (Index length = 1; length < 40; ++length) {
    SCOPED_TRACE(length);
    expect_alike(5 * length, (5 * length) + 5 + length, 1e-5,
                 [&](const kernels::Arithmetic& table, const auto* x, auto* y) {
                   table.reduce(kernels::Reducer::sum)(x, y, {5, length, 1}, 1);
                   table.reduce(kernels::Reducer::max)(x, y + 5, {1, 5, length}, length);
                   table.softmax(x, y + 5 + length, 5, length, false);
                 });
  }
}

TEST_P(AgainstF64, Attention) {
  constexpr Index size = 22;
  for (const Index length : {1, 3, 7, 18, 37, 101}) {
    SCOPED_TRACE(length);
    const Index each = length * size;
    expect_alike(3 * each, each, 1e-5,
                 [&](const kernels::Arithmetic& table, const auto* x, auto* y) {
                   const kernels::Attention task{.queries = length,
                                                 .keys = length,
                                                 .key_size = size,
                                                 .value_size = size,
                                                 .scale = 0.25,
                                                 .causal = length % 3 == 1,
                                                 .q = {x, 0, size},
                                                 .k = {x + each, 0, size},
                                                 .v = {x + (2 * each), 0, size}};
                   std::vector<std::byte> scratch(table.attention.scratch_bytes(task));
                   table.attention.attend(task, {0, length}, {y, 0, size}, scratch.data());
                 });
  }
}

TEST_P(AgainstF64, WinogradsConvolution) {
  if (kernels::arithmetic(GetParam(), f32).winograd.transform_input == nullptr)
    GTEST_SKIP() << "this instruction set has no such kernels";
  constexpr kernels::Slide slide{.input = 7, .output = 7, .size = 3, .padding = 1};
  constexpr kernels::ConvolutionShape shape{slide, slide, 18, 35};
  constexpr Index pixels = slide.input * slide.input;
  const auto directly = [&](const kernels::Arithmetic& table, const double* x, double* y) {
    const kernels::Convolution direct(table, 8, shape, 7, std::pmr::get_default_resource());
    std::vector<std::byte> scratch(direct.scratch_bytes());
    direct.convolve(x, x + (pixels * shape.channels), y, {}, 0, 0, {0, shape.filters},
                    scratch.data());
  };
  for (const Index side : {2, 4}) {
    const auto by_tiles = [&](const kernels::Arithmetic& table, const float* x, float* y) {
      using kernels::Winograd;
      std::vector<float> planes(Winograd::filter_size(side, shape.channels, shape.filters));
      Winograd::transform_filter(
          table, 4, {side, shape.channels, {0, shape.channels}, shape.filters, shape.filters}, 0,
          x + (pixels * shape.channels), planes.data());
      const Winograd winograd(table, 4, shape, side);
      std::vector<std::byte> scratch(winograd.convolve_scratch_bytes());
      winograd.convolve(x, planes.data(), y, {}, {0, winograd.tiles_per_image()}, {0, 1},
                        scratch.data());
    };
    expect_alike((pixels + (9 * shape.filters)) * shape.channels, pixels * shape.filters, 2e-4,
                 [&]<class T>(const kernels::Arithmetic& table, const T* x, T* y) {
                   if constexpr (std::same_as<T, float>) {
                     by_tiles(table, x, y);
                   } else {
                     directly(table, x, y);
                   }
                 });
  }
}

TEST_P(AgainstF64, CastsOfEveryHalfAndOfItsNeighbours) {
  std::vector<std::uint16_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  const Index count = std::ssize(halves);
  const auto cast = kernels::arithmetic(GetParam(), f32).cast;
  for (const DType dtype : {f16, bf16}) {
    std::vector<float> wide(count);
    std::vector<double> exact(count);
    cast(dtype, f32)(halves.data(), wide.data(), count);
    kernels::cast(dtype, f64)(halves.data(), exact.data(), count);
    ASSERT_TRUE(std::ranges::equal(wide, exact, [](double a, double b) {
      return a == b || (std::isnan(a) && std::isnan(b));
    }));
    for (Index i = 0; i < count; ++i) exact[i] = wide[i] *= 1.37F;
    std::vector<std::uint16_t> got(count);
    std::vector<std::uint16_t> wanted(count);
    cast(f32, dtype)(wide.data(), got.data(), count);
    kernels::cast(f64, dtype)(exact.data(), wanted.data(), count);
    EXPECT_TRUE(got == wanted);
  }
}

TEST(FlushDenormals, LastsAsLongAsItsObject) {
  const auto halved = [] {
    const float least = std::numeric_limits<float>::min();
    const float two = 2;
    std::uint32_t bits = 0;
    kernels::arithmetic(kernels::widest_isa(), f32)
        .binary(kernels::Binary::div)({&least}, {&two}, &bits, 1);
    return bits;
  };
  {
    const kernels::FlushDenormals flush;
    EXPECT_EQ(halved(), 0U);
  }
  EXPECT_EQ(halved(), 1U << 22U);
}

INSTANTIATE_TEST_SUITE_P(Isas, AgainstF64, testing::ValuesIn(supported_isas()),
                         [](const auto& test) { return std::string(to_string(test.param)); });

}  // namespace
}  // namespace troupe::test
