#include <cmath>
#include <numbers>

#include "tests/release/0.1/user.hpp"

namespace user {
namespace {

class Release01Ops : public OnAStage {
 protected:
  Value of(std::initializer_list<double> elements, const Shape& shape) const {
    return graph.constant(tensor(elements, shape));
  }

  /// The elements, whatever their type and shape.
  void expect(const Value& value, const std::vector<double>& elements,
              std::source_location where = std::source_location::current()) const {
    EXPECT_THAT(value_of(reshape(cast(value, f64), {any_dim})),
                tensor_near(tensor(elements, {std::ssize(elements)}), {.relative = 1e-4}))
        << "at line " << where.line();
  }

  const Value half = of({0.5}, {});
  const Value row = of({-1, 2}, {2});
  const Value grid = of({1, 2, 3, 4}, {2, 2});
  const Value picture = reshape(grid, {1, 2, 2, 1});
  const Value indices = graph.constant(tensor<std::int64_t>({1, 0}));
};

TEST_F(Release01Ops, Elementwise) {
  expect(-row, {1, -2});
  expect(abs(row) + sign(row), {0, 3});
  expect(square(row) - relu(row), {1, 2});
  expect(3 * row / 0.5, {-6, 12});
  expect(maximum(row, 0) + minimum(1, row), {-1, 3});
  expect(clip(row, 0, half), {0, 0.5});
  expect(exp(half), {std::exp(0.5)});
  expect(expm1(half), {std::expm1(0.5)});
  expect(log(half), {std::log(0.5)});
  expect(log1p(half), {std::log(1.5)});
  expect(sqrt(half), {std::sqrt(0.5)});
  expect(rsqrt(half / 2), {2});
  expect(reciprocal(half), {2});
  expect(sin(half), {std::sin(0.5)});
  expect(cos(half), {std::cos(0.5)});
  expect(tanh(half), {std::tanh(0.5)});
  expect(erf(half), {std::erf(0.5)});
  expect(pow(half, 3), {0.125});
  expect(sigmoid(half), {0.622459});
  expect(softplus(half), {0.974077});
  expect(silu(half), {0.311230});
  expect(leaky_relu(row) + leaky_relu(row, 0.5), {-0.51, 4});
  expect(elu(row) + elu(row, 2), {3 * std::expm1(-1), 4});
  expect(gelu(row), {-0.158655, 1.954500});
  expect(gelu_tanh(row), {-0.158808, 1.954598});
  expect(concat({less(row, 2), less_equal(row, 2), equal(row, 2)}, 0), {1, 0, 1, 1, 0, 1});
  expect(concat({greater(row, 2), greater_equal(row, 2), not_equal(row, 2)}, 0),
         {0, 0, 0, 1, 1, 0});
  expect(where(less(row, 0), 7, row), {7, 2});
}

TEST_F(Release01Ops, Reductions) {
  expect(sum(grid) + mean(grid) + max(grid) - min(grid), {15.5});
  expect(sum(grid, 0), {4, 6});
  expect(mean(grid, {0, 1}), {2.5});
  expect(max(grid, std::vector{-1}) + min(grid, 1), {3, 7});
  EXPECT_EQ(sum(grid, 1, {.keep_dims = true}).shape(), Shape({2, 1}));
  expect(logsumexp(row, 0), {2.048587});
  expect(variance(grid, 0, {.keep_dims = false, .correction = 1}), {2, 2});
  expect(argmax(row, 0), {1});
  expect(cumsum(grid, 1), {1, 3, 3, 7});
  expect(softmax(row), {0.047426, 0.952574});
  expect(log_softmax(row, 0), {-3.048587, -0.048587});
  expect(matmul(grid, grid, {.transpose_a = false, .transpose_b = true}), {5, 11, 11, 25});
}

TEST_F(Release01Ops, Layout) {
  EXPECT_EQ(flatten(picture).shape(), Shape({1, 4}));
  EXPECT_EQ(unsqueeze(squeeze(picture, 0), 1).shape(), Shape({2, 1, 2, 1}));
  expect(transpose(grid, {1, 0}), {1, 3, 2, 4});
  expect(broadcast_to(row, {2, 2}) + full_like(grid, 1), {0, 3, 0, 3});
  expect(slice(grid, {{.axis = 1, .begin = -1, .end = 2, .step = 1}}), {2, 4});
  expect(pad(row, {1}, {0}, 9), {9, -1, 2});
  expect(gather(grid, indices), {3, 4, 1, 2});
  expect(gather_elements(grid, unsqueeze(indices, 1), 1), {2, 3});
  expect(one_hot(indices, 2, i32), {0, 1, 1, 0});
}

TEST_F(Release01Ops, ImagesAndNorms) {
  const ConvOptions options{.stride = {2, 2},
                            .padding = {0, 0},
                            .dilation = Size2d{1, 1},
                            .groups = 1,
                            .layout = Layout::channels_first};
  const Value plane = reshape(grid, {1, 1, 2, 2});
  expect(conv2d(plane, plane, options), {30});
  expect(conv2d(picture, reshape(grid, {2, 2, 1, 1}), of({1}, {1})), {31});
  expect(max_pool2d(picture), {4});
  expect(avg_pool2d(picture, {.window = {2, 2},
                              .stride = Size2d{2, 2},
                              .padding = {1, 1},
                              .ceil_mode = false,
                              .count_padding = true,
                              .layout = Layout::channels_last}),
         {0.25, 0.5, 0.75, 1});
  expect(global_avg_pool2d(picture), {2.5});

  expect(layer_norm(grid, row, row, {.axis = -1, .epsilon = 0.75}), {-0.5, 3, -0.5, 3});
  const BatchNormResult normed = batch_norm(
      grid, row, row, row, abs(row),
      {.training = true, .momentum = 0.5, .epsilon = 3, .layout = Layout::channels_last});
  expect(normed.output, {-0.5, 1, -1.5, 3});
  expect(normed.running_mean, {0.5, 2.5});
  expect(normed.running_variance, {1.5, 2});
}

TEST_F(Release01Ops, Losses) {
  expect(cross_entropy(grid, indices, Reduction::none), {0.313262, 1.313262});
  expect(sigmoid_cross_entropy(half, half * 0, Reduction::mean), {0.974077});
  expect(mse_loss(row, row * 0, Reduction::sum), {5});
  expect(huber_loss(row, row * 0, 1), {1});
}

TEST_F(Release01Ops, RandomNumbers) {
  const RandomKey key{.seed = 1, .draw = graph.constant(scalar(std::int64_t{0}))};
  const TensorType type{f64, {4000}};
  const Value uniform = random_uniform(type, key);
  const Value normal = random_normal(type, key);
  EXPECT_NEAR(value_of(mean(uniform)).item<double>(), 0.5, 0.05);
  EXPECT_NEAR(value_of(variance(normal, 0)).item<double>(), 1, 0.1);
  EXPECT_THAT(value_of(random_uniform_like(normal, key)), tensor_eq(value_of(uniform)));
  EXPECT_THAT(value_of(random_normal_like(uniform, key)), tensor_eq(value_of(normal)));
  expect(max(dropout(full_like(uniform, 1), 0.75, key)), {4});
}

TEST_F(Release01Ops, Gradients) {
  expect(gradients(sum(square(row) + stop_gradient(row)), {row})[0], {-2, 4});
  expect(gradients(square(row), {row}, row)[0], {2, 8});
}

TEST_F(Release01Ops, Layers) {
  const Value x = cast(grid, f32);
  const nn::Dense dense(graph.scope("dense"), 2, 1, init::constant(2));
  expect(dense(x), {6, 14});
  const nn::Conv2d conv(graph.scope("conv"), 1, 1, {2, 2}, {}, init::constant(1));
  expect(conv(cast(picture, f32)), {10});
  const nn::LayerNorm layer(graph.scope("layer"), 2);
  expect(layer(x), {-1, 1, -1, 1});
  const nn::Embedding words(graph.scope("words"), 2, 1, init::constant(3));
  expect(words(indices), {3, 3});
  const nn::BatchNorm batch(graph.scope("batch"), 2);
  expect(batch(x), {1, 2, 3, 4});
  const nn::BatchNorm::Training training = batch.train(x, 0.5);
  expect(training.output, {-1, -1, 1, 1});
  const Session session(runtime, graph);
  session.run({}, training.update);
  EXPECT_THAT(session.variables().read(batch.running_mean), tensor_near(tensor({1.F, 1.5F})));

  // Checkpoints know variables by these names.
  std::string names;
  for (const Variable& variable :
       {dense.weights, dense.bias, conv.filter, conv.bias, layer.scale, layer.bias, words.table,
        batch.scale, batch.bias, batch.running_mean, batch.running_variance})
    names += variable.name() + ' ';
  EXPECT_EQ(names,
            "dense/weights dense/bias conv/filter conv/bias layer/scale layer/bias words/table "
            "batch/scale batch/bias batch/running_mean batch/running_variance ");
  EXPECT_EQ(conv.options.groups, 1);
}

TEST_F(Release01Ops, Initializers) {
  const auto mean_square = [&](const Initializer& initializer) {
    return value_of(mean(square(graph.constant(initializer({f64, {100, 100}}, 1))))).item<double>();
  };
  EXPECT_NEAR(mean_square(init::uniform(0, 3)), 3, 0.2);
  EXPECT_NEAR(mean_square(init::normal(1, 2)), 5, 0.3);
  EXPECT_NEAR(mean_square(init::glorot_uniform()), 0.01, 0.001);
  EXPECT_NEAR(mean_square(init::he_normal()), 0.02, 0.002);
  EXPECT_NEAR(mean_square(init::orthogonal(2)), 0.04, 1e-6);
}

TEST_F(Release01Ops, Optimizers) {
  const auto after_a_step = [&](const optim::Rule& rule) {
    const Graph own;
    const Variable w = own.variable("w", scalar(1.0));
    const optim::Optimizer optimizer(own.scope("optimizer"), {w}, rule);
    const Session session(runtime, own);
    session.run({}, optimizer.minimize(2 * w));
    const auto first = session.variables().read(w).item<double>();
    session.run({}, optimizer.apply({w}));
    EXPECT_EQ(session.variables().read(optimizer.steps()).item<std::int64_t>(), 2);
    return first;
  };
  EXPECT_NEAR(after_a_step(optim::Sgd{.rate = 0.1, .momentum = 0.5, .nesterov = true}), 0.7, 1e-6);
  EXPECT_NEAR(after_a_step(optim::RmsProp{.rate = 0.1, .alpha = 0.75, .epsilon = 1e-8}), 0.8, 1e-6);
  EXPECT_NEAR(after_a_step(optim::Adam{
                  .rate = 0.1, .beta1 = 0.9, .beta2 = 0.99, .epsilon = 1e-8, .weight_decay = 1}),
              0.8, 1e-6);
  expect(optim::global_norm({row, half * 4}), {3});
  expect(optim::clip_by_global_norm({row, half * 4}, 1.5)[0], {-0.5, 1});

  EXPECT_DOUBLE_EQ(optim::Schedule(0.5)(9), 0.5);
  EXPECT_DOUBLE_EQ(optim::linear_decay(1, 0, 4)(1), 0.75);
  EXPECT_DOUBLE_EQ(optim::cosine_decay(1, 0, 4)(2), 0.5);
  EXPECT_DOUBLE_EQ(optim::step_decay(1, 0.5, 4)(8), 0.25);
  EXPECT_DOUBLE_EQ(optim::warm_up(4, [](std::int64_t step) { return 1.0 + step; })(6), 3);
}

TEST_F(Release01Ops, PiecesOfReinforcementLearning) {
  const rl::Distribution coin = rl::Distribution::categorical(grid * 0);
  expect(coin.log_prob(indices) + coin.entropy(), {0, 0});
  const rl::Distribution sharp = rl::Distribution::gaussian(grid, half - 50);
  const Value draw = graph.constant(scalar(std::int64_t{0}));
  expect(sharp.sample({.seed = 1, .draw = draw}) + sharp.mode(), {2, 4, 6, 8});

  const Value never = less(row, -9);
  const rl::Outcomes outcomes{.reward = row,
                              .value = row * 0,
                              .next_value = row * 0,
                              .terminated = never,
                              .truncated = never};
  const rl::Targets targets = rl::gae(outcomes, {.gamma = 0.5, .lambda = 0.5});
  expect(targets.advantage, {-0.5, 2});
  expect(rl::vtrace(outcomes, row * 0,
                    {.gamma = 0.5, .lambda = 1, .rho_bar = 1, .c_bar = 1, .pg_rho_bar = 1})
             .value,
         {0, 2});
  const rl::PpoLoss loss = rl::ppo_loss(coin, row,
                                        {.actions = indices,
                                         .old_log_prob = coin.log_prob(indices),
                                         .old_value = row,
                                         .targets = targets},
                                        {.clip = 0.2,
                                         .value_clip = 1,
                                         .value_weight = 2,
                                         .entropy_weight = 0,
                                         .normalize_advantages = false});
  expect(loss.policy, {-0.75});
  expect(loss.value, {0.125});
  expect(loss.total + loss.approx_kl + loss.clip_fraction, {-0.5});
  expect(loss.entropy, {std::numbers::ln2});

  const rl::Normalizer normalizer(graph.scope("normalizer"), {2}, 10);
  const Session session(runtime, graph);
  session.run({}, normalizer.update(grid));
  EXPECT_THAT(session.run({}, normalizer(grid)),
              tensor_near(tensor({-1.F, -1.F, 1.F, 1.F}, {2, 2}), {.relative = 1e-3}));
  EXPECT_EQ(normalizer.sums.dtype(), f64);
}

/// The sum of two vectors, an element to a piece.
struct Plus final : Op {
  std::string_view name() const override { return "plus"; }
  TensorType infer(const Operands& in) const override {
    for (std::size_t i = 0; i < in.size(); ++i) in.require_rank(i, 1);
    return {in.common_dtype(), in[0].shape};
  }
  Kernel prepare(const KernelSetup& setup) const override {
    EXPECT_TRUE(setup.in[0] == setup.out && setup.threads >= 1);
    const auto compute = [](const KernelCall& call) {
      EXPECT_EQ(call.input_data(0), call.input<double>(0).data());
      EXPECT_EQ(call.output_data(), call.output<double>().data());
      double& held = *static_cast<double*>(call.scratch());
      held = call.input<double>(0)[call.piece()];
      call.output<double>()[call.piece()] = held + call.input<double>(1)[call.piece()];
    };
    return {.compute = compute, .pieces = setup.out.shape[0], .cost = 10, .scratch_bytes = 8};
  }
  Value gradient(const Backward& backward, std::size_t operand) const override {
    EXPECT_EQ(backward.in[operand].type(), backward.out.type());
    return backward.gradient;
  }
};

/// Answers with its operand, and fails on a scalar.
struct Echo final : Op {
  std::string_view name() const override { return "echo"; }
  TensorType infer(const Operands& in) const override { return in[0]; }
  Kernel prepare(const KernelSetup& /*setup*/) const override {
    return {.start = [](std::vector<Tensor> in, AsyncResult result) {
      EXPECT_FALSE(result.stop_token().stop_requested());
      if (in[0].shape().rank() == 0) result.set_error(failure());
      result.set_value(in[0]);
    }};
  }
};

TEST_F(Release01Ops, OpsOfYourOwn) {
  const std::shared_ptr<const Op> plus = std::make_shared<Plus>();
  expect(apply_op(plus, {row, square(row)}), {0, 6});
  EXPECT_TRUE(gradients_match([&](const auto& in) { return apply_op(plus, {in[0], in[0]}); },
                              {tensor({1.0, 2.0})}, {.step = 1e-6, .tolerance = 1e-6}));
  const std::array types{row.type(), row.type()};
  EXPECT_EQ(plus->infer(Operands(types)), row.type());

  const std::shared_ptr<const Op> echo = std::make_shared<Echo>();
  EXPECT_EQ(echo->name(), "echo");
  expect(apply_op(echo, {row}), {-1, 2});
  EXPECT_THAT([&] { value_of(apply_op(echo, {half})); }, fails_with(Errc::io, "echo"));
  EXPECT_THAT([&] { echo->gradient({}, 0); }, fails_with(Errc::no_gradient));
  EXPECT_TRUE(echo->prepare({.in = Operands(types), .out = row.type()}).start);
}

}  // namespace
}  // namespace user
