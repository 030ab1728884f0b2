#include <troupe/rl.hpp>

#include "tests/actors/frontends/cli/program.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

class ModelCommands : public WithSmallData {
 protected:
  Words run(const std::filesystem::path& model) const {
    return {"run", model, "--output-dir", scratch / "out"};
  }
};

TEST_F(ModelCommands, RunTakesAndWritesF32ForBf16) {
  const Value x = Graph().input("x", bf16, {2});
  write_onnx(scratch / "a.onnx", {{{"x", x}}, {{"y", -x}, {"z", cast(x, f16)}}}, {});
  write_npy(scratch / "x.npy", tensor({1.5F, 257.F}));
  const auto result = troupe_json(run(scratch / "a.onnx") + Words{"--input", scratch / "x.npy"});
  EXPECT_EQ(result.at("outputs").at("y").at("dtype"), "bf16");
  EXPECT_TRUE(is_same(read_npy(scratch / "out/y.npy"), tensor({-1.5F, -256.F})));
  EXPECT_TRUE(is_same(read_npy(scratch / "out/z.npy"), tensor({Float16(1.5), Float16(256)})));
}

TEST_F(ModelCommands, RunGeneratesTokens) {
  using Ids = std::vector<std::int64_t>;
  const auto record = nlohmann::json::parse(read_file(data_file("decoders/greedy.json")));
  const auto rows_of = [](Ids ids, std::int64_t rows) {
    return Tensor::generate<std::int64_t>({rows, std::ssize(ids)}, [&](std::span<int64_t> out) {
      for (std::size_t i = 0; i < out.size(); ++i) out[i] = ids[i % ids.size()];
    });
  };
  write_npy(scratch / "prompt.npy", rows_of(record["prompts"][2], 1));
  const Words generate = run(data_file("decoders/gpt2/model.onnx")) +
                         Words{"--input", "input_ids=" + (scratch / "prompt.npy").string()};
  Ids wanted = record["tokens"]["gpt2"][2];
  const Stopwatch stopwatch;
  const auto result = troupe_json(generate + Words{"--generate", "12", "--sequences", "3"});
  EXPECT_TRUE(is_same(read_npy(scratch / "out/tokens.npy"), rows_of(wanted, 3)));
  EXPECT_GT(result.at("prompt_tokens_per_second"), 90 / stopwatch.seconds());
  EXPECT_GT(result.at("tokens_per_second"), 20 / stopwatch.seconds());

  const std::int64_t stop = wanted[3];
  troupe_json(generate +
              Words{"--generate", "12", "--stop", "999", "--stop", std::to_string(stop)});
  std::fill(std::ranges::find(wanted, stop), wanted.end(), stop);
  EXPECT_TRUE(is_same(read_npy(scratch / "out/tokens.npy"), rows_of(wanted, 1)));

  expect_refusal(generate + Words{"--generate", "131"}, "exceed the limit of 160");
  expect_refusal(generate + Words{"--sequences", "2"}, "requires --generate");
  write_npy(scratch / "prompt.npy", rows_of({1}, 2));
  expect_refusal(generate + Words{"--generate", "1"}, "the prompt is i64[2, 1]");
}

TEST_F(ModelCommands, RunWritesEachOutput) {
  const ExportedModel encoder("transformer_encoder");
  const auto input = [&](const std::string& name) {
    return Words{"--input", name + '=' + (encoder.folder / ("in_" + name + ".npy")).string()};
  };
  const Stopwatch stopwatch;
  const auto result =
      troupe_json(run(encoder.path) + input("input_ids") + input("attention_mask") +
                  Words{"--repeat", "3", "--threads", "1", "--device", "cpu", "--allow-tf32"});
  EXPECT_EQ(result.at("repeat"), 3);
  EXPECT_EQ(result.at("threads"), 1);
  EXPECT_EQ(result.at("device"), "cpu");
  EXPECT_EQ(result.at("cpu_fallbacks"), nlohmann::json::array());
  EXPECT_EQ(result.at("outputs").at("logits").at("file"), (scratch / "out/logits.npy").string());
  // No run of this model takes under a microsecond, and each lies within the command's own time.
  for (const char* key : {"load_ms", "first_ms", "median_ms"})
    EXPECT_THAT(result.at(key).get<double>(),
                testing::AllOf(testing::Gt(1e-3), testing::Lt(1e3 * stopwatch.seconds())));
  EXPECT_TRUE(are_near({{"hidden", read_npy(scratch / "out/hidden.npy")},
                        {"logits", read_npy(scratch / "out/logits.npy")}},
                       encoder.outputs));

  expect_refusal(run(encoder.path) + input("input_ids"),
                 "attention_mask: i64[batch, sequence] was not given");
  expect_refusal(run(encoder.path) + input("input_ids") + input("input_ids"), "given twice");
  expect_refusal(run(encoder.path) + input("other"), "The model takes input_ids");
  expect_refusal(run(data_file("onnx_cases/refused/lacks.onnx")), "ImageDecoder; Relu with slope");
}

TEST_F(ModelCommands, RunKeepsOddNamesApartAndInTheFolder) {
  const auto folder = data_file("onnx_cases/odd_names");
  troupe_json(run(folder / "model.onnx") + Words{"--input", folder / "in_0.npz"});
  EXPECT_THAT(names_in(scratch / "out"), testing::ElementsAre("X_y_2.npy", "_._up.npy", "x_y.npy"));
  write_npy(scratch / "c=d.npy", tensor({3.F}));
  troupe_json(run(folder / "model.onnx") +
              Words{"--input", "a=b=" + (scratch / "c=d.npy").string()});
  EXPECT_EQ(read_npy(scratch / "out/_._up.npy").item<float>(), -3);
}

TEST_F(ModelCommands, TrainLeavesAModelWithItsAccuracy) {
  const Runtime runtime({.threads = 1});
  const Tensor labels = read_idx(scratch / "data/t10k-labels-idx1-ubyte");
  for (const std::string model : {"mlp", "cnn"}) {
    const auto result = troupe_json(train(model) + Words{"--model", model, "--epochs", "1"});
    const Tensor logits =
        Predictor(runtime, read_onnx(scratch / model / "model.onnx"))
            .run({{"features", read_idx(scratch / "data/t10k-images-idx3-ubyte")}})
            .at("logits");
    const Graph graph;
    EXPECT_NEAR(
        evaluate(cross_entropy(graph.constant(logits), graph.constant(labels))).item<float>(),
        result.at("loss").get<double>(), 1e-5);
  }
}

TEST_F(ModelCommands, RlLeavesItsPolicyWithItsNormalisation) {
  const auto logdir = scratch / "rl";
  const auto result = troupe_json({"rl", "--env", "Pendulum-v1", "--normalize", "yes", "--hidden",
                                   "8", "--steps", "300", "--logdir", logdir});
  const Runtime runtime({.threads = 1});
  const Graph graph;
  const rl::Model model =
      rl::mlp(graph, rl::builtin("Pendulum-v1"), {.hidden = {8}, .normalize = true});
  const Session session(runtime, graph);
  session.variables().restore(graph.variables(),
                              CheckpointDirectory(runtime, logdir / "checkpoints")
                                  .load_latest()
                                  .checkpoint.value_or(Checkpoint())
                                  .tensors);
  std::mt19937 random(5);
  const NamedTensors inputs{{"observations", random_tensor(random, {f32, {5, 3}}, -8, 8)}};
  const Signature wanted{{{"observations", model.observations}},
                         {{"action", clip(model.policy.mode(), -2, 2)}, {"value", model.value}}};
  EXPECT_TRUE(are_near(Predictor(runtime, read_onnx(logdir / "model.onnx")).run(inputs),
                       Predictor(runtime, session, wanted).run(inputs), {1e-5, 1e-7}));
}

TEST_F(ModelCommands, InspectKnowsEachKindByItsContent) {
  const auto inspect = [](const std::filesystem::path& path) {
    return troupe_json({"inspect", path});
  };
  troupe_json(train() + Words{"--epochs", "2"});
  const auto logs = inspect(scratch / "logs");
  EXPECT_EQ(logs.at("runs").at(".").at("scalars").at("loss/test").at("points"), 2);
  const auto checkpoint = inspect(scratch / "logs" / logs.at("checkpoints").back());
  EXPECT_EQ(checkpoint.at("step"), 4);
  EXPECT_EQ(checkpoint.at("tensors").at("output/weights").at("shape"), R"([128, 4])"_json);
  EXPECT_EQ(inspect(scratch / "logs/model.onnx").at("inputs"),
            R"({"features": {"dtype": "u8", "shape": ["batch", 8, 8]}})"_json);
  EXPECT_EQ(inspect(scratch / "data").at("class_names").size(), 4U);
  EXPECT_EQ(inspect(scratch / "data/t10k-labels-idx1-ubyte").at("max"), 3);
  EXPECT_EQ(inspect(scratch.write("no-suffix", read_file(data_file("formats/npy/f32.npy"))))
                .at("not_finite"),
            3);
  EXPECT_EQ(inspect(data_file("formats/npz/deflated.npz")).at("elements"), 124);
  EXPECT_EQ(inspect(data_file("formats/safetensors/half.safetensors")).at("kind"), "safetensors");
  EXPECT_THAT(run_troupe({"inspect", scratch / "logs/model.onnx"}).out,
              testing::HasSubstr("inputs:\n  features: u8[batch, 8, 8]\n"));

  expect_refusal({"inspect", scratch / "none"}, "No such file");
  expect_refusal({"inspect", scratch.write("a.onnx", "some text")}, "not an ONNX model");
  expect_refusal({"inspect", scratch.write("a.txt", "some text")}, "a header, but no rows");
  expect_refusal({"inspect", scratch.write("empty/a", "").parent_path()}, "holds no CSV");
}

}  // namespace
}  // namespace troupe::test
