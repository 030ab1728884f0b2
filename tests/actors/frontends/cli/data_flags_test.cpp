#include "tests/actors/frontends/cli/program.hpp"

namespace troupe::test {
namespace {

/// `train` and `inspect` share the flags that say how to read a data set.
class DataFlags : public testing::Test {
 protected:
  static void expect_read_as_the_flags_say(const nlohmann::json& result) {
    EXPECT_EQ(result.at("train_rows"), 4);
    EXPECT_EQ(result.at("test_rows"), 2);
    EXPECT_EQ(result.at("label"), "kind");
    EXPECT_EQ(result.at("feature_names"), (nlohmann::json{"a", "c"}));
    EXPECT_EQ(result.at("skipped_records"), 0);
  }

  Scratch scratch;
  std::string header = "a;kind;b;c\n";
  Words flags{
      scratch.write("rows.csv", header + "0,5;cat;9;2\n1,5;dog;4;3\n0,25;cat;7;2\n1,75;dog;1;5\n"),
      "--test-data",
      scratch.write("others.csv", header + "0,5;cat;3;1\n1,5;dog;8;4\n"),
      "--label",
      "kind",
      "--ignore",
      "b",
      "--shape",
      "2,1",
      "--header",
      "1",
      "--decimal",
      ",",
      "--skip-damaged"};
};

TEST_F(DataFlags, InspectReadsAsTheySay) {
  const nlohmann::json facts = troupe_json(Words{"inspect", "--dataset"} + flags);
  expect_read_as_the_flags_say(facts);
  EXPECT_EQ(facts.at("kind"), "dataset");
  EXPECT_EQ(facts.at("features"), R"({"dtype": "f32", "shape": [2, 1]})"_json);
  EXPECT_EQ(facts.at("class_names"), (nlohmann::json{"cat", "dog"}));
  scratch.write("rows.csv", header + "0,5;cat;9;2\n1,5;dog;4;3\n0,25;cat;7;2\n1,75;dog;1;6\n");
  EXPECT_NE(troupe_json(Words{"inspect", "--dataset"} + flags).at("checksum"),
            facts.at("checksum"));
}

TEST_F(DataFlags, TrainReadsAsTheySay) {
  const nlohmann::json result =
      troupe_json(Words{"train", "--data"} + flags +
                  Words{"--logdir", scratch / "logs", "--epochs", "1", "--batch", "2", "--device",
                        "cpu", "--allow-tf32", "--liveness", "60"});
  expect_read_as_the_flags_say(result);
  EXPECT_EQ(result.at("steps"), 2);
  EXPECT_EQ(result.at("ranks"), 1);
  EXPECT_EQ(result.at("logdir"), (scratch / "logs").string());
}

}  // namespace
}  // namespace troupe::test
