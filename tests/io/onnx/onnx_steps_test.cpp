// Open axes must cost a model none of its optimisations.
#include <gmock/gmock.h>

#include "engine/plan/compiler.hpp"
#include "engine/plan/interpreter.hpp"
#include "io/onnx/layout.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

/// The steps that write images in a run of `build(x)`, where `x` has an open batch, height and
/// width or else a fixed shape.
std::vector<std::string> image_steps(const Tensor& images, bool is_open,
                                     const std::function<Value(const Value&)>& build) {
  const Shape open{any_dim, images.shape()[1], any_dim, any_dim};
  const Value x = Graph().input("x", f32, is_open ? open : images.shape());
  const Value y = build(x);
  const std::array inputs{&detail::node_of(x)};
  const std::array outputs{&detail::node_of(y)};
  std::vector<std::string> steps;
  int blocks = 0;
  const auto list = [&](const detail::BoundBlock& block) {
    ++blocks;
    for (const detail::Step& step : block.steps) {
      if (step.origin->type.dtype != f32 || step.origin->type.shape.rank() < 4) continue;
      std::string& ops = steps.emplace_back(step.origin->kind_name());
      for (const detail::Node* op : step.followers) ops += " + " + std::string(op->kind_name());
    }
  };
  detail::VariableTable variables;
  std::array feeds{images};
  detail::interpret(detail::compile({inputs, outputs}, {}), feeds, variables, list);
  EXPECT_EQ(blocks, 1);
  return steps;
}

TEST(OnnxSteps, AreTheSameForAResNetWithOpenAxes) {
  const ExportedModel exported("resnet");
  const auto& [name, images] = *exported.inputs.begin();
  const auto build = [&, input = name](const Value& x) {
    const OnnxImportOptions options{{{input, x}}, [](std::string_view) { return false; }};
    return import_onnx(x.graph(), exported.model, options).outputs.at(0).value;
  };
  const std::vector<std::string> fixed = image_steps(images, false, build);
  EXPECT_THAT(fixed, testing::Contains(testing::HasSubstr("relu")));
  EXPECT_EQ(image_steps(images, true, build), fixed);
}

TEST(OnnxSteps, AreTheSameForAnEncoderAndDecoderWithOpenAxes) {
  using namespace detail::onnx;
  std::mt19937 random(1);
  const auto build = [&](const Value& x) {
    ImportBudget budget({});
    ValueFolder folder(budget);
    const auto apply = [&](const std::string& op, std::vector<Item> operands,
                           NamedAttributes attributes = {}) {
      const NodeProto node{.op = op, .attributes = std::move(attributes)};
      return find_converter(op)
          ->convert({node, 21, x.graph(), std::move(operands), folder, budget})[0]
          .values[0];
    };
    const auto weights = [&](const Shape& shape) {
      return x.graph().constant(random_tensor(random, {f32, shape}));
    };
    const Attribute twos{.integers = {2, 2}};
    const Value wide = apply("Conv", {x, weights({8, 3, 3, 3}), weights({8})},
                             {{"auto_pad", {.texts = {"SAME_UPPER"}}}});
    const Value pooled =
        apply("MaxPool", {wide},
              {{"kernel_shape", twos}, {"strides", twos}, {"ceil_mode", {.integers = {1}}}});
    const Value resized =
        apply("Resize", {pooled, {}, x.graph().constant(tensor({1.F, 1.F, 2.F, 2.F}))});
    const Value spread =
        apply("ConvTranspose", {pooled, weights({8, 4, 2, 2})}, {{"strides", twos}});
    const Value joined = apply("Concat", {wide, resized, spread}, {{"axis", {.integers = {1}}}});
    return apply("GlobalMaxPool", {apply("Conv", {joined, weights({2, 20, 1, 1})})});
  };
  const Tensor images = random_tensor(random, {f32, {2, 3, 8, 6}});
  const std::vector<std::string> fixed = image_steps(images, false, build);
  EXPECT_EQ(std::ranges::count(fixed, "transpose"), 2);  // Of the input, and of the phases.
  EXPECT_EQ(image_steps(images, true, build), fixed);
}

}  // namespace
}  // namespace troupe::test
