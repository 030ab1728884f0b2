#include <gtest/gtest.h>

#include <troupe/autodiff.hpp>
#include <troupe/ops.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

using kernels::Index;

/// A convolution as a sum of one product for each tap and group.
Value convolve_by_slices(const Value& x, const Value& filter, const ConvOptions& options,
                         const Shape& out) {
  const Shape& f = filter.shape();
  const Value padded = pad(x, {0, options.padding[0], options.padding[1], 0},
                           {0, options.padding[0], options.padding[1], 0});
  const auto under_tap = [&](int i, Index tap) {
    const Index begin = tap * options.dilation[i];
    return Slice{1 + i, begin, begin + ((out[1 + i] - 1) * options.stride[i]) + 1,
                 options.stride[i]};
  };
  std::vector<Value> groups(options.groups);
  const Index filters = f[3] / options.groups;
  for (Index g = 0; g < options.groups; ++g) {
    for (Index i = 0; i < f[0]; ++i) {
      for (Index j = 0; j < f[1]; ++j) {
        const Value term = matmul(
            slice(padded, {under_tap(0, i), under_tap(1, j), {3, g * f[2], (g + 1) * f[2]}}),
            slice(filter, {{0, i, i + 1}, {1, j, j + 1}, {3, g * filters, (g + 1) * filters}}));
        groups[g] = groups[g] ? groups[g] + term : term;
      }
    }
  }
  return concat(groups, 3);
}

TEST(Conv2d, RandomShapesMatchASumOfProducts) {
  std::mt19937 random(2);
  const auto between = [&](Index low, Index high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  for (int trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    const bool many_bands = trial % 15 == 0;
    const bool is_one_row = trial % 2 == 1;
    const ConvOptions options{.stride = {between(1, 3), between(1, 3)},
                              .padding = {is_one_row ? 0 : between(0, 3), between(0, 3)},
                              .dilation = {between(1, 2), between(1, 2)},
                              .groups = between(1, 3)};
    const Index channels = many_bands ? 40 : between(1, 5);
    const Index side = many_bands ? 50 : 5;
    const Graph graph;
    const Index height = is_one_row ? 1 : side + between(0, 6);
    const Index width = (is_one_row ? side * side : side) + between(0, 6);
    const Value x = graph.constant(
        random_tensor(random, {f32, {between(1, 3), height, width, channels * options.groups}}));
    const Value filter =
        graph.constant(random_tensor(random, {f32,
                                              {is_one_row ? 1 : between(1, 3), between(1, 3),
                                               channels, between(1, 20) * options.groups}}));
    const Value fast = conv2d(x, filter, options);
    const Value plain = convolve_by_slices(x, filter, options, fast.shape());
    const Value weights = graph.constant(random_tensor(random, fast.type()));
    std::vector<Value> got = gradients(fast, {x, filter}, weights);
    std::vector<Value> wanted = gradients(plain, {x, filter}, weights);
    got.push_back(fast);
    wanted.push_back(plain);
    for (std::size_t i = 0; i < got.size(); ++i) {
      ASSERT_TRUE(is_near(evaluate(got[i]), evaluate(wanted[i]), {1e-4, 5e-4})) << "result " << i;
    }
  }
}

// With this many filters, the kernel leaves out the zeros between the pixels of the gradient.
TEST(Conv2d, TheInputGradientOfAStrideMatchesASumOfProducts) {
  std::mt19937 random(3);
  const auto between = [&](Index low, Index high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  for (int trial = 0; trial < 40; ++trial) {
    const ConvOptions options{.stride = {between(1, 4), between(1, 4)},
                              .padding = {between(0, 3), between(0, 3)},
                              .dilation = {between(1, 2), between(1, 2)},
                              .groups = between(1, 2)};
    const Index channels = between(1, 20);
    const Index side = trial % 10 == 0 ? 50 : 12;
    const Graph graph;
    const auto variable = [&](const char* name, const Shape& shape) {
      return graph.variable(name, random_tensor(random, {f32, shape}));
    };
    const Value x =
        variable("x", {2, side + between(0, 3), side + between(0, 3), channels * options.groups});
    const Value filter = variable(
        "filter", {between(1, 4), between(1, 4), channels, between(16, 21) * options.groups});
    const Value fast = conv2d(relu(x), filter, options);
    const Value plain = convolve_by_slices(relu(x), filter, options, fast.shape());
    const Value weights = variable("weights", fast.shape());
    ASSERT_TRUE(is_near(evaluate(gradients(fast, {x}, weights)[0]),
                        evaluate(gradients(plain, {x}, weights)[0]), {1e-4, 5e-4}))
        << "trial " << trial;
  }
}

TEST(Conv2d, RefusesWhatDoesNotFit) {
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, 4, 4, 3});
  const Value filter = graph.input("filter", f32, {3, 3, 3, 8});
  EXPECT_FAILS(Errc::shape_mismatch, "layout", conv2d(x, graph.input("other", f32, {3, 3, 2, 8})));
  EXPECT_FAILS(Errc::shape_mismatch, "conv2d", conv2d(x, filter, {.dilation = {2, 2}}));
  EXPECT_FAILS(Errc::shape_mismatch, "bias", conv2d(x, filter, graph.input("bias", f32, {3})));
  EXPECT_FAILS(Errc::invalid_argument, "conv2d", conv2d(x, filter, {.stride = {0, 1}}));
  EXPECT_FAILS(Errc::invalid_argument, "groups", conv2d(x, filter, {.groups = 3}));
  EXPECT_FAILS(Errc::invalid_argument, "padding", max_pool2d(x, {.padding = {2, 0}}));
}

TEST(Conv2d, RefusesAPaddedImageThatIsTooLargeToAddress) {
  const Graph graph;
  constexpr Index far = (Index{1} << 30) - 1;
  const ConvOptions options{.padding = {far, far}, .dilation = {far, far}};
  const Tensor image = Tensor::full({f32, {1, 2, 2, 1}}, 1);
  const Value filter = graph.constant(Tensor::full({f32, {3, 3, 1, 1}}, 1));
  EXPECT_FAILS(Errc::invalid_argument, "2^40", conv2d(graph.constant(image), filter, options));

  const Value x = graph.input("x", f32, {1, any_dim, any_dim, 1});
  const Value y = conv2d(x, filter, options);
  for (const Value& fetch : {y, gradients(sum(y), {x})[0], gradients(sum(y), {filter})[0]})
    EXPECT_FAILS(Errc::invalid_argument, "2^40", evaluate(fetch, {{x, image}}));
}

TEST(ChannelOperands, AreNeverBroadcastAcrossTheChannels) {
  const Graph graph;
  const auto ones = [&](const Shape& shape) {
    return graph.constant(Tensor::full({f32, shape}, 1));
  };
  const Value x = ones({1, 1, 1, 2});
  const Value v = ones({2});
  const Value open = graph.input("open", f32, {any_dim});
  for (const Value& fetch :
       {conv2d(x, ones({1, 1, 2, 2}), open), batch_norm(x, open, v, v, v).output,
        batch_norm(x, v, open, v, v).output, batch_norm(x, v, v, open, v).output,
        batch_norm(x, v, v, v, open).output, batch_norm(unsqueeze(open, 0), v, v, v, v).output,
        layer_norm(open, v, v)}) {
    EXPECT_FAILS(Errc::shape_mismatch, "", evaluate(fetch, {{open, tensor({1.F})}}));
    const Value slope = gradients(sum(fetch), {open})[0];
    EXPECT_EQ(evaluate(slope, {{open, tensor({1.F, 2.F})}}).shape(), Shape{2});
  }
  EXPECT_FAILS(Errc::shape_mismatch, "layer_norm", layer_norm(ones({2, 2}), ones({3, 2, 1}), v));
}

}  // namespace
}  // namespace troupe::test
