#include <gmock/gmock.h>

#include "tests/support/devices.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

OnnxModel quantized_case(const std::string& name) {
  return read_onnx(data_file("onnx_quantized/" + name + "/model.onnx"));
}

std::vector<RecordedRun> quantized_runs(const std::string& name) {
  return recorded_runs(data_file("onnx_quantized/" + name));
}

const std::vector<std::string> quantized_cases{"integer", "qdq",     "qdq_signed", "operators",
                                               "dynamic", "weights", "corners",    "transformer"};
constexpr Tolerance quantized_tolerance{1e-4, 1e-5};

using OnnxQuantizedOnDevice = OnDevice;

TEST_P(OnnxQuantizedOnDevice, EveryFormMatchesOnnxRuntime) {
  for (const std::string& name : quantized_cases) {
    const Predictor predictor(runtime, quantized_case(name), {.device = device});
    for (const auto& [inputs, outputs] : quantized_runs(name))
      EXPECT_TRUE(are_near(predictor.run(inputs), outputs, quantized_tolerance)) << name;
    EXPECT_EQ(predictor.plans().size(), 1) << name;
  }
}

TEST_P(OnnxQuantizedOnDevice, FormsThatLeaveThePrecisionOpenAreNearOnnxRuntime) {
  for (const auto& [name, error] : {std::pair("lstm", 0.02), {"rounded_input", 0.05}}) {
    const Predictor predictor(runtime, quantized_case(name), {.device = device});
    for (const auto& [inputs, outputs] : quantized_runs(name))
      EXPECT_TRUE(are_near(predictor.run(inputs), outputs, {0, error})) << name;
  }
}

INSTANTIATE_TEST_SUITE_P(Isas, OnnxQuantizedOnDevice, every_isa(), isa_name);
INSTANTIATE_ON_GPUS(OnnxQuantizedOnDevice);

/// How often each op occurs in the plan of a case.
std::map<std::string, int> planned_ops(const std::string& name) {
  const Runtime runtime({.threads = 1});
  const Predictor predictor(runtime, quantized_case(name));
  predictor.run(quantized_runs(name)[0].inputs);
  std::map<std::string, int> counts;
  for (const std::string& op : ops_elsewhere(predictor.plans(), Device::cuda())) ++counts[op];
  return counts;
}

TEST(OnnxQuantized, ProductsRunOnLevels) {
  for (const std::string name : {"qdq", "qdq_signed", "operators", "dynamic"}) {
    std::map<std::string, int> ops = planned_ops(name);
    EXPECT_EQ(ops["integer_conv2d"], 3) << name;
    EXPECT_EQ(ops["integer_matmul"], 2) << name;
    EXPECT_EQ(ops["conv2d"] + ops["matmul"], 0) << name;
  }
}

TEST(OnnxQuantized, QuantizingIsFusedIntoProductsAndSumsAndPassesOverPools) {
  // The input, the gate and its product, the leaky ReLU, the concat, two averages and the last bias
  // are quantized on their own. The signed model also has two activations with scales of their own.
  for (const auto& [name, apart] : {std::pair("qdq", 8), {"qdq_signed", 10}}) {
    std::map<std::string, int> ops = planned_ops(name);
    EXPECT_LE(ops["quantize"], apart) << name;
    EXPECT_EQ(ops["add_levels"], 1) << name;
  }
}

TEST(OnnxQuantized, NarrowWeightsAreReadInTheirStoredSize) {
  std::map<std::string, int> ops = planned_ops("weights");
  EXPECT_EQ(ops["weight_matmul"], 9);
  EXPECT_EQ(ops["matmul"],
            3);  // Zero points that are reals, shuffled blocks, and blocks of columns.
}

TEST(OnnxQuantized, WeightsWithNoKernelAreWidenedOnlyOnce) {
  EXPECT_EQ(planned_ops("lstm")["cast"], 0);
  EXPECT_EQ(planned_ops("integer")["conv2d"], 2);  // The two taps of the window of three axes.
}

TEST(OnnxQuantized, ModelsCanBeWrittenAsOrdinaryOps) {
  const Runtime runtime({.threads = 1});
  const Scratch scratch;
  for (const std::string& name : quantized_cases) {
    const Graph graph;
    const Signature imported = import_onnx(graph, quantized_case(name));
    write_onnx(scratch / name, imported,
               Session(runtime, graph).variables().snapshot(graph.variables()));
    const auto [inputs, outputs] = quantized_runs(name)[0];
    EXPECT_TRUE(are_near(Predictor::load(runtime, scratch / name).run(inputs), outputs)) << name;
  }
}

TEST(OnnxQuantized, ABatcherJoinsRowsUnlessTheyShareAScale) {
  const Runtime runtime({.threads = 1});
  const auto obstacle = [&](const std::string& name) {
    return Batcher(runtime, Predictor(runtime, quantized_case(name))).batch_axes().obstacle;
  };
  for (const std::string name : {"qdq", "operators", "rounded_input"})
    EXPECT_EQ(obstacle(name), "") << name;
  EXPECT_NE(obstacle("dynamic"), "");
}

TEST(OnnxQuantized, MalformedModelsAreRefusedWhenTheyAreRead) {
  const auto read = [](const std::string& name) {
    return read_onnx(data_file("onnx_quantized/refused/" + name + ".onnx"));
  };
  EXPECT_FAILS(Errc::unsupported, "weights of 3 bits", read("bits"));
  EXPECT_FAILS(Errc::unsupported, "packed for one kind of GPU", read("prepacked"));
  EXPECT_FAILS(Errc::bad_format, "do not fill [5, 16]", read("columns"));
  EXPECT_FAILS(Errc::bad_format, "must have the shape [4], and not [3]", read("scales"));
  EXPECT_FAILS(Errc::bad_format, "must both be i8 or both be u8", read("zero"));
  EXPECT_FAILS(Errc::bad_format, "is int4[7], but has 3 bytes", read("short"));
}

}  // namespace
}  // namespace troupe::test
