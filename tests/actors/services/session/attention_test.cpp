#include "engine/ops/attention.hpp"

#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/row_norm.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

// Attention, the norms and rotary embedding, each of which is one op with an expansion.
namespace troupe::test {
namespace {

class TransformerOps : public OnDevice {
 protected:
  using Index = std::int64_t;
  static constexpr double infinity = std::numeric_limits<double>::infinity();

  void start(unsigned seed) {
    random.seed(seed);
    graph = Graph();
    feeds.clear();
    dtype = seed % 4 == 0 ? f64 : f32;
  }
  Index between(Index low, Index high) { return std::uniform_int_distribution(low, high)(random); }
  bool one_in(Index n) { return between(1, n) == 1; }
  Index or_one(Index length) { return one_in(3) ? 1 : length; }

  Value fed(const Tensor& value) {
    const Value input = graph.input(fmt::format("x{}", feeds.size()), value.dtype(), value.shape());
    return feeds.emplace_back(Feed{input, value}).value;
  }
  Value any(const Shape& shape) { return fed(random_tensor(random, {dtype, shape})); }

  /// Each row sees a random stretch of the keys, with holes, so some see none.
  Value any_mask(const Shape& shape, bool is_boolean) {
    std::vector<double> elements;
    const Index keys = shape[-1];
    const Range outer{one_in(2) ? 0 : between(0, keys / 2), between(keys / 2, keys)};
    while (std::ssize(elements) < shape.size()) {
      const Index end = one_in(8) ? 0 : outer.end;
      const bool is_plain = one_in(2);
      for (Index key = 0; key < keys; ++key) {
        const bool is_seen = key >= outer.begin && key < end && (is_plain || !one_in(4));
        const double bias = is_plain ? 0 : static_cast<double>(between(-2, 2));
        elements.push_back(is_boolean ? static_cast<double>(is_seen)
                                      : (is_seen ? bias : -infinity));
      }
    }
    return fed(from_doubles(elements, {is_boolean ? boolean : dtype, shape}));
  }

  /// Compares the op that gives `y`, on this device, with its expansion on the interpreter: the
  /// values, and the gradients of a random choice of operands.
  void expect_as_expansion(const Value& y, bool with_gradients = true) {
    const detail::Node& node = detail::node_of(y);
    std::vector<Value> operands;
    std::vector<Value> trained;
    for (const detail::Node* input : node.inputs) {
      operands.push_back(detail::handle_of(*input));
      if (with_gradients && is_floating(input->type.dtype) && !one_in(4))
        trained.push_back(operands.back());
    }
    const Value weights = any(y.shape());
    const auto with_its_gradients = [&](const Value& result) {
      std::vector<Value> all = gradients(result, trained, weights);
      all.push_back(result);
      return all;
    };
    const std::vector<Value> expanded =
        with_its_gradients(dynamic_cast<const detail::Builtin&>(*node.op).expand(operands)[0]);
    const std::vector<Tensor> got =
        Session(runtime, graph, {.device = device}).run(feeds, with_its_gradients(y));
    for (std::size_t i = 0; i < got.size(); ++i) {
      const Tolerance tolerance = dtype == f32 ? Tolerance{1e-4, 3e-5} : Tolerance{1e-10, 1e-11};
      EXPECT_TRUE(is_near(got[i], evaluate(expanded[i], feeds), tolerance)) << "result " << i;
    }
  }

  Tensor run(const Value& y) { return Session(runtime, graph, {.device = device}).run(feeds, y); }

  using Range = kernels::Range;
  std::mt19937 random;
  Graph graph;
  Feeds feeds;
  DType dtype = f32;
};

TEST_P(TransformerOps, AttentionEqualsItsExpansion) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    start(seed);
    const Index batch = between(1, 2);
    const Index key_heads = between(1, 2);
    const Index heads = key_heads * between(1, 3);
    const Index queries = seed % 5 == 0 ? between(20, 70) : between(0, 9);
    const Index keys = seed % 3 == 0 ? between(60, 200) : between(0, 20);
    const Index size = seed % 7 == 0 ? 32 : between(1, 19);
    detail::AttentionSpec spec{.causal = one_in(3)};
    const auto operand = [&](HeadLayout& layout, Index its_heads, Index time, Index last) {
      layout = one_in(2) ? HeadLayout::heads_first : HeadLayout::time_first;
      return layout == HeadLayout::heads_first ? any({or_one(batch), its_heads, time, last})
                                               : any({or_one(batch), time, its_heads, last});
    };
    std::vector<Arg> operands{
        operand(spec.q_layout, heads, queries, size), operand(spec.k_layout, key_heads, keys, size),
        operand(spec.v_layout, key_heads, keys, seed % 7 == 0 ? 80 : between(1, 19))};
    if (one_in(2)) spec.result_layout = HeadLayout::time_first;
    if (one_in(2)) spec.scale = 0.7;
    if (!one_in(4)) {
      const bool is_boolean = one_in(2);
      operands.emplace_back(any_mask(
          {or_one(batch), or_one(heads), or_one(queries), one_in(8) ? 1 : keys}, is_boolean));
      if (is_boolean && one_in(4)) spec.hidden_score = -3;
      spec.zeroed = static_cast<kernels::ZeroedRows>(between(0, 2));
    }
    // A result that is NaN has no gradient to compare.
    expect_as_expansion(detail::apply_attention(operands, spec),
                        spec.zeroed != kernels::ZeroedRows::none);
  }
}

TEST_P(TransformerOps, NormsEqualTheirExpansions) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    start(seed);
    const Shape shape =
        seed % 10 == 1 ? Shape{2, 1, 4200} : Shape{between(0, 9), between(1, 5), between(1, 70)};
    const auto axis = static_cast<int>(between(0, 2));
    const Shape row = detail::sub_shape(shape, axis, 3);
    const Value x = any(shape) + 1;
    const Value scale = one_in(3) ? Value() : any(row);
    const Value bias = one_in(3) ? Value() : any(row);
    expect_as_expansion(detail::row_norm(x, scale, bias, {axis, 1e-2, one_in(2)}));
  }
}

TEST_P(TransformerOps, RotaryEmbeddingEqualsItsExpansion) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(seed);
    start(seed);
    const Index size = 2 * between(1, 20);
    const Value x = any({or_one(2), 3, or_one(5), size});
    const Value cos = any({or_one(2), 1, 5, size});
    expect_as_expansion(detail::rotary_embedding(x, cos, any({or_one(5), size})));
  }
}

TEST_P(TransformerOps, HaveSecondDerivatives) {
  start(0);
  const Value x = any({2, 3, 4});
  const Value w = any({4});
  const auto second = [&](const Value& y) {
    return run(gradients(sum(square(gradients(sum(sin(y)), {x})[0])), {x})[0]);
  };
  const Value n = x * rsqrt(mean(square(x), -1, {.keep_dims = true}) + 1e-6) * w;
  const Value fused = rms_norm(x, w);
  EXPECT_TRUE(is_near(second(attention(fused, x, x)),
                      second(matmul(softmax(matmul(n, x, {.transpose_b = true}) / 2), x)),
                      {1e-9, 1e-9}));
}

INSTANTIATE_TEST_SUITE_P(Isas, TransformerOps, every_isa(), isa_name);
INSTANTIATE_ON_GPUS(TransformerOps);

class AttentionKernel : public TransformerOps {};

TEST_P(AttentionKernel, GivesAQueryTheSameBitsAloneAsInAPaddedBatch) {
  start(1);
  const Value q = any({2, 6, 150, 24});
  const Value k = any({2, 2, 150, 24});
  const Value v = any({2, 2, 150, 32});
  const Value all = attention(q, k, v, {.causal = true});
  for (const Index at : {0, 7, 64, 100, 149}) {
    const auto part = [](const Value& x, Index begin, Index end) {
      return slice(x, {{0, 1, 2}, {2, begin, end}});
    };
    const Value alone = attention(part(q, at, at + 1), part(k, 0, at + 1), part(v, 0, at + 1));
    EXPECT_TRUE(is_same(run(alone), run(part(all, at, at + 1)))) << at;
  }
}

TEST_P(AttentionKernel, GivesTheSameBitsOnAnyNumberOfThreads) {
  start(1);
  const Value x = any({2, 3, 130, 32});
  const Value w = any({32});
  const Value y = attention(layer_norm(x, w, w), x, x, {.causal = true});
  std::vector<Value> fetches = gradients(y, {x, w}, any(y.shape()));
  fetches.push_back(y);
  const std::vector<Tensor> got = Session(runtime, graph).run(feeds, fetches);
  Runtime serial({.threads = 1});
  const std::vector<Tensor> wanted = Session(serial, graph).run(feeds, fetches);
  for (std::size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(is_same(got[i], wanted[i])) << i;
}

TEST_P(AttentionKernel, KeepsNanInItsOwnRow) {
  start(1);
  for (const Index queries : {2, 20}) {
    std::vector<double> elements(queries, 1);
    elements[1] = std::numeric_limits<double>::quiet_NaN();
    const Value q = fed(from_doubles(elements, {f32, {1, queries, 1}}));
    const Value ones = fed(Tensor::full({f32, {1, 100, 1}}, 1));
    EXPECT_TRUE(is_near(run(attention(q, ones, ones)), run(q)));
  }
}

TEST_P(AttentionKernel, NeedsNoMemoryForTheMatrixOfScores) {
  const std::array types{TensorType{f32, {1, 100'000, 8}}, TensorType{f32, {1, 100'000, 8}},
                         TensorType{f32, {1, 100'000, 8}}};
  const Value x = graph.input("x", f32, types[0].shape);
  detail::BindMemory memory;
  const detail::KernelContext context{.isa = *kernels::parse_isa(GetParam()), .memory = &memory};
  const Op& op = *detail::node_of(attention(x, x, x)).op;
  EXPECT_LT(op.prepare({Operands(types), types[0], 2, &context}).scratch_bytes, 64 * 1024);
}

INSTANTIATE_TEST_SUITE_P(Isas, AttentionKernel, every_isa(), isa_name);

TEST(Attention, RefusesOperandsThatDoNotFit) {
  const Graph graph;
  const auto ones = [&](const Shape& shape, DType dtype = f32) {
    return graph.constant(Tensor::full({dtype, shape}, 1));
  };
  const Value x = ones({4, 5, 8});
  EXPECT_FAILS(Errc::shape_mismatch, "lacks an axis", attention(ones({5, 8}), x, x));
  EXPECT_FAILS(Errc::shape_mismatch, "last axis", attention(ones({4, 5, 7}), x, x));
  EXPECT_FAILS(Errc::shape_mismatch, "heads or time", attention(x, x, ones({4, 6, 8})));
  EXPECT_FAILS(Errc::shape_mismatch, "no multiple", attention(ones({6, 5, 8}), x, x));
  EXPECT_FAILS(Errc::shape_mismatch, "does not broadcast",
               attention(ones({4, 1, 8}), x, x, {.mask = ones({5, 5})}));
  EXPECT_FAILS(Errc::type_mismatch, "boolean or f32", attention(x, x, x, {.mask = ones({5}, i64)}));
  EXPECT_FAILS(Errc::type_mismatch, "element type", attention(x, x, ones({4, 5, 8}, f64)));
  EXPECT_FAILS(Errc::invalid_argument, "3 heads", nn::Attention(graph, 8, {.heads = 3}));
  EXPECT_FAILS(Errc::invalid_argument, "3 key heads",
               nn::Attention(graph, 8, {.heads = 4, .key_heads = 3}));
}

TEST(Attention, LayersLearnToLookBackOnSequencesOfAnyLength) {
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, any_dim, 8});
  const nn::RmsNorm norm(graph.scope("norm"), 8);
  const nn::Attention layer(graph.scope("attention"), 8,
                            {.heads = 2, .key_heads = 1, .causal = true});
  // The target is the mean of a feature over the positions so far.
  const Value feature = slice(norm(x), {{2, 0, 1}});
  const Value target = stop_gradient(cumsum(feature, 1) / cumsum(full_like(feature, 1), 1));
  const Value loss = mean(square(layer(norm(x)) - target));
  const std::vector<Variable> weights = graph.scope("attention").trainable_variables();
  const optim::Optimizer adam(graph.scope("adam"), weights, optim::Adam{.rate = 0.02});
  const Value step = adam.apply(gradients(loss, weights));
  Runtime runtime({.threads = 1});
  const Session session(runtime, graph);
  std::mt19937 random(1);
  std::vector<float> losses;
  for (std::int64_t i = 0; i < 150; ++i) {
    const Feeds feeds{{x, random_tensor(random, {f32, {8, 2 + (i % 7), 8}})}};
    losses.push_back(session.run(feeds, {loss, step})[0].item<float>());
  }
  EXPECT_LT(losses.back(), losses.front() / 50);
}

}  // namespace
}  // namespace troupe::test
