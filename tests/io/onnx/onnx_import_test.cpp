#include "engine/graph/node.hpp"
#include "engine/tensor/storage.hpp"
#include "io/onnx/export/graph_writer.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

class OnnxExports : public testing::TestWithParam<std::string> {
 protected:
  Runtime runtime{{.threads = 2}};
  ExportedModel exported{GetParam()};
};

TEST_P(OnnxExports, MatchOnnxRuntimeAtEachBatchSize) {
  const Predictor predictor(runtime, exported.model);
  EXPECT_TRUE(are_near(predictor.run(exported.inputs), exported.outputs));
  EXPECT_TRUE(
      are_near(predictor.run(rows_of(exported.inputs, 1, 2)), rows_of(exported.outputs, 1, 2)));
}

TEST_P(OnnxExports, MatchAsPartOfAGraphWithOpenAxes) {
  const Graph graph;
  const Signature signature = import_onnx(graph.scope("model"), exported.model);
  EXPECT_FALSE(graph.trainable_variables().empty());
  EXPECT_TRUE(are_near(Predictor(runtime, Session(runtime, graph), signature).run(exported.inputs),
                       exported.outputs));
}

TEST_P(OnnxExports, CanBeFineTunedAndWrittenAgain) {
  const Graph graph;
  const Signature open = import_onnx(graph.scope("model"), exported.model);
  const Value output =
      GetParam() == "ppo_policy" ? open.output("value") : open.outputs.back().value;
  const Value loss = mean(square(output - 0.5));
  const Value step = optim::Optimizer(graph.scope("optimizer"), graph.trainable_variables(),
                                      optim::Adam{.rate = 3e-3})
                         .minimize(loss);
  const Session session(runtime, graph);
  Feeds feeds;
  OnnxImportOptions fixed;
  for (const auto& [name, tensor] : exported.inputs) {
    feeds.push_back({open.input(name), tensor});
    fixed.inputs.push_back({name, graph.input(name, tensor.dtype(), tensor.shape())});
  }
  const auto before = session.run(feeds, loss).item<float>();
  for (int i = 0; i < 15; ++i) session.run(feeds, step);
  EXPECT_LT(session.run(feeds, loss).item<float>(), 0.9 * before);

  const Scratch scratch;
  const NamedTensors weights = session.variables().snapshot(graph.variables());
  // A second import shares the tuned variables, and gives a model of fixed shapes.
  const Signature second = import_onnx(graph.scope("model"), exported.model, fixed);
  for (const Signature& signature : {open, second}) {
    write_onnx(scratch / "tuned.onnx", signature, weights);
    EXPECT_TRUE(are_near(Predictor(runtime, read_onnx(scratch / "tuned.onnx")).run(exported.inputs),
                         Predictor(runtime, session, open).run(exported.inputs)));
  }
}

std::string name_of_case(const testing::TestParamInfo<std::string>& test) { return test.param; }

INSTANTIATE_TEST_SUITE_P(, OnnxExports,
                         testing::Values("mlp", "resnet", "transformer_encoder", "lstm_classifier",
                                         "ppo_policy"),
                         name_of_case);

class OnnxCases : public testing::TestWithParam<std::string> {};

TEST_P(OnnxCases, MatchOnnxRuntime) {
  const Runtime runtime({.threads = 2});
  const Predictor predictor(runtime, onnx_case(GetParam()));
  const auto folder = data_file("onnx_cases/" + GetParam());
  ASSERT_TRUE(exists(folder / "in_0.npz"));
  for (int pass = 0; pass < 2; ++pass) {  // The second reuses the frames of the first.
    for (char run = '0'; exists(folder / (std::string("in_") + run + ".npz")); ++run) {
      EXPECT_TRUE(are_near(predictor.run(read_npz(folder / (std::string("in_") + run + ".npz"))),
                           read_npz(folder / (std::string("out_") + run + ".npz"))))
          << run;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, OnnxCases,
                         testing::Values("windows", "recurrent", "opset_9", "opset_21", "branch",
                                         "while_loop", "nested_loops", "data_shapes", "weights"),
                         name_of_case);

TEST(OnnxImport, SaysWhatAModelTakesAndGives) {
  const OnnxModel model = ExportedModel("transformer_encoder").model;
  EXPECT_EQ(to_string(model.inputs().at(1)), "attention_mask: i64[batch, sequence]");
  EXPECT_EQ(model.outputs().at(1).name, "logits");
  EXPECT_EQ(model.opset(), 17);
  EXPECT_EQ(model.ops().at("Softmax"), 2);
}

TEST(OnnxImport, ListsAllThatItLacks) {
  const auto read = [](const std::string& name) {
    return read_onnx(data_file("onnx_cases/refused/" + name + ".onnx"));
  };
  EXPECT_FAILS(Errc::unsupported,
               "lacks.onnx: the model needs what troupe lacks: Cast to string; ImageDecoder; Relu "
               "with slope; StringSplit; acme.Fancy",
               read("lacks"));
  EXPECT_FAILS(Errc::unsupported, R"(Gelu "y": troupe lacks the approximate "roughly")",
               read("mode"));
  EXPECT_FAILS(Errc::unsupported, "opset 99", read("future"));
  EXPECT_FAILS(Errc::bad_format, "cycle", read("cycle"));
  EXPECT_FAILS(Errc::bad_format, "nothing gives \"z\"", read("undefined"));
  EXPECT_FAILS(Errc::bad_format, "MatMul \"y\"", read("shapes"));
}

TEST(OnnxImport, RefusesWhatIsNoModel) {
  const Scratch scratch;
  EXPECT_FAILS(Errc::not_found, "none.onnx", read_onnx(scratch / "none.onnx"));
  EXPECT_FAILS(Errc::bad_format, "not an ONNX model", read_onnx(scratch.write("a", "")));
  EXPECT_FAILS(Errc::bad_format, "not an ONNX model", read_onnx(data_file("formats/npy/f32.npy")));
  EXPECT_FAILS(Errc::bad_format, "git lfs pull",
               read_onnx(scratch.write("a", "version https://git-lfs.github.com/spec/v1\n")));
}

TEST(OnnxImport, ADamagedModelLoadsOrThrowsAnError) {
  std::mt19937 random(3);
  int refused = 0;
  for (const std::string name : {"windows", "opset_21", "nested_loops", "recurrent"}) {
    const std::string whole = read_file(data_file("onnx_cases/" + name + "/model.onnx"));
    for (int i = 0; i < 40; ++i) {
      std::string bytes = i % 8 == 0 ? whole.substr(0, 1 + (random() % whole.size())) : whole;
      bytes[random() % bytes.size()] = static_cast<char>(random());
      try {
        parse_onnx(std::as_bytes(std::span(bytes)));
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 40);
}

TEST(OnnxImport, RefusesAFileThatIsOverALimit) {
  const Scratch scratch;
  const auto path = scratch.write("large.onnx", "");
  std::filesystem::resize_file(path, std::uintmax_t{3} << 30U);
  EXPECT_FAILS(Errc::bad_format, "over 2 GiB", read_onnx(path));

  // A graph of 2^23 bytes, all of them in fields that troupe does not know.
  const std::string members = "\x3A\x80\x80\x80\x04" + std::string(1U << 23U, '\x18');
  EXPECT_FAILS(Errc::bad_format, "limit of 2000000", parse_onnx(std::as_bytes(std::span(members))));
  const std::string parts(std::size_t{20} << 20U, '\x08');
  EXPECT_FAILS(Errc::bad_format, "limit of 10000000", parse_onnx(std::as_bytes(std::span(parts))));
}

TEST(OnnxImport, ACostlyModelIsReadAtOnceAndRefusedWhenItIsImported) {
  const OnnxModel model =
      read_onnx(data_file("fuzz/onnx/unsupported.importing_the_model_takes_more.condition"));
  EXPECT_FAILS(Errc::unsupported, "limit of 17179869184 bytes", import_onnx(Graph(), model));
}

TEST(OnnxImport, NonZeroTakesAnAxisOfLengthOne) {
  const Signature model =
      import_onnx(Graph(), read_onnx(data_file("fuzz/onnx/accepted.nonzero_of_one_row")));
  EXPECT_TRUE(is_same(evaluate(model.output("y")), tensor<std::int64_t>({0, 1}, {2, 1})));
}

TEST(OnnxImport, ExternalDataStaysInTheModelsFolder) {
  namespace fs = std::filesystem;
  const Scratch scratch;
  const std::string model = read_file(data_file("onnx_cases/weights/model.onnx"));
  const std::string data = read_file(data_file("onnx_cases/weights/weights.bin"));
  EXPECT_FAILS(Errc::unsupported, "from its file", parse_onnx(std::as_bytes(std::span(model))));
  const auto path = scratch.write("a/model.onnx", model);
  EXPECT_FAILS(Errc::not_found, "weights.bin", read_onnx(path));
  scratch.write("a/weights.bin", data.substr(1));
  EXPECT_FAILS(Errc::bad_format, "does not hold", read_onnx(path));

  fs::remove(scratch / "a/weights.bin");
  fs::create_symlink(scratch.write("blobs/1", data), scratch / "a/weights.bin");
  EXPECT_FAILS(Errc::bad_format, "outside its folder", read_onnx(path));
  fs::remove(path);
  fs::create_symlink(scratch.write("blobs/2", model), path);
  EXPECT_EQ(read_onnx(path).weights().at("a").type(), (TensorType{f16, {8, 6}}));

  std::string climbing = model;
  for (std::size_t at = 0; (at = climbing.find("weights.bin")) != std::string::npos;)
    climbing.replace(at, 11, "../blobs//1");
  EXPECT_FAILS(Errc::bad_format, "outside its folder",
               read_onnx(scratch.write("b/model.onnx", climbing)));
}

TEST(OnnxImport, TrainsOnlyTheChosenWeightsAndNoStatistics) {
  const OnnxModel model = ExportedModel("resnet").model;
  const Graph all;
  import_onnx(all, model);
  for (const Variable& variable : all.variables())
    EXPECT_THAT(variable.name(), testing::Not(testing::HasSubstr("running")));
  const Graph head;
  import_onnx(head, model,
              {.is_trainable = [](std::string_view name) { return name.starts_with("9."); }});
  ASSERT_EQ(head.variables().size(), 2);
  EXPECT_EQ(head.variables()[0].name(), "9.bias");
}

TEST(OnnxImport, GradientsThroughOpenAxesAreThoseOfKnownOnes) {
  const ExportedModel exported("resnet");
  const Tensor images = exported.inputs.at("image");
  const auto gradient_with = [&](const Shape& shape) {
    const Graph graph;
    const Value x = graph.input("x", f32, shape);
    const Value y = import_onnx(graph, exported.model, {.inputs = {{"image", x}}}).output("logits");
    return evaluate(gradients(sum(square(y)), std::vector{x})[0], {{x, images}});
  };
  EXPECT_TRUE(is_near(gradient_with({any_dim, 3, 32, 32}), gradient_with(images.shape())));
}

/// One op, whose operands are the input "x" and then `weights`.
OnnxModel model_of_one_op(const char* op, const Shape& shape, const NamedTensors& weights,
                          const detail::onnx::GraphWriter::Attributes& settings = {}) {
  detail::onnx::GraphWriter writer;
  writer.add_input({writer.claim("x"), f32, shape});
  std::vector<std::string> operands{"x"};
  for (const auto& [name, weight] : weights) operands.push_back(writer.add_tensor(weight, name));
  writer.add_output({writer.claim("y"), f32}, writer.add_node(op, operands, settings));
  const std::string bytes = writer.finish({});
  return parse_onnx(std::as_bytes(std::span(bytes)));
}

TEST(OnnxImport, AnErrorInARunNamesTheNodeAndTheAxisButNoLineOfTroupes) {
  const OnnxModel model = model_of_one_op("Add", {any_dim}, {{"w", tensor({1.F, 2.F})}});
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim});
  const Value y = import_onnx(graph, model, {.inputs = {{"x", x}}}).output("y");
  const Feeds feeds{{x, tensor({1.F, 2.F, 3.F})}};
  EXPECT_FAILS(Errc::shape_mismatch, R"(add of Add "Add": [3] and [2])", evaluate(y, feeds));
  EXPECT_FAILS(Errc::shape_mismatch, R"(axis 0 of "x" is 3)", evaluate(y, feeds));
}

TEST(OnnxImport, ReadsLargeWeightsAsItDoesSmallOnes) {
  std::mt19937 random(2);
  const NamedTensors weights{{"a", random_tensor(random, {f32, {70, 100}})},
                             {"b", random_tensor(random, {f32, {100}})},
                             {"c", Tensor::full({boolean, {3, 70, 100}}, 1)},
                             {"d", random_tensor(random, {f64, {4099}})}};
  detail::onnx::GraphWriter writer;
  for (const auto& [name, weight] : weights)
    writer.add_output({writer.claim("y" + name), weight.dtype()}, writer.add_tensor(weight, name));
  const std::string bytes = writer.finish({});
  const Scratch scratch;
  EXPECT_TRUE(is_same(read_onnx(scratch.write("whole.onnx", bytes)).weights(), weights));
  for (std::size_t size = 100; size < bytes.size(); size += 9973) {
    EXPECT_FAILS(Errc::bad_format, "cut short",
                 read_onnx(scratch.write("cut.onnx", bytes.substr(0, size))));
  }
}

TEST(OnnxImport, WeightsWhoseNamesDifferOnlyInSlashesStayApart) {
  const OnnxModel model =
      model_of_one_op("Sum", {1}, {{"w", tensor({1.F})}, {"/w", tensor({4.F})}});
  const Graph graph;
  const Value x = graph.constant(tensor({16.F}));
  for (int again = 0; again < 2; ++again) {
    const Signature imported = import_onnx(graph, model, {.inputs = {{"x", x}}});
    EXPECT_TRUE(is_same(evaluate(imported.output("y")), tensor({21.F})));
    EXPECT_EQ(graph.variables().size(), 2U);
  }
}

TEST(OnnxImport, RefusesANormThatOnnxLacks) {
  EXPECT_FAILS(Errc::bad_format, "p must be 1 or 2",
               model_of_one_op("LpNormalization", {2}, {}, {{"p", 3}}));
}

TEST(OnnxImport, ALongSequenceIsRightAndItsGradientIsNotQuadratic) {
  const auto elements_in_gradient = [](std::int64_t steps) {
    const NamedTensors weights{{"a", tensor({1.F}, {1, 1, 1})}, {"b", tensor({0.5F}, {1, 1, 1})}};
    std::mt19937 random(1);
    const Tensor inputs = random_tensor(random, {f32, {steps, 1, 1}});
    const Graph graph;
    const Value x = graph.constant(inputs);
    const Value y =
        import_onnx(graph, model_of_one_op("RNN", x.shape(), weights), {.inputs = {{"x", x}}})
            .output("y");
    std::vector<float> states;
    for (const float input : inputs.values<float>())
      states.push_back(std::tanh(input + (states.empty() ? 0 : states.back() / 2)));
    EXPECT_TRUE(is_near(evaluate(y), tensor(states, y.shape()), {1e-5, 1e-6}));

    std::int64_t elements = 0;
    std::set<const detail::Node*> seen;
    std::vector left{&detail::node_of(gradients(sum(y), {x})[0])};
    while (!left.empty()) {
      const detail::Node* node = left.back();
      left.pop_back();
      if (!seen.insert(node).second) continue;
      elements += node->type.shape.size();
      left.insert(left.end(), node->inputs.begin(), node->inputs.end());
    }
    return elements;
  };
  EXPECT_LT(elements_in_gradient(1001), 20 * elements_in_gradient(100));
}

TEST(OnnxImport, AGraphCanBranchAndLoopOnValues) {
  const Runtime runtime({.threads = 1});
  for (const std::string name : {"branch", "while_loop", "nested_loops", "data_shapes"}) {
    const Graph graph;
    const Signature model = import_onnx(graph, onnx_case(name));
    const auto folder = data_file("onnx_cases/" + name);
    EXPECT_TRUE(are_near(
        Predictor(runtime, Session(runtime, graph), model).run(read_npz(folder / "in_1.npz")),
        read_npz(folder / "out_1.npz")));
  }
}

TEST(OnnxImport, ChecksTheValuesThatItIsGivenForInputs) {
  const Graph graph;
  const Value wrong = graph.input("x", f32, {2, 2});
  EXPECT_FAILS(Errc::shape_mismatch, "takes x: f32[n]",
               import_onnx(graph, onnx_case("branch"), {.inputs = {{"x", wrong}}}));
  EXPECT_FAILS(Errc::not_found, "It has \"x\"",
               import_onnx(graph, onnx_case("branch"), {.inputs = {{"z", wrong}}}));
}

TEST(OnnxImport, APredictorLetsGoOfTheWeightsThatItHasPacked) {
  const Runtime runtime({.threads = 1});
  std::optional<ExportedModel> exported("resnet");
  const Predictor predictor(runtime, exported->model);
  const NamedTensors inputs = exported->inputs;
  std::vector<Tensor> filters;
  for (const auto& [name, weight] : exported->model.weights()) {
    if (weight.shape().rank() == 4 && weight.type().bytes() > 1024) filters.push_back(weight);
  }
  exported.reset();
  ASSERT_FALSE(filters.empty());
  EXPECT_TRUE(std::ranges::none_of(filters, detail::is_exclusive));
  for (const std::int64_t rows : {1, 2, 3}) predictor.run(rows_of(inputs, 0, rows));
  EXPECT_TRUE(std::ranges::all_of(filters, detail::is_exclusive));
  EXPECT_EQ(predictor.plans().size(), 1);
}

}  // namespace
}  // namespace troupe::test
