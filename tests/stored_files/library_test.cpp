#include <nlohmann/json.hpp>

#include "tests/support/actors.hpp"
#include "tests/support/files.hpp"

// What a release has stored must open in every later one: see docs/compatibility.md.
namespace troupe::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using testkit::tensor_eq;
using testkit::tensors_eq;

NamedTensors one_of_each_type() {
  return {{"f32", tensor({1.5F, -2.F, 3.F, 4.F}, {2, 2})},
          {"f64", scalar(0.1)},
          {"i32", tensor({-7, 7})},
          {"i64", tensor({std::int64_t{1} << 40})},
          {"u8", tensor<std::uint8_t>({0, 255})},
          {"bool", tensor({true, false})}};
}

/// Writes a file of each format that the library writes.
void write_samples(const std::filesystem::path& folder) {
  const NamedTensors tensors = one_of_each_type();
  const Metadata metadata{{"by", "a test"}};
  write_npy(folder / "array.npy", tensors.at("f32"));
  write_npz(folder / "arrays.npz", tensors);
  write_safetensors(folder / "plain.safetensors", {.tensors = tensors, .metadata = metadata});
  write_checkpoint(folder / "checkpoint.safetensors",
                   {.step = 7, .tensors = tensors, .metadata = metadata});
  const Graph graph;
  const Value x = graph.input("x", f32, {any_dim, 2});
  const Variable w = graph.variable("w", tensors.at("f32"));
  write_onnx(folder / "model.onnx", {.inputs = {{"x", x}}, .outputs = {{"y", matmul(x, w)}}},
             {{"w", tensors.at("f32")}}, metadata);

  const Runtime runtime({.threads = 1});
  const SummaryWriter logs(runtime, folder / "logs");
  logs.mark_start(0);
  logs.graph(graph);
  logs.scalar("scalar", 0.5, 1);
  logs.histogram("histogram", tensors.at("f32"), 2);
  logs.text("text", "words", 3);
  logs.image("image", tensors.at("u8").reshape({1, 2}), 4);
  logs.flush();

  const Trace trace(runtime, {.max_events = 100});
  Array(exp(runtime.memory().array(scalar(1.F)))).read();
  runtime.memory().settle();
  trace.save(folder / "trace.json");
}

void expect_sample_model(const std::filesystem::path& path) {
  const OnnxModel model = read_onnx(path);
  EXPECT_EQ(to_string(model.inputs().at(0)), "x: f32[batch, 2]");
  EXPECT_EQ(model.inputs().at(0).axis_names.at(0), "batch");
  EXPECT_EQ(model.outputs().at(0).name, "y");
  EXPECT_EQ(model.opset(), 17);
  EXPECT_THAT(model.producer(), HasSubstr("troupe"));
  EXPECT_TRUE(is_onnx_export(path));
  EXPECT_EQ(model.metadata().at("by"), "a test");
  EXPECT_EQ(model.ops().at("MatMul"), 1);
  const std::string bytes = read_file(path);
  for (const OnnxModel& each : {model, parse_onnx(std::as_bytes(std::span(bytes)))})
    EXPECT_THAT(each.weights(), tensors_eq({{"w", one_of_each_type().at("f32")}}));

  const Runtime runtime({.threads = 1});
  const Tensor row = tensor({2.F, 1.F}, {1, 2});
  const auto is_right = tensor_eq(tensor({6.F, 0.F}, {1, 2}));
  for (const Predictor& predictor :
       {Predictor(runtime, model), Predictor::load(runtime, path),
        Predictor::async_load(runtime, path, {}, asio::use_future).get()})
    EXPECT_THAT(predictor.run({{"x", row}}).at("y"), is_right);
  const Graph graph;
  const Signature imported =
      import_onnx(graph, model,
                  {.inputs = {{"x", graph.constant(row)}},
                   .is_trainable = [](std::string_view name) { return name == "w"; }});
  EXPECT_EQ(graph.trainable_variables().at(0).name(), "w");
  EXPECT_THAT(Session(runtime, graph).run({}, imported.output("y")), is_right);
}

void expect_samples(const std::filesystem::path& folder) {
  const NamedTensors tensors = one_of_each_type();
  EXPECT_THAT(read_npy(folder / "array.npy"), tensor_eq(tensors.at("f32")));
  EXPECT_THAT(read_npz(folder / "arrays.npz"), tensors_eq(tensors));
  const Safetensors plain = read_safetensors(folder / "plain.safetensors");
  EXPECT_THAT(plain.tensors, tensors_eq(tensors));
  EXPECT_THAT(plain.metadata, ElementsAre(Pair("by", "a test")));
  const Checkpoint checkpoint = read_checkpoint(folder / "checkpoint.safetensors");
  EXPECT_EQ(checkpoint.step, 7);
  EXPECT_EQ(checkpoint.metadata, plain.metadata);
  EXPECT_THAT(checkpoint.tensors, tensors_eq(tensors));
  expect_sample_model(folder / "model.onnx");

  const LoggedRun run = read_logged_run(folder / "logs");
  EXPECT_THAT(run.scalars.at("scalar"), ElementsAre(Pair(1, 0.5)));
  const LoggedRun::Histogram counts = run.histograms.at("histogram").at(0).second;
  EXPECT_THAT((std::array{counts.min, counts.max, counts.count, counts.sum, counts.sum_of_squares}),
              ElementsAre(-2, 4, 4, 6.5, 31.25));
  EXPECT_THAT(run.texts.at("text"), ElementsAre(Pair(3, HasSubstr("words"))));
  EXPECT_THAT(run.images.at("image"), ElementsAre(Pair(4, testing::StartsWith("\x89PNG"))));
  EXPECT_THAT(run.graph_nodes, testing::IsSupersetOf({"x", "w"}));
  EXPECT_THAT(run.damage, testing::IsEmpty());

  const auto trace = nlohmann::json::parse(read_file(folder / "trace.json"));
  EXPECT_EQ(trace.at("otherData").at("dropped_events"), 0);
  EXPECT_EQ(trace.at("otherData").at("troupe.format"), 1);
  EXPECT_THAT(trace.at("traceEvents").dump(), HasSubstr("exp"));
}

// To make the fixtures of a new release, run this test with TROUPE_KEEP_SAMPLES set to their
// folder.
TEST(StoredFiles, OfThisVersionOpenWhole) {
  const Scratch scratch;
  const char* kept = std::getenv("TROUPE_KEEP_SAMPLES");
  const std::filesystem::path folder = kept != nullptr ? kept : scratch.path();
  write_samples(folder);
  expect_samples(folder);
}

TEST(StoredFiles, OfRelease01OpenWhole) { expect_samples(data_file("release-0.1/library")); }

}  // namespace
}  // namespace troupe::test
