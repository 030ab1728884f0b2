#include "actors/frontends/server/model_config.hpp"

#include "actors/frontends/server/model_folder.hpp"
#include "tests/support/models.hpp"

namespace troupe::test {
namespace {

server::ModelConfig config_from(std::string_view text) {
  return server::parse_model_config(text, {.name = "net"});
}

TEST(ModelConfig, ReadsEverySettingWhateverEndsItsLines) {
  const std::string clean = read_file(data_file("fuzz/model_config/accepted.everything"));
  std::string from_windows = "\xEF\xBB\xBF";
  for (const char c : clean) from_windows += c == '\n' ? "\r\n" : std::string(1, c);
  std::string from_old_mac = clean;
  std::ranges::replace(from_old_mac, '\n', '\r');
  const Scratch scratch;
  for (const char* name : {"1/net.onnx", "3/net.onnx", "labels.txt"}) scratch.write(name, "a\r\rb");
  for (const std::string& text : {clean, from_windows, from_old_mac}) {
    scratch.write("config.pbtxt", text);
    const server::ModelFiles files = server::read_model_folder(scratch.path(), {.name = "net"});
    EXPECT_THAT(files.labels.at("y"), testing::ElementsAre("a", "", "b"));
    const server::ModelConfig& config = files.config;
    EXPECT_EQ(config.file, "net.onnx");
    EXPECT_EQ(config.batching.max_batch, 16);
    EXPECT_EQ(config.versions.choose({1, 2, 3, 4}), (std::set<std::int64_t>{1, 3}));
    ASSERT_EQ(config.inputs.size(), 2);
    EXPECT_EQ(config.inputs[0].reshape, Shape({any_dim, any_dim, 20}));
    EXPECT_EQ(config.inputs[1].shape, Shape({any_dim, 5, 1}));
    EXPECT_TRUE(config.inputs[1].is_optional);
    EXPECT_EQ(config.outputs.at(0).dtype, i64);
    EXPECT_EQ(config.outputs[0].reshape, Shape({any_dim}));
    EXPECT_EQ(config.batching.max_delay, std::chrono::microseconds(100));
    EXPECT_EQ(config.batching.max_waiting, 9);
    EXPECT_EQ(config.batching.max_in_flight, 2);
    EXPECT_EQ(config.batching.batch_axis, 0);
    EXPECT_TRUE(config.batching.padding.fill.contains("x"));
    EXPECT_EQ(config.deadline, std::chrono::milliseconds(7));
    EXPECT_THAT(config.unused, testing::ElementsAre("execution_mode", "graph", "model_warmup",
                                                    "preferred_batch_size"));
  }
  EXPECT_EQ(config_from("instance_group { kind: KIND_GPU gpus: [1] }").device, Device::cuda(1));
}

TEST(ModelConfig, RefusesByNameWhatItWouldNotHonour) {
  for (const auto& [text, cause] :
       {std::pair(R"(name: "other")", R"(name must be "net")"),
        {R"(backend: "python")", R"(not "python")"},
        {"ensemble_scheduling {}", "ensemble_scheduling is not supported"},
        {"\n\nmax_bach_size: 1", "line 3: max_bach_size"},
        {"max_batch_size: 1 max_batch_size: 2", "given twice"},
        {"max_batch_size: -1", "whole number"},
        {"max_batch_size: 1.5", "whole number"},
        {"dynamic_batching: true", "in braces"},
        {"dynamic_batching { priority_levels: 2 }", "priority_levels"},
        {"dynamic_batching { preserve_ordering: true }", "preserve_ordering"},
        {"response_cache { enable: true }", "response_cache"},
        {"optimization { execution_accelerators {} }", "execution_accelerators"},
        {"instance_group [{}, {}]", "more than one entry"},
        {R"(input { name: "x" format: BANANA })", "FORMAT_NHWC"},
        {"instance_group { kind: KIND_MODEL }", "KIND_MODEL"},
        {R"(input { name: "x" data_type: TYPE_STRING })", "TYPE_STRING"},
        {R"(input { name: "x" dims: [2, -1] reshape { shape: [-1, 2] } })", "same sizes"},
        {R"(output { name: "y" label_filename: "/labels" })", "must stay inside"},
        {R"(parameters { key: "a" value { string_value: "1" } })", "a is not supported"}})
    EXPECT_FAILS(Errc::unsupported, cause, config_from(text));
}

TEST(ModelConfig, SaysWhereItsTextIsDamaged) {
  EXPECT_FAILS(Errc::bad_format, "line 2: a string has no closing", config_from("\nname: \"net\n"));
  EXPECT_FAILS(Errc::bad_format, "a colon should come before \"= 1\"",
               config_from("max_batch_size = 1"));
  EXPECT_FAILS(Errc::bad_format, "a comma or ]", config_from("input [ {} {} ]"));
  EXPECT_FAILS(Errc::bad_format, "not text in UTF-8", config_from({"n\0a\0", 4}));
  std::string deep;
  for (int i = 0; i < 1000; ++i) deep += "a {";
  EXPECT_FAILS(Errc::bad_format, "nested over 32", config_from(deep));
}

}  // namespace
}  // namespace troupe::test
