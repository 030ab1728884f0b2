#include <fmt/core.h>

#include <boost/algorithm/string/replace.hpp>
#include <random>

#include <troupe/npy.hpp>
#include <troupe/onnx.hpp>

#include "tests/actors/frontends/cli/program.hpp"

namespace troupe::test {
namespace {

/// A table sorted by class. Only its tiny second column tells the classes apart, and its first is
/// huge, so nothing is learnt without scaling.
class TrainOnTable : public testing::Test {
 protected:
  TrainOnTable() {
    std::mt19937 random(1);
    for (int row = 0; row < 150; ++row) {
      table += fmt::format("{},{},0.00{}{}\n", std::array{"owl", "cat", "émú"}.at(row / 50),
                           1'000'000 + (random() % 100'000), 1 + (row / 50 * 3), random() % 10);
    }
  }

  Words train(const std::string& contents, const std::string& logdir = "logs") const {
    return {"train",    "--data",         scratch.write("data.csv", contents),
            "--logdir", scratch / logdir, "--batch",
            "16",       "--workers",      "1"};
  }

  Scratch scratch;
  std::string table = "Label,Mass mg,Gap\n";
};

TEST_F(TrainOnTable, HoldsOutAFifthAndExportsAModelThatScalesAndNamesItsClasses) {
  const nlohmann::json result = troupe_json(train(table));
  EXPECT_EQ(result["train_rows"], 120);
  EXPECT_EQ(result["test_rows"], 30);
  EXPECT_GT(result["accuracy"], 0.9);

  const Metadata metadata = read_onnx(scratch / "logs/model.onnx").metadata();
  EXPECT_EQ(metadata.at("class_names"), R"(["cat","owl","émú"])");
  EXPECT_EQ(metadata.at("feature_names"), R"(["Mass mg","Gap"])");
  write_npy(scratch / "raw.npy",
            tensor({1.05e6F, 0.0045F, 1.05e6F, 0.0015F, 1.05e6F, 0.0075F}, {3, 2}));
  troupe_json({"run", scratch / "logs/model.onnx", "--input", scratch / "raw.npy", "--output-dir",
               scratch / "out"});
  const Tensor logits = read_npy(scratch / "out/logits.npy");
  for (std::int64_t row = 0; row < 3; ++row) {
    const auto scores = logits.values<float>().subspan(3 * row, 3);
    EXPECT_EQ(std::ranges::max_element(scores) - scores.begin(), row);
  }
}

TEST_F(TrainOnTable, ASpreadsheetsVersionGivesTheSameWeightsEvenHalfWayThrough) {
  std::string saved = "Animals;;\n\nLABEL ;mass_MG;gap" + table.substr(table.find('\n'));
  for (const auto& [from, to] :
       {std::pair{",", ";"}, {".", ","}, {"\n", "\r\n"}, {"émú", "\xE9m\xFA"}})
    boost::algorithm::replace_all(saved, from, to);
  troupe_json(train(table, "clean") + Words{"--epochs", "2", "--seed", "5"});
  troupe_json(train(table) + Words{"--epochs", "1", "--seed", "5"});
  EXPECT_EQ(troupe_json(train(saved) +
                        Words{"--epochs", "2", "--encoding", "latin1"})["resumed_from_step"],
            8);
  const std::string last = "/checkpoints/step-16.safetensors";
  EXPECT_TRUE(read_file(scratch / ("logs" + last)) == read_file(scratch / ("clean" + last)));
  expect_refusal(train(boost::algorithm::replace_first_copy(table, "0.001", "0.002")),
                 "whose data is 150 rows");
}

TEST_F(TrainOnTable, ARefusalNamesThePlaceAndTheFlagAndLeavesNothing) {
  expect_refusal(train(table + "owl,heavy,1\n"),
                 "data.csv: line 152, column 2 (\"Mass mg\"): \"heavy\" is not a number. Correct "
                 "it, or name the column in --categorical or --ignore");
  expect_refusal(train("a;label\n1,234;x\n5;y\n"), "Set --decimal to");
  expect_refusal(train(table) + Words{"--label", "2", "--task", "classify"},
                 "different values in 150 rows");
  expect_refusal(train("kind,a\nx,1.5\ny,2.5\n"), "with --label");
  expect_refusal(train("a,label\n1,\xE9\n"), "with --encoding");
  expect_refusal(train("a,label\n1,120\n2,95\n3,310\n"), "Set --task to classify or regress");
  expect_refusal(train("a,label\n1,x\n2,x\n"), "only one value");
  expect_refusal(train(table) + Words{"--shape", "2,"}, "--shape");
  EXPECT_FALSE(std::filesystem::exists(scratch / "logs"));
}

TEST_F(TrainOnTable, ASmallOneGetsEnoughStepsUnlessEpochsAreGiven) {
  const Words plain{"train", "--data", scratch.write("data.csv", table), "--logdir"};
  const nlohmann::json result = troupe_json(plain + Words{scratch / "a"});
  EXPECT_EQ(result["steps"], 400);
  EXPECT_EQ(result["accuracy"], 1);
  EXPECT_EQ(troupe_json(plain + Words{scratch / "b", "--epochs", "2"})["steps"], 8);
}

TEST_F(TrainOnTable, AQuantityIsPredictedInItsOwnUnitsFromARowEncodedAsTheModelSays) {
  std::mt19937 random(1);
  std::string homes = "Id,Floor Area,Side,Price\n";
  for (int row = 0; row < 200; ++row) {
    const auto area = 30 + (random() % 100);
    homes +=
        fmt::format("{},{},{},{}\n", row, row == 7 ? "NA" : std::to_string(area),
                    row % 2 == 0 ? "north" : "south", (1000 * area) + (row % 2 == 0 ? 0 : 50'000));
  }
  const Exit exit = run_troupe(train(homes) + Words{"--label", "price", "--json"});
  ASSERT_EQ(exit.status, 0) << exit.err;
  for (const char* line :
       {"data.csv", "label \"Price\", a quantity", R"("Floor Area", "Side" (one of 2))",
        "left out column \"Id\"", "name it in --keep", "filled 1 missing cell in"})
    EXPECT_THAT(exit.err, testing::HasSubstr(line));
  const auto result = nlohmann::json::parse(exit.out);
  EXPECT_TRUE(result["accuracy"].is_null());
  EXPECT_LT(result["rmse"], 10'000);

  const auto columns =
      nlohmann::json::parse(read_onnx(scratch / "logs/model.onnx").metadata().at("columns"));
  EXPECT_EQ(columns[0]["name"], "Floor Area");
  EXPECT_NEAR(columns[0]["fill"], 80, 8);
  EXPECT_EQ(columns[1], nlohmann::json::parse(R"({"name": "Side", "position": 3, "size": 2,
                                                  "categories": ["north", "south"]})"));
  write_npy(scratch / "raw.npy", tensor({60.F, 1.F, 0.F, 100.F, 0.F, 1.F}, {2, 3}));
  troupe_json({"run", scratch / "logs/model.onnx", "--input", scratch / "raw.npy", "--output-dir",
               scratch / "out"});
  const Tensor prices = read_npy(scratch / "out/predictions.npy");
  ASSERT_EQ(prices.shape(), Shape({2}));
  EXPECT_NEAR(prices.values<float>()[0], 60'000, 4000);
  EXPECT_NEAR(prices.values<float>()[1], 150'000, 4000);
  expect_refusal(train(homes) + Words{"--label", "price", "--task", "classify"}, "task is regress");
}

TEST_F(TrainOnTable, ARunOfRelease01ResumesOnTheColumnsAndShardsThatItHad) {
  std::filesystem::copy(data_file("release-0.1/train-guessed"), scratch / "old",
                        std::filesystem::copy_options::recursive);
  const Words resume{"train", "--data", scratch / "old/data", "--logdir", scratch / "old"};
  const nlohmann::json result = troupe_json(resume + Words{"--epochs", "1"});
  EXPECT_EQ(result["resumed_from_step"], 1);
  EXPECT_EQ(result["label"], "kind");
  EXPECT_EQ(result["feature_names"], (nlohmann::json{"id", "a", "b"}));
  EXPECT_NEAR(result["loss"], 0.725564, 1e-5);  // As that release reported.
  EXPECT_EQ(troupe_json(resume + Words{"--epochs", "2"})["resumed_from_step"], 1);
  EXPECT_EQ(troupe_json(resume)["steps"], 5);
  expect_refusal({"train", "--data", scratch / "old/data", "--logdir", scratch / "new"},
                 "versions");
}

TEST_F(TrainOnTable, InspectSaysHowAFileIsRead) {
  const auto path = scratch.write("download", gzipped(table));
  const nlohmann::json facts = troupe_json({"inspect", "--ignore", "gap", path});
  EXPECT_EQ(facts["train_rows"], 150);
  EXPECT_EQ(facts["label"], "label");
  EXPECT_EQ(facts["feature_names"], nlohmann::json{"mass_mg"});
  EXPECT_EQ(troupe_json({"inspect", data_file("datasets/keras.npz"), "--dataset"})["test_rows"], 3);
}

// The sanitizers reserve more addresses than any such limit allows.
#ifndef TROUPE_SANITIZED
/// With 256 MiB of addresses and 20 s of CPU.
Exit run_capped(const Words& arguments) {
  const Words shell{"/bin/sh", "-c",
                    "ulimit -v 262144 && ulimit -t 20 && MALLOC_ARENA_MAX=1 exec \"$@\"", "sh",
                    TROUPE_PROGRAM};
  return Child(shell + arguments).finish();
}

/// One gzip member, over and over.
std::string repeated_gzip(const std::string& bytes, int times) {
  const std::string member = gzipped(bytes);
  std::string file;
  for (int i = 0; i < times; ++i) file += member;
  return file;
}

TEST_F(TrainOnTable, DataLargerThanMemoryIsTrainedOn) {
  constexpr std::uint32_t rows = 80'000;  // Of 4,000 bytes.
  scratch.write("big/images",
                gzipped(idx_file(0x08, {rows, 50, 80}, "")) +
                    repeated_gzip(std::string(2'000'000, '\1') + std::string(2'000'000, '\x7F'),
                                  rows / 1000));
  scratch.write("big/labels",
                gzipped(idx_file(0x08, {rows}, "")) +
                    repeated_gzip(std::string(500, '\1') + std::string(500, '\2'), rows / 1000));
  const Exit exit =
      run_capped({"train", "--data", scratch / "big", "--logdir", scratch / "logs", "--epochs", "1",
                  "--batch", "512", "--workers", "1", "--threads", "2", "--json"});
  ASSERT_EQ(exit.status, 0) << exit.err;
  EXPECT_EQ(nlohmann::json::parse(exit.out)["accuracy"], 1);
}

TEST_F(TrainOnTable, FilesPastALimitAreRefusedUnderACapOnMemoryAndTime) {
  std::mt19937 random(1);
  std::string noise(8U << 20U, '\0');
  for (char& c : noise) c = static_cast<char>(random());
  std::string cells;
  for (int i = 0; i < 500'000; ++i) cells += "1,";
  std::string classes = "x,label\n";
  for (int i = 0; i <= 100'000; ++i) classes += fmt::format("1,c{}\n", i);
  const std::vector<std::pair<std::string, std::string>> cases{
      {gzipped(idx_file(0x08, {4'000'000'000}, noise)), "cut short"},
      {idx_file(0x0D, {1'000'000, 1000}, noise), "cut short"},
      {repeated_gzip(std::string(1U << 20U, 'x'), 1000), "limit of 16 MiB"},
      {repeated_gzip(std::string(1U << 20U, ','), 1000), "the row is over the limit"},
      {repeated_gzip(cells, 3), "limit of 1,000,000 cells"},
      {repeated_gzip(std::string(1U << 20U, '\n'), 1000), "2,000,000 empty rows"},
      {classes, "limit of 100,000 classes"}};
  for (const auto& [contents, cause] : cases) {
    const Exit exit = run_capped({"inspect", scratch.write("hostile", contents)});
    EXPECT_EQ(exit.status, 2) << cause;
    EXPECT_THAT(exit.err, testing::HasSubstr(cause));
  }
}
#endif

}  // namespace
}  // namespace troupe::test
