#include <nlohmann/json.hpp>

#include "io/onnx/tensor_reader.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/models.hpp"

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
std::optional<testing::AssertionResult> try_node_test(const Runtime& runtime, Device device,
                                                      const std::filesystem::path& folder) {
  try {
    const OnnxModel model = read_onnx(folder / "model.onnx");
    const auto data = folder / "test_data_set_0";
    return are_near(Predictor(runtime, model, {.device = device})
                        .run(read_node_data(data, "input_", model.inputs())),
                    read_node_data(data, "output_", model.outputs()), {1e-3, 1e-7});
  } catch (const Error& error) {
    if (error.code() == Errc::unsupported) return std::nullopt;
    return testing::AssertionFailure() << error.what();
  }
}

using OnnxNodeTests = OnDevice;

TEST_P(OnnxNodeTests, PassOrAreRefused) {
  const auto index = nlohmann::json::parse(read_file(data_file("onnx_node_tests.json")));
  const std::filesystem::path root = index.at("root");
  if (!exists(root)) GTEST_SKIP() << "Debian's libonnx-testdata is not installed";
  int core_passes = 0;
  for (const auto& test : index.at("tests").items()) {
    const std::optional<testing::AssertionResult> result =
        try_node_test(runtime, device, root / test.key());
    if (!result) continue;
    const bool is_core = test.value().at("outside_core").empty();
    if (*result && is_core) ++core_passes;
    // Of the others, some store bf16 as uint16.
    EXPECT_TRUE(is_core || test.value().at("ort") == "pass" ? *result : testing::AssertionSuccess())
        << test.key();
  }
  EXPECT_EQ(core_passes, 784);
}

INSTANTIATE_TEST_SUITE_P(Cpu, OnnxNodeTests, testing::Values("cpu"), isa_name);
INSTANTIATE_ON_GPUS(OnnxNodeTests);

}  // namespace
}  // namespace troupe::test
