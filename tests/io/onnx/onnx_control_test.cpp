#include "engine/graph/node.hpp"
#include "tests/support/devices.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

OnnxModel control_case(const std::string& name) {
  return read_onnx(data_file("onnx_control/" + name + "/model.onnx"));
}

OnnxModel failing_case(const std::string& name) {
  return read_onnx(data_file("onnx_control/failing/" + name + ".onnx"));
}

std::vector<RecordedRun> runs_of(const std::string& name) {
  return recorded_runs(data_file("onnx_control/" + name));
}

/// The cases whose inputs and outputs have fixed ranks.
const std::vector<std::string> graph_cases{
    "ranks_rejoin",      "branch_gives_axes",   "growing_state",   "state_gains_rank",
    "long_loop",         "long_scan",           "scan_directions", "ragged_appends",
    "sequence_as_state", "positions_from_data", "functions",       "torchscript"};

using OnnxControlOnDevice = OnDevice;

TEST_P(OnnxControlOnDevice, OnePlanMatchesOnnxRuntimeInEveryRun) {
  std::vector<std::string> names = graph_cases;
  names.insert(names.end(), {"ranks_of_outputs", "ranks_in_a_loop"});
  for (const std::string& name : names) {
    SCOPED_TRACE(name);
    const Predictor predictor(runtime, control_case(name), {.device = device});
    for (const auto& [inputs, outputs] : runs_of(name))
      EXPECT_TRUE(are_near(predictor.run(inputs), outputs));
    EXPECT_EQ(predictor.plans().size(), 1);
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, OnnxControlOnDevice, testing::Values("cpu"), isa_name);
INSTANTIATE_ON_GPUS(OnnxControlOnDevice);

class OnnxControlInAGraph : public testing::TestWithParam<std::string> {
 protected:
  Runtime runtime{{.threads = 1}};
  Graph graph;
  Signature model = import_onnx(graph, control_case(GetParam()));
  Session session{runtime, graph};
};

TEST_P(OnnxControlInAGraph, MatchesOnnxRuntime) {
  const Predictor predictor(runtime, session, model);
  for (const auto& [inputs, outputs] : runs_of(GetParam()))
    EXPECT_TRUE(are_near(predictor.run(inputs), outputs));
}

TEST_P(OnnxControlInAGraph, HasTheGradientThatFiniteDifferencesGive) {
  Value loss = graph.constant(scalar(0.F));
  for (const auto& [name, output] : model.outputs) {
    if (output.dtype() == f32) loss = loss + sum(sin(output));
  }
  const Value x = model.input("x");
  const Value gradient = gradients(loss, {x})[0];
  for (const RecordedRun& run : runs_of(GetParam())) {
    const auto at = [&](const Tensor& point, const Value& fetch) {
      Feeds feeds;
      for (const auto& [name, input] : model.inputs)
        feeds.push_back({input, name == "x" ? point : run.inputs.at(name)});
      return session.run(feeds, fetch);
    };
    const Tensor& point = run.inputs.at("x");
    std::vector<double> slopes;
    for (std::int64_t i = 0; i < point.size(); ++i) {
      constexpr double step = 1e-3;
      const auto moved = [&](double distance) {
        std::vector<double> elements = as_doubles(point);
        elements[i] += distance;
        return as_doubles(at(from_doubles(elements, point.type()), loss))[0];
      };
      slopes.push_back((moved(step) - moved(-step)) / (2 * step));
    }
    EXPECT_TRUE(is_near(at(point, gradient), from_doubles(slopes, point.type()), {2e-2, 1e-2}));
  }
}

INSTANTIATE_TEST_SUITE_P(, OnnxControlInAGraph, testing::ValuesIn(graph_cases),
                         [](const auto& test) { return test.param; });

class OnnxControl : public testing::Test {
 protected:
  /// Runs a case whose outputs are the running totals of the rows of "x", which are all 1.
  void expect_totals(const std::string& name, NamedTensors inputs, const std::string& output,
                     float start) {
    constexpr std::int64_t steps = 100'000;
    const Tensor& x = inputs["x"] = Tensor::full({f32, {steps, 2}}, 1);
    const MemoryScope memory =
        runtime.memory().nest({.name = "run", .max_bytes = 16 * x.type().bytes()});
    const Tensor totals =
        Predictor(runtime, control_case(name), {.memory = memory}).run(inputs).at(output);
    std::vector<float> wanted;
    for (std::int64_t i = 1; i <= steps; ++i)
      wanted.insert(wanted.end(), 2, start + static_cast<float>(i));
    EXPECT_TRUE(is_same(totals, tensor(wanted, x.shape())));
  }

  Runtime runtime{{.threads = 1}};
  Tensor matrix = Tensor::full({f32, {2, 3}}, 1);
};

TEST_F(OnnxControl, ALoopAppends100000TimesInLinearMemory) {
  expect_totals("long_loop", {}, "listed", 1);
}

TEST_F(OnnxControl, AScanTakes100000StepsInLinearMemory) {
  expect_totals("long_scan", {{"start", tensor({0.F, 0.F})}}, "totals", 0);
}

TEST_F(OnnxControl, AScanOfNoRowsGivesItsFirstState) {
  const Tensor start = tensor({1.F, 2.F});
  const Tensor none = Tensor::full({f32, {0, 2}}, 0);
  EXPECT_TRUE(
      is_same(Predictor(runtime, control_case("long_scan")).run({{"start", start}, {"x", none}}),
              {{"y", start}, {"totals", none}}));
}

TEST_F(OnnxControl, ALoopOfKnownLengthIsNotUnrolledAndKeepsItsShapes) {
  const Graph graph;
  const Value x = graph.input("x", f32, {5000, 2});
  const Signature model = import_onnx(graph, control_case("long_loop"), {.inputs = {{"x", x}}});
  EXPECT_LT(graph.impl()->last_id(), 100);
  EXPECT_EQ(model.output("rows").shape(), x.shape());
  EXPECT_EQ(model.output("listed").shape(), x.shape());
}

TEST_F(OnnxControl, EachCombinationOfUndeclaredRanksIsImportedOnce) {
  for (const int most : {8, 1}) {
    const Predictor predictor(runtime, control_case("undeclared_ranks"), {.max_plans = most});
    for (const auto& [inputs, outputs] : runs_of("undeclared_ranks"))
      EXPECT_TRUE(are_near(predictor.run(inputs), outputs));
    EXPECT_EQ(predictor.plans().size(), std::min(most, 3));
    EXPECT_FAILS(Errc::shape_mismatch, "MatMul \"p\"",
                 predictor.run({{"x", matrix}, {"w", matrix}}));
  }
}

TEST_F(OnnxControl, AGraphRefusesOutputsOfOpenRankUnlessShapesDecideThem) {
  const OnnxModel model = control_case("ranks_of_outputs");
  EXPECT_FAILS(Errc::unsupported, "the rank of its output \"y\"", import_onnx(Graph(), model));
  const Graph graph;
  const Value x = graph.input("x", f32, {3, 1});
  EXPECT_EQ(import_onnx(graph, model, {.inputs = {{"x", x}}}).output("y").shape(), Shape{3});
}

TEST_F(OnnxControl, AFaultyBranchFailsOnlyTheRunsThatTakeIt) {
  const Predictor predictor(runtime, failing_case("one_branch"));
  EXPECT_TRUE(is_same(predictor.run({{"x", matrix}, {"c", scalar(true)}}).at("y"),
                      Tensor::full(matrix.type(), -1)));
  EXPECT_FAILS(Errc::shape_mismatch, "MatMul \"bad\"",
               predictor.run({{"x", matrix}, {"c", scalar(false)}}));
  EXPECT_FAILS(Errc::bad_format, "If \"y\": MatMul", failing_case("both_branches"));
}

TEST_F(OnnxControl, AFaultyBodyFailsOnlyTheRunsThatTakeAStep) {
  const Predictor predictor(runtime, failing_case("bodies"));
  const auto run = [&](std::int64_t steps, std::int64_t rows) {
    return predictor.run(
        {{"x", matrix}, {"steps", scalar(steps)}, {"rows", Tensor::full({f32, {rows}}, 0)}});
  };
  EXPECT_TRUE(is_same(run(0, 0).at("z"), matrix));
  EXPECT_FAILS(Errc::shape_mismatch, "MatMul \"in_loop\"", run(1, 0));
  EXPECT_FAILS(Errc::shape_mismatch, "MatMul \"in_scan\"", run(0, 1));
}

TEST_F(OnnxControl, APositionOutsideASequenceFailsItsRun) {
  const Predictor predictor(runtime, control_case("positions_from_data"));
  NamedTensors inputs = runs_of("positions_from_data")[1].inputs;
  inputs["at"] = scalar<std::int64_t>(2);
  EXPECT_FAILS(Errc::shape_mismatch, "outside the sequence", predictor.run(inputs));
  inputs["at"] = scalar<std::int64_t>(0);
  inputs["sizes"] = tensor<std::int64_t>({4, 4});
  EXPECT_FAILS(Errc::shape_mismatch, "do not fit", predictor.run(inputs));
}

TEST_F(OnnxControl, FunctionsAreCheckedWhenTheModelIsRead) {
  EXPECT_FAILS(Errc::bad_format, "acme.F0 calls itself", failing_case("recursion"));
  EXPECT_FAILS(Errc::bad_format, "more than 64 deep", failing_case("deep_calls"));
  EXPECT_FAILS(Errc::unsupported, "lacks: ImageDecoder; acme.Absent",
               failing_case("function_lacks"));
  // It makes 2^40 calls, so reading must not inline them.
  EXPECT_EQ(failing_case("doubling_calls").ops().at("Neg"), 1);
}

}  // namespace
}  // namespace troupe::test
