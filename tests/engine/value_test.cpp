#include <gmock/gmock.h>

#include <troupe/nn.hpp>
#include <troupe/ops.hpp>
#include <troupe/signature.hpp>

namespace troupe::test {
namespace {

TEST(GraphValues, KnowTheirTypeAndAreNullByDefault) {
  const Value x = Graph().input("x", f32, {any_dim});
  EXPECT_TRUE(x);
  EXPECT_EQ(x.dtype(), f32);
  EXPECT_EQ(x.shape(), Shape{any_dim});
  EXPECT_EQ(x.rank(), 1);
  EXPECT_FALSE(Value());
  EXPECT_FALSE(Variable());
}

TEST(GraphValues, AreNamedInTheScopeOfTheirOperand) {
  const Graph graph;
  const Value x = graph.scope("inner").input("x", f32, {});
  EXPECT_EQ(x.name(), "inner/x");
  EXPECT_EQ(x.graph().name("twice", 2 * x).name(), "inner/twice");
  EXPECT_THAT(exp(graph.scope("other").enter(x)).name(), testing::StartsWith("other/"));
}

TEST(GraphValues, NoteTheCallersLineAsArguments) {
  const Value x = Graph().input("x", f32, {});
  const Arg noted(x);
  EXPECT_EQ(noted.where().line(), __LINE__ - 1);
  EXPECT_EQ((Operand(noted) + 1).type(), x.type());
}

TEST(Signatures, FindTheirValuesByName) {
  const Graph graph;
  const Value a = graph.input("a", f32, {});
  const Value b = graph.input("b", f32, {});
  const Signature signature{{{"x", a}, {"y", b}}, {{"x", b}}};
  EXPECT_EQ(signature.input("y").name(), "b");
  EXPECT_EQ(signature.input("x").name(), "a");
  EXPECT_EQ(signature.output("x").name(), "b");
}

// A checkpoint finds its variables by name, so a stored one would not restore after a renaming.
TEST(Layers, NameTheirVariablesAsStoredCheckpointsDo) {
  const Graph graph;
  const nn::Dense dense(graph.scope("dense"), 2, 1);
  const nn::Conv2d conv(graph.scope("conv"), 1, 1, {2, 2});
  const nn::LayerNorm layer(graph.scope("layer"), 2);
  const nn::Embedding words(graph.scope("words"), 2, 1);
  const nn::BatchNorm batch(graph.scope("batch"), 2);
  std::string names;
  for (const Variable& variable :
       {dense.weights, dense.bias, conv.filter, conv.bias, layer.scale, layer.bias, words.table,
        batch.scale, batch.bias, batch.running_mean, batch.running_variance})
    names += variable.name() + ' ';
  EXPECT_EQ(names,
            "dense/weights dense/bias conv/filter conv/bias layer/scale layer/bias words/table "
            "batch/scale batch/bias batch/running_mean batch/running_variance ");
}

}  // namespace
}  // namespace troupe::test
