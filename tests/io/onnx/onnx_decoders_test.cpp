#include <nlohmann/json.hpp>

#include "tests/support/actors.hpp"
#include "tests/support/decoders.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

std::filesystem::path decoder_file(const std::string& name) {
  return data_file("decoders/" + name + "/model.onnx");
}

struct DecoderCase {
  std::string name;
  std::int64_t max_length;  // 0 if the graph has no table of positions.
  std::string obstacle{};
};

class ExportedDecoder : public testing::TestWithParam<DecoderCase> {};

TEST_P(ExportedDecoder, GivesOnnxRuntimesGreedyTokensAloneAndAmongOthers) {
  const auto record = nlohmann::json::parse(read_file(data_file("decoders/greedy.json")));
  const auto prompts = record.at("prompts").get<std::vector<Tokens>>();
  const auto wanted = record.at("tokens").at(GetParam().name).get<std::vector<Tokens>>();
  const Runtime runtime({.threads = 2});
  const Predictor model = Predictor::load(runtime, decoder_file(GetParam().name));
  ASSERT_TRUE(Generator::is_decoder(model));
  const Generator generator(runtime, model, {.max_length = 1000, .max_step_tokens = 50});
  EXPECT_EQ(generator.max_length(), GetParam().max_length > 0 ? GetParam().max_length : 1000);
  EXPECT_THAT(generator.obstacle(), testing::HasSubstr(GetParam().obstacle));
  EXPECT_EQ(generator.obstacle().empty(), GetParam().obstacle.empty());

  // A high temperature makes the tokens sensitive to the logits of all the vocabulary.
  const SamplingOptions sampled{.max_tokens = 12, .temperature = 5};
  std::vector<Tokens> drawn;
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    EXPECT_EQ(all_of(generator.generate(prompts[i], {.max_tokens = 12})), wanted[i]) << i;
    drawn.push_back(all_of(generator.generate(prompts[i], sampled)));
  }
  const auto streams = several(20, [&](int i) {
    return generator.generate(prompts[i % 5], i < 10 ? SamplingOptions{.max_tokens = 12} : sampled);
  });
  for (std::size_t i = 0; i < streams.size(); ++i)
    EXPECT_EQ(all_of(streams[i]), (i < 10 ? wanted : drawn)[i % 5]) << i;
}

INSTANTIATE_TEST_SUITE_P(
    , ExportedDecoder,
    testing::Values(DecoderCase{"gpt2", 160}, DecoderCase{"mistral", 0},
                    DecoderCase{"gemma", 0, "the length of the longest sequence"},
                    DecoderCase{"bloom", 0, "is not attention"}, DecoderCase{"built-mistral", 160},
                    DecoderCase{"built-llama-q4", 160}, DecoderCase{"built-llama-f16", 160},
                    DecoderCase{"built-gemma2", 0, "is not attention"},
                    DecoderCase{"built-phi3-long", 0, "the longest sequence"}),
    [](const auto& test) {
      std::string name = test.param.name;
      std::ranges::replace(name, '-', '_');
      return name;
    });

TEST(Decoders, RunUnoptimizedAndOnASimulatedGpu) {
  const auto record = nlohmann::json::parse(read_file(data_file("decoders/greedy.json")));
  for (const char* name : {"mistral", "built-mistral"}) {
    for (const SessionOptions& options :
         {SessionOptions{.optimize = false}, SessionOptions{.device = Device::cuda()}}) {
      const testkit::Stage stage;
      const Runtime& runtime = stage.runtime();
      const Generator generator(runtime,
                                Predictor(runtime, read_onnx(decoder_file(name)), options));
      EXPECT_EQ(all_of(generator.generate(record["prompts"][2], {.max_tokens = 12})),
                record["tokens"][name][2].get<Tokens>());
    }
  }
}

TEST(Decoders, ShareTheirWeightsWithThePredictorWhicheverRunsFirst) {
  const auto ids = Tensor::full({i64, {1, 1}}, 5);
  NamedTensors inputs{{"input_ids", ids}, {"attention_mask", Tensor::full({i64, {1, 1}}, 1)}};
  std::vector<std::int64_t> held;
  for (const bool generates_first : {false, true}) {
    const Runtime runtime;
    const Predictor model(runtime, read_onnx(decoder_file("built-mistral")));
    for (const Port& port : model.inputs())
      inputs.emplace(port.name, Tensor::full({f32, {1, 1, 0, 16}}, 0));
    const auto likeliest = [&] {
      const std::vector<double> logits = as_doubles(model.run(inputs).at("logits"));
      return std::ranges::max_element(logits) - logits.begin();
    };
    const auto note_memory = [&] {
      runtime.memory().trim();
      const std::vector<LiveTensor> all = runtime.memory().tensors();
      held.push_back(std::ranges::count_if(
          all, [](const LiveTensor& one) { return one.origin.starts_with("matmul"); }));
    };
    if (!generates_first) {
      likeliest();
      note_memory();
    }
    const Tokens first = all_of(Generator(runtime, model).generate({5}, {.max_tokens = 1}));
    EXPECT_EQ(first, Tokens{likeliest()});
    EXPECT_EQ(all_of(Generator(runtime, model).generate({5}, {.max_tokens = 1})), first);
    EXPECT_EQ(model.plans().size(), 2);
    note_memory();
  }
  EXPECT_GT(held[0], 10);
  EXPECT_THAT(held, testing::Each(held[0]));
}

TEST(DecoderConfig, ComesFromTheFilesBesideTheModel) {
  for (const char* name : {"gpt2", "built-llama-q4"}) {
    EXPECT_EQ(read_decoder_config(decoder_file(name)).max_length, 160);
    EXPECT_EQ(read_decoder_config(decoder_file(name)).stop, Tokens{2});
  }
  const Scratch scratch;
  const auto read = [&] { return read_decoder_config(scratch / "model.onnx"); };
  EXPECT_EQ(read().max_length, 0);
  scratch.write("config.json", "\xEF\xBB\xBF{\"eos_token_id\": 1, \"n_positions\": null}\r\n");
  scratch.write("generation_config.json", R"({"eos_token_id": [4, -1, 5]})");
  EXPECT_EQ(read().stop, (Tokens{4, 5}));
  scratch.write("config.json", R"({"eos_token_id": "end"})");
  EXPECT_FAILS(Errc::bad_format, "config.json: its eos_token_id is not a whole number", read());
  scratch.write("config.json", std::string(1 << 20, '['));
  EXPECT_FAILS(Errc::bad_format, "config.json", read());
}

}  // namespace
}  // namespace troupe::test
