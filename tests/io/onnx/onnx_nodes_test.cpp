#include "tests/support/devices.hpp"
#include "tests/support/onnx_node_tests.hpp"

namespace troupe::test {
namespace {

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

TEST_P(OnnxNodeTests, AllPassButThoseThatAreListed) {
  const auto index = nlohmann::json::parse(read_file(data_file("onnx_node_tests.json")));
  const std::filesystem::path root = index.at("root");
  if (!exists(root)) GTEST_SKIP() << "Debian's libonnx-testdata is not installed";
  std::map<std::string, std::string> exceptions = node_tests_that_do_not_pass();
  for (const auto& test : index.at("tests").items()) {
    const std::optional<testing::AssertionResult> result =
        try_node_test(runtime, device, root / test.key());
    const std::string_view outcome = result ? (*result ? "passes" : "fails") : "refused";
    const auto listed = exceptions.extract(test.key());
    if (listed && listed.mapped() == "random") {
      EXPECT_NE(outcome, "refused") << test.key();
      continue;
    }
    EXPECT_EQ(outcome, listed && listed.mapped() != "unwritable" ? listed.mapped() : "passes")
        << test.key() << (result ? std::string(": ") + result->message() : "");
  }
  for (const auto& [name, outcome] : exceptions) ADD_FAILURE() << "there is no test " << name;
}

INSTANTIATE_TEST_SUITE_P(Cpu, OnnxNodeTests, testing::Values("cpu"), isa_name);
INSTANTIATE_ON_GPUS(OnnxNodeTests);

}  // namespace
}  // namespace troupe::test
