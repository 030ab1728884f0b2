#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <span>

#include "kernels/core/strips.hpp"
#include "kernels/device/host.hpp"
#include "tests/support/isas.hpp"

namespace troupe::test {
namespace {

using kernels::Index;
using PostOpKind = kernels::Epilogue::Kind;

double after_post_op(PostOpKind kind, double x, double of_column, double of_element) {
  switch (kind) {
    case PostOpKind::relu: return std::max(x, 0.0);
    case PostOpKind::add_columns: return x + of_column;
    case PostOpKind::subtract_columns: return x - of_column;
    case PostOpKind::multiply_columns: return x * of_column;
    case PostOpKind::add: return x + of_element;
    case PostOpKind::relu_gate: return of_element > 0 ? x : 0;
    case PostOpKind::tanh_gate: break;
  }
  return x * (1 - (of_element * of_element));
}

/// `sizes` are the rows, the columns and the depth.
kernels::Product product_of(std::array<Index, 3> sizes, const std::vector<float>& a,
                            bool transpose_a, const std::vector<float>& b, bool transpose_b,
                            std::vector<float>& c, Index stride) {
  const auto [m, n, k] = sizes;
  return {.rows = m,
          .columns = n,
          .depth = k,
          .a = a.data(),
          .a_rows = {.stride = transpose_a ? 1 : k},
          .a_depth = {.stride = transpose_a ? m : 1},
          .b = b.data(),
          .b_depth_stride = transpose_b ? 1 : n,
          .b_column_stride = transpose_b ? k : 1,
          .c = c.data(),
          .c_row_stride = stride};
}

class Arithmetic : public testing::TestWithParam<kernels::Isa> {
 protected:
  std::vector<float> random_floats(Index count, float low = -1, float high = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = std::uniform_real_distribution(low, high)(random);
    return values;
  }
  Index between(Index low, Index high) { return std::uniform_int_distribution(low, high)(random); }

  const kernels::Arithmetic& table = kernels::arithmetic(GetParam(), f32);
  std::mt19937 random{1};
};

TEST_P(Arithmetic, ProductsOfAnyShapeMatchThreeLoopsAndWriteNothingElse) {
  for (int trial = 0; trial < 250; ++trial) {
    const bool is_narrow = trial % 3 == 0;
    const Index m = between(1, is_narrow ? 300 : 20);
    const Index n = between(1, is_narrow ? 5 : 140);
    const Index k = trial % 10 == 0 ? between(300, 700) : between(0, 40);
    const Index stride = n + between(0, 3);
    const bool transpose_a = between(0, 1) == 1;
    const bool transpose_b = between(0, 1) == 1;
    const std::vector<float> a = random_floats(m * k);
    const std::vector<float> b = random_floats(k * n);
    const std::vector<float> bias = random_floats(n);
    const std::vector<float> gate = random_floats(m * stride);
    const std::vector<float> before = random_floats(m * stride);
    std::vector<float> c = before;
    kernels::Product product = product_of({m, n, k}, a, transpose_a, b, transpose_b, c, stride);
    product.accumulate = between(0, 1) == 1;
    std::vector<float> packed(k * kernels::Strips{n}.padded());
    kernels::Epilogue& epilogue = product.epilogue;
    epilogue.count = static_cast<int>(between(0, 3));
    for (auto& [kind, operand] : epilogue.post_ops) {
      kind = static_cast<PostOpKind>(between(0, static_cast<Index>(PostOpKind::tanh_gate)));
      operand = kind < PostOpKind::add ? bias.data() : gate.data();
    }
    if (between(0, 1) == 1) epilogue.map = table.unary(kernels::Unary::neg);
    kernels::Product used = product;
    if (between(0, 1) == 1) {
      table.pack(product, packed.data());
      used.b = packed.data();
      used.b_is_packed = true;
    }
    table.multiply(used);

    std::vector<float> wanted = before;
    for (Index i = 0; i < m; ++i) {
      for (Index j = 0; j < n; ++j) {
        const Index at = (i * stride) + j;
        double total = product.accumulate ? before[at] : 0;
        for (Index d = 0; d < k; ++d) {
          total += double{a[(i * product.a_rows.stride) + (d * product.a_depth.stride)]} *
                   b[(d * product.b_depth_stride) + (j * product.b_column_stride)];
        }
        for (int post_op = 0; post_op < epilogue.count; ++post_op)
          total = after_post_op(epilogue.post_ops[post_op].kind, total, bias[j], gate[at]);
        wanted[at] = static_cast<float>(epilogue.map != nullptr ? -total : total);
      }
    }
    const auto is_near = [](float got, float exact) {
      return std::abs(got - exact) <= 5e-5 + (1e-5 * std::abs(exact));
    };
    ASSERT_TRUE(std::ranges::equal(c, wanted, is_near)) << "trial " << trial;
  }
}

TEST_P(Arithmetic, AnElementsBitsDoNotDependOnItsPlaceInTheCall) {
  constexpr Index size = 53;
  const std::vector<float> x = random_floats(size, 0.01F, 9);
  for (int kind = 0; kind <= static_cast<int>(kernels::Unary::atanh); ++kind) {
    const kernels::UnaryKernel kernel = table.unary(static_cast<kernels::Unary>(kind));
    std::vector<float> whole(size);
    std::vector<float> singly(size);
    kernel(x.data(), whole.data(), size);
    for (Index i = 0; i < size; ++i) kernel(&x[i], &singly[i], 1);
    EXPECT_TRUE(
        std::ranges::equal(std::as_bytes(std::span(whole)), std::as_bytes(std::span(singly))))
        << "kind " << kind;
  }
}

TEST_P(Arithmetic, ARowsBitsDoNotDependOnHowManyRowsAreInTheCall) {
  constexpr Index rows = 137;
  constexpr Index depth = 21;
  const std::vector<float> x = random_floats(rows * depth);
  for (Index length = 1; length < 15; ++length) {
    const auto by = [&](Index count) {
      std::vector<float> y(2 * rows * length);
      for (Index row = 0; row < rows; row += count) {
        table.softmax(&x[row * length], &y[row * length], count, length, true);
        table.multiply({.rows = count,
                        .columns = length,
                        .depth = depth,
                        .a = &x[row * depth],
                        .a_rows = {.stride = depth},
                        .a_depth = {.stride = 1},
                        .b = x.data(),
                        .b_depth_stride = length,
                        .c = &y[(rows + row) * length],
                        .c_row_stride = length});
      }
      return y;
    };
    EXPECT_EQ(by(rows), by(1)) << "length " << length;
  }
}

// The number of rows decides how many panels a tile spans, and how deep a block is.
TEST_P(Arithmetic, AFewRowsOfAWideProductHaveTheBitsThatTheyHaveAmongMany) {
  constexpr Index rows = 70;
  constexpr Index depth = 203;
  const std::vector<float> a = random_floats(rows * depth);
  for (const Index columns : {64, 72, 128, 129, 144, 145, 256, 272, 400}) {
    const std::vector<float> b = random_floats(depth * columns);
    const std::vector<float> bias = random_floats(columns);
    kernels::Product product{.columns = columns,
                             .depth = depth,
                             .a = a.data(),
                             .a_rows = {.stride = depth},
                             .a_depth = {.stride = 1},
                             .b = b.data(),
                             .b_depth_stride = columns,
                             .c_row_stride = columns,
                             .epilogue = {.post_ops = {{{PostOpKind::add_columns, bias.data()}}},
                                          .count = 1,
                                          .map = table.unary(kernels::Unary::gelu)}};
    const auto first_rows = [&](Index count) {
      std::vector<float> c(count * columns);
      product.rows = count;
      product.c = c.data();
      table.multiply(product);
      return c;
    };
    const std::vector<float> all = first_rows(rows);
    std::vector<float> packed(depth * kernels::Strips{columns}.padded());
    table.pack(product, packed.data());
    for (const bool is_packed : {false, true}) {
      product.b = is_packed ? packed.data() : b.data();
      product.b_is_packed = is_packed;
      for (const Index count : {1, 2, 3, 4, 7, 25}) {
        EXPECT_TRUE(std::ranges::equal(first_rows(count), std::span(all).first(count * columns)))
            << count << " by " << columns << (is_packed ? ", packed" : "");
      }
    }
  }
}

// Many rows have a kernel of their own, and a single row has not.
TEST_P(Arithmetic, AShallowProductHasTheBitsOfItsRowsTakenSingly) {
  using Kinds = std::vector<PostOpKind>;
  const std::array endings{Kinds{},
                           Kinds{PostOpKind::add_columns},
                           Kinds{PostOpKind::add_columns, PostOpKind::relu},
                           Kinds{PostOpKind::relu_gate},
                           Kinds{PostOpKind::tanh_gate},
                           Kinds{PostOpKind::add_columns, PostOpKind::tanh_gate}};
  for (int trial = 0; trial < 120; ++trial) {
    const Index m = between(12, 40);
    const Index n = between(5, 600);
    const Index k = 1 + (trial % 5);
    const Index stride = n + between(0, 3);
    const bool transpose_a = between(0, 1) == 1;
    const bool transpose_b = between(0, 1) == 1;
    const std::vector<float> a = random_floats(m * k);
    const std::vector<float> b = random_floats(k * n);
    const std::vector<float> operand = random_floats(m * stride);
    std::vector<float> together = random_floats(m * stride);
    std::vector<float> singly = together;
    kernels::Product product =
        product_of({m, n, k}, a, transpose_a, b, transpose_b, together, stride);
    for (const PostOpKind kind : endings[trial % endings.size()])
      product.epilogue.post_ops[product.epilogue.count++] = {kind, operand.data()};
    if (between(0, 1) == 1) product.epilogue.map = table.unary(kernels::Unary::tanh);
    table.multiply(product);
    for (Index i = 0; i < m; ++i) {
      kernels::Product row = product;
      row.rows = 1;
      row.a = &a[i * product.a_rows.stride];
      row.c = &singly[i * stride];
      row.epilogue = product.epilogue.from(0, i * stride * Index{sizeof(float)});
      table.multiply(row);
    }
    ASSERT_EQ(together, singly) << "trial " << trial;
  }
}

TEST_P(Arithmetic, ExpIsCloseOverItsWholeRange) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const auto exp = [&](std::vector<float> x) {
    table.unary(kernels::Unary::exp)(x.data(), x.data(), std::ssize(x));
    return x;
  };
  std::vector<float> x = random_floats(20'000, -87.33F, 88.72F);
  x.insert(x.end(), {-87.33F, 1e-10F, 88.5F, 88.72F});
  const std::vector<float> y = exp(x);
  for (std::size_t i = 0; i < x.size(); ++i)
    ASSERT_NEAR(y[i], std::exp(double{x[i]}), 2e-7 * std::exp(double{x[i]})) << x[i];
  EXPECT_EQ(exp({-infinity, -1e30F, -88, 0, 88.73F, 1e30F, infinity}),
            (std::vector<float>{0, 0, 0, 1, infinity, infinity, infinity}));
  EXPECT_TRUE(std::isnan(exp({std::numeric_limits<float>::quiet_NaN()})[0]));
}

TEST_P(Arithmetic, ActivationsAndTheirDerivativesMatchTheirDefinitions) {
  using kernels::Unary;
  std::vector<float> x = random_floats(2000, -10, 10);
  x.insert(x.end(), {-1e4, -100, 0, 100, 1e4});
  const auto check = [&](Unary function, Unary derivative, auto definition) {
    std::vector<float> y(x.size());
    std::vector<float> slope(x.size());
    table.unary(function)(x.data(), y.data(), std::ssize(x));
    table.unary(derivative)(x.data(), slope.data(), std::ssize(x));
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double at = x[i];
      ASSERT_NEAR(y[i], definition(at), 2e-6 * std::max(1.0, at)) << at;
      ASSERT_NEAR(slope[i], (definition(at + 1e-4) - definition(at - 1e-4)) / 2e-4, 4e-6) << at;
    }
  };
  check(Unary::gelu, Unary::gelu_derivative,
        [](double v) { return v * (1 + std::erf(v / std::numbers::sqrt2)) / 2; });
  check(Unary::gelu_tanh, Unary::gelu_tanh_derivative, [](double v) {
    return v * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (v + (0.044715 * v * v * v)))) / 2;
  });
  check(Unary::silu, Unary::silu_derivative, [](double v) { return v / (1 + std::exp(-v)); });
}

TEST_P(Arithmetic, TanhIsCloseOddAndNeverPastOne) {
  std::vector<float> x{0, std::numeric_limits<float>::infinity()};
  for (x.push_back(1e-20F); x.back() < 20;)
    x.push_back(x.back() * (x.back() < 4 ? 1.001F : 1.00001F));
  for (const float sign : {1.F, -1.F}) {
    for (float& one : x) one = std::copysign(one, sign);
    std::vector<float> y(x.size());
    table.unary(kernels::Unary::tanh)(x.data(), y.data(), std::ssize(x));
    EXPECT_EQ(y[1], sign);
    for (std::size_t i = 0; i < x.size(); ++i) {
      ASSERT_NEAR(y[i], std::tanh(double{x[i]}), 5e-7 * std::abs(y[i])) << x[i];
      ASSERT_TRUE(std::abs(y[i]) <= 1 && std::signbit(y[i]) == (sign < 0)) << x[i];
    }
  }
}

TEST_P(Arithmetic, ALongSumLosesLittle) {
  constexpr Index length = 3'000'000;
  const std::vector<float> tenths(length, 0.1F);
  const kernels::ReduceKernel sum = table.reduce(kernels::Reducer::sum);
  std::vector<float> totals(3);
  sum(tenths.data(), totals.data(), {1, length, 1}, 1);
  EXPECT_NEAR(totals[0], 300'000, 0.5);
  sum(tenths.data(), totals.data(), {1, length / 3, 3}, 3);
  EXPECT_NEAR(totals[2], 100'000, 0.2);
}

TEST(Strips, EachHalfOfThePartsHasHalfOfTheColumns) {
  const kernels::Strips strips{6 * kernels::Strips::width};
  for (const Index parts : {2, 4, 6}) EXPECT_EQ(strips.part(parts, parts / 2).begin, 192) << parts;
}

TEST(DeviceKernels, AnIntegerDivisionByZeroIsRefused) {
  namespace device = kernels::device;
  const kernels::Walk<2> walk(std::array<Index, 1>{1}, {});
  for (auto [function, a, b] :
       {std::tuple(kernels::Binary::div, 1, 0), {kernels::Binary::pow, 0, -1}}) {
    const device::Kernel kernel{i32, 1, device::Zip{function, walk}};
    ASSERT_TRUE(may_refuse(kernel));  // Or the engine gives the kernel nowhere to report it.
    int result = 0;
    device::Refusal refusal;
    run_on_host(kernel,
                {.in = {{{&a, 4}, {&b, 4}}}, .out = {&result, 4}, .refusal = &refusal, .tag = 7});
    EXPECT_EQ(refusal.tag, 7);
  }
}

INSTANTIATE_TEST_SUITE_P(Isas, Arithmetic, testing::ValuesIn(supported_isas()),
                         [](const auto& test) { return std::string(to_string(test.param)); });

}  // namespace
}  // namespace troupe::test
