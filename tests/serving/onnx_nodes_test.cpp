#include <nlohmann/json.hpp>

#include "io/onnx/tensor_reader.hpp"
#include "tests/serving/models.hpp"

namespace troupe::test {
namespace {

NamedTensors read_node_data(const std::filesystem::path& folder, const std::string& stem,
                            const std::vector<Port>& ports) {
  NamedTensors tensors;
  for (const Port& port : ports) {
    const std::string bytes = read_file(folder / (stem + std::to_string(tensors.size()) + ".pb"));
    detail::onnx::Lacks lacks;
    tensors[port.name] =
        detail::onnx::TensorReader({}, lacks).read(protozero::pbf_reader(bytes)).second;
  }
  return tensors;
}

/// Nothing, if the model is refused for what troupe lacks.
std::optional<testing::AssertionResult> try_node_test(const Runtime& runtime,
                                                      const std::filesystem::path& folder) {
  try {
    const OnnxModel model = read_onnx(folder / "model.onnx");
    const auto data = folder / "test_data_set_0";
    return are_near(Predictor(runtime, model).run(read_node_data(data, "input_", model.inputs())),
                    read_node_data(data, "output_", model.outputs()), {1e-3, 1e-7});
  } catch (const Error& error) {
    if (error.code() == Errc::unsupported) return std::nullopt;
    return testing::AssertionFailure() << error.what();
  }
}

TEST(OnnxNodeTests, PassOrAreRefused) {
  const auto index = nlohmann::json::parse(read_file(data_file("onnx_node_tests.json")));
  const std::filesystem::path root = index.at("root");
  if (!exists(root)) GTEST_SKIP() << "Debian's libonnx-testdata is not installed";
  const Runtime runtime({.threads = 2});
  int core_passes = 0;
  for (const auto& test : index.at("tests").items()) {
    const std::optional<testing::AssertionResult> result =
        try_node_test(runtime, root / test.key());
    if (!result) continue;
    const bool is_core = test.value().at("outside_core").empty();
    if (*result && is_core) ++core_passes;
    // Of the others, some store bf16 as uint16.
    EXPECT_TRUE(is_core || test.value().at("ort") == "pass" ? *result : testing::AssertionSuccess())
        << test.key();
  }
  EXPECT_EQ(core_passes, 784);
}

}  // namespace
}  // namespace troupe::test
