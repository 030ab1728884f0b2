#include "tests/support/devices.hpp"
#include "tests/support/models.hpp"

// The ops of com.microsoft and of ai.onnx.ml.
namespace troupe::test {
namespace {

OnnxModel domain_case(const std::string& folder) {
  return read_onnx(data_file(folder + "/model.onnx"));
}

const std::vector<std::string> microsoft_cases{"attention", "multi_head", "grouped",   "rotary",
                                               "norms",     "fused",      "diffusion", "encoder"};
const std::vector<std::string> ml_cases{"preprocessing",    "linear",          "support_vectors",
                                        "classifier_trees", "regressor_trees", "positional_trees",
                                        "forest",           "ada_boost",       "svc",
                                        "xgboost"};

class OnnxDomainsOnDevice : public OnDevice {
 protected:
  void expect_recorded_outputs(const std::string& folder) {
    SCOPED_TRACE(folder);
    const Predictor predictor(runtime, domain_case(folder), {.device = device});
    for (const auto& [inputs, outputs] : recorded_runs(data_file(folder)))
      EXPECT_TRUE(are_near(predictor.run(inputs), outputs, {1e-4, 1e-5}));
    EXPECT_EQ(predictor.plans().size(), 1);
  }
};

TEST_P(OnnxDomainsOnDevice, MicrosoftsOpsMatchOnnxRuntime) {
  for (const std::string& name : microsoft_cases) expect_recorded_outputs("onnx_microsoft/" + name);
}

TEST_P(OnnxDomainsOnDevice, ClassicalModelsMatchOnnxRuntime) {
  for (const std::string& name : ml_cases) expect_recorded_outputs("onnx_ml/" + name);
}

INSTANTIATE_TEST_SUITE_P(Cpu, OnnxDomainsOnDevice, testing::Values("cpu"), isa_name);
INSTANTIATE_ON_GPUS(OnnxDomainsOnDevice);

TEST(OnnxDomains, MicrosoftsOpsCanBeWrittenAsStandardOnes) {
  const Runtime runtime({.threads = 1});
  const Scratch scratch;
  for (const std::string& name : microsoft_cases) {
    const Graph graph;
    const Signature imported = import_onnx(graph, domain_case("onnx_microsoft/" + name));
    write_onnx(scratch / name, imported,
               Session(runtime, graph).variables().snapshot(graph.variables()));
    const auto [inputs, outputs] = recorded_runs(data_file("onnx_microsoft/" + name))[0];
    EXPECT_TRUE(are_near(Predictor::load(runtime, scratch / name).run(inputs), outputs)) << name;
  }
}

TEST(OnnxDomains, ABatcherJoinsTheRowsOfAClassifierOrAnEncoder) {
  const Runtime runtime({.threads = 1});
  for (const std::string name :
       {"ml/forest", "ml/ada_boost", "ml/svc", "ml/xgboost", "ml/linear", "microsoft/encoder"}) {
    const Batcher batcher(runtime, Predictor(runtime, domain_case("onnx_" + name)));
    EXPECT_EQ(batcher.batch_axes().obstacle, "") << name;
  }
}

TEST(OnnxDomains, AClassifierGivesTensorsAndNamesItsClassesInTheMetadata) {
  for (const std::string name : {"forest", "ada_boost"}) {
    const OnnxModel model = domain_case("onnx_ml/" + name);
    EXPECT_EQ(to_string(model.outputs().at(0)), "output_label: i64[?]");
    EXPECT_EQ(to_string(model.outputs().at(1)), "output_probability: f32[?, 3]");
    EXPECT_EQ(model.metadata().at("class_names"), R"(["setosa","versicolor","virginica"])");
  }
  EXPECT_EQ(domain_case("onnx_ml/svc").metadata().at("class_names"), R"(["0","2","4"])");
}

TEST(OnnxDomains, MalformedModelsAreRefusedWhenTheyAreRead) {
  const auto read = [](const std::string& domain, const std::string& name) {
    return read_onnx(data_file("onnx_" + domain + "/refused/" + name + ".onnx"));
  };
  EXPECT_FAILS(Errc::bad_format, "form a cycle", read("ml", "cycle"));
  EXPECT_FAILS(Errc::bad_format, "its tree 1 has no node 9", read("ml", "child"));
  EXPECT_FAILS(Errc::bad_format, "its tree 0 has two nodes 2", read("ml", "twins"));
  EXPECT_FAILS(Errc::bad_format, "read 4 features", read("ml", "feature"));
  EXPECT_FAILS(Errc::bad_format, "the target 1, but there are 1", read("ml", "target"));
  EXPECT_FAILS(Errc::bad_format, "the mode \"BRANCH\"", read("ml", "mode"));
  EXPECT_FAILS(Errc::bad_format, "nodes_values has 20 entries", read("ml", "column"));
  EXPECT_FAILS(Errc::bad_format, "no leaf 5", read("ml", "leaf"));
  EXPECT_FAILS(Errc::bad_format, "coefficients has 5 numbers", read("ml", "coefficients"));
  EXPECT_FAILS(Errc::unsupported, "with classlabels_strings", read("ml", "label_as_number"));
  EXPECT_FAILS(Errc::bad_format, "number of heads must divide", read("microsoft", "heads"));
  EXPECT_FAILS(Errc::bad_format, "must have 4 axes", read("microsoft", "bias"));
  EXPECT_FAILS(Errc::unsupported, "do_rotary", read("microsoft", "rotary"));
  EXPECT_FAILS(Errc::unsupported, "activation \"Add\"", read("microsoft", "activation"));
}

TEST(OnnxDomains, ARunFailsOnValuesThatTheModelCannotTake) {
  const Runtime runtime({.threads = 1});
  const auto run_with = [&](const std::string& folder, const char* input, const Tensor& value) {
    NamedTensors inputs = recorded_runs(data_file(folder)).at(1).inputs;
    inputs.at(input) = value;
    return Predictor(runtime, domain_case(folder)).run(inputs);
  };
  for (const int last : {-1, 5}) {
    EXPECT_FAILS(Errc::invalid_argument, "seqlens_k do not fit",
                 run_with("onnx_microsoft/grouped", "last", tensor({last, 2})));
  }
  EXPECT_FAILS(Errc::shape_mismatch, "one or two numbers for each item",
               run_with("onnx_microsoft/attention", "ends", tensor({1, 1})));
  EXPECT_FAILS(
      Errc::invalid_argument, "not among its categories",
      run_with("onnx_ml/preprocessing", "whole", tensor<std::int64_t>({0, -1, 2}, {1, 3})));
}

TEST(OnnxDomains, ADamagedModelLoadsOrThrowsAnError) {
  std::mt19937 random(5);
  int refused = 0;
  for (const auto& [domain, names] : {std::pair("microsoft", microsoft_cases), {"ml", ml_cases}}) {
    for (const std::string& name : names) {
      const std::string whole =
          read_file(data_file(std::string("onnx_") + domain + '/' + name + "/model.onnx"));
      for (int i = 0; i < 10; ++i) {
        std::string bytes = whole;
        bytes[random() % bytes.size()] = static_cast<char>(random() % 16);
        if (const auto error = thrown_by([&] { parse_onnx(std::as_bytes(std::span(bytes))); })) {
          EXPECT_THROW(std::rethrow_exception(error), Error);
          ++refused;
        }
      }
    }
  }
  EXPECT_GT(refused, 40);
}

}  // namespace
}  // namespace troupe::test
