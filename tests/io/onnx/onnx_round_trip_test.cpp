#include "tests/io/onnx/written_model.hpp"
#include "tests/support/onnx_node_tests.hpp"

// A model that is imported with open axes, written and read again must give its old answers.
namespace troupe::test {
namespace {

class OnnxRoundTrip : public testing::Test {
 protected:
  WrittenModel written(const Graph& graph, const Signature& signature, const std::string& name) {
    return {runtime, signature, Session(runtime, graph).variables().snapshot(graph.variables()),
            name};
  }

  /// Imports `model` with open axes in its first input, and in each other of floating point. With
  /// `fixes_others`, all inputs but the first become constants, as they mostly are in real models.
  static Signature import_open(const Graph& graph, const OnnxModel& model,
                               const NamedTensors& tensors, bool fixes_others) {
    std::vector<NamedValue> inputs;
    OnnxImportOptions options;
    for (const Port& port : model.inputs()) {
      const Tensor& given = tensors.at(port.name);
      if (fixes_others && !inputs.empty()) {
        options.inputs.push_back({port.name, graph.constant(given)});
        continue;
      }
      std::vector<std::int64_t> dims(given.shape().dims().begin(), given.shape().dims().end());
      if (inputs.empty() || is_floating(port.dtype)) std::ranges::fill(dims, any_dim);
      inputs.push_back({port.name, graph.input(port.name, port.dtype, Shape(dims))});
      options.inputs.push_back(inputs.back());
    }
    return {inputs, import_onnx(graph, model, options).outputs};
  }

  /// Returns whether the model could be imported with open axes. If not, its declared shapes are
  /// used.
  bool check_node_test(const std::filesystem::path& folder, bool fixes_others) {
    const OnnxModel model = read_onnx(folder / "model.onnx");
    const auto data = folder / "test_data_set_0";
    NamedTensors inputs = read_node_data(data, "input_", model.inputs());
    Graph graph;
    Signature signature;
    bool is_open = true;
    try {
      signature = import_open(graph, model, inputs, fixes_others);
    } catch (const Error&) {  // A convolution's filter, for one, must have a known shape.
      is_open = false;
      graph = Graph();
      signature = import_onnx(graph, model);
    }
    std::erase_if(inputs, [&](const auto& input) {
      return std::ranges::count(signature.inputs, input.first, &NamedValue::name) == 0;
    });
    EXPECT_TRUE(
        written(graph, signature, folder.filename().string() + (fixes_others ? "-fixed" : ""))
            .gives(inputs, read_node_data(data, "output_", model.outputs()), {1e-3, 1e-6}));
    return is_open;
  }

  void check_node_tests(bool fixes_others) {
    const auto index = nlohmann::json::parse(read_file(data_file("onnx_node_tests.json")));
    const std::filesystem::path root = index.at("root");
    if (!exists(root)) GTEST_SKIP() << "Debian's libonnx-testdata is not installed";
    const std::map<std::string, std::string> exceptions = node_tests_that_do_not_pass();
    int all = 0;
    int open = 0;
    for (const auto& test : index.at("tests").items()) {
      if (exceptions.contains(test.key())) continue;
      SCOPED_TRACE(test.key());
      ++all;
      EXPECT_NO_THROW(open += check_node_test(root / test.key(), fixes_others) ? 1 : 0);
    }
    EXPECT_GT(open, 0.9 * all);
  }

  Runtime runtime{{.threads = 1}};
};

TEST_F(OnnxRoundTrip, OfEveryNodeTestThatPasses) { check_node_tests(false); }
TEST_F(OnnxRoundTrip, OfEveryNodeTestThatPassesWithConstantOperands) { check_node_tests(true); }

TEST_F(OnnxRoundTrip, OfEachOfPyTorchsExportsKeepsItsInputsAndWorksOnOtherBatches) {
  for (const std::string& name : names_in(data_file("onnx"))) {
    SCOPED_TRACE(name);
    const ExportedModel exported(name);
    const Graph graph;
    WrittenModel again = written(graph, import_onnx(graph.scope("model"), exported.model), name);
    for (std::size_t i = 0; i < exported.model.inputs().size(); ++i)
      EXPECT_EQ(to_string(again.model().inputs().at(i)), to_string(exported.model.inputs()[i]));
    EXPECT_TRUE(again.gives(exported.inputs, exported.outputs, model_tolerance));
    EXPECT_TRUE(again.gives(rows_of(exported.inputs, 1, 2), rows_of(exported.outputs, 1, 2),
                            model_tolerance));
  }
}

TEST_F(OnnxRoundTrip, OfEachOfOurOwnCases) {
  for (const std::string& name : names_in(data_file("onnx_cases"))) {
    const auto folder = data_file("onnx_cases/" + name);
    if (!exists(folder / "in_0.npz")) continue;
    SCOPED_TRACE(name);
    const Graph graph;
    WrittenModel again = written(graph, import_onnx(graph, onnx_case(name)), name);
    for (int run = 0; exists(folder / fmt::format("in_{}.npz", run)); ++run) {
      EXPECT_TRUE(again.gives(read_npz(folder / fmt::format("in_{}.npz", run)),
                              read_npz(folder / fmt::format("out_{}.npz", run)), model_tolerance))
          << run;
    }
  }
}

TEST_F(OnnxRoundTrip, OfTwoModelsInOneGraphDoesNotTieTheirAxes) {
  const ExportedModel exported("mlp");
  const Graph graph;
  const Signature first = import_onnx(graph.scope("first"), exported.model);
  const Signature second = import_onnx(graph.scope("second"), exported.model);
  const WrittenModel both = written(graph,
                                    {{{"a", first.inputs[0].value}, {"b", second.inputs[0].value}},
                                     {{"y", second.outputs[0].value}}},
                                    "two_models");
  EXPECT_EQ(to_string(both.model().inputs()[0]), "a: f32[batch, 20]");
  EXPECT_EQ(to_string(both.model().outputs()[0]), "y: f32[batch_, 5]");
}

}  // namespace
}  // namespace troupe::test
