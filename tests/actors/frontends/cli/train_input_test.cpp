#include "tests/actors/frontends/cli/program.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

class TrainInput : public WithSmallData {
 protected:
  std::string images = "data/train-images-idx3-ubyte";
  std::string labels = "data/train-labels-idx1-ubyte";
};

TEST_F(TrainInput, FilesMayBeGzippedOrNamedAsDownloadsNameThem) {
  const nlohmann::json plain = troupe_json(train("plain"));
  scratch.write(images + ".gz", gzipped(read_file(scratch / images)));
  EXPECT_EQ(troupe_json(train("both"))["loss"], plain["loss"]);
  fs::remove(scratch / images);
  fs::rename(scratch / labels, scratch / "data/Train-Labels.idx1-ubyte");
  scratch.write("data/._train-images-idx3-ubyte.gz", "from a Mac");
  EXPECT_EQ(troupe_json(train("renamed"))["loss"], plain["loss"]);
}

TEST_F(TrainInput, AMissingOrAmbiguousFileIsNamed) {
  expect_refusal({"train", "--data", scratch / "absent"}, "absent: No such file");
  fs::copy(scratch / images, scratch / (images + " (1)"));
  expect_refusal(train(), "Keep one of them");
  fs::remove(scratch / (images + " (1)"));
  fs::remove(scratch / labels);
  expect_refusal(train(), "there are no labels for it");
  EXPECT_FALSE(fs::exists(scratch / "logs"));
}

TEST_F(TrainInput, ADamagedFileIsNamed) {
  const std::string whole = read_file(scratch / images);
  scratch.write(images, gzipped(whole).substr(0, 500));
  expect_refusal(train(), images + ": its gzip data is cut short");
  scratch.write(images, whole);
  scratch.write(labels, idx_file(0x08, {2}, "\1\2"));
  expect_refusal(train(), "203 rows");
}

TEST_F(TrainInput, AnUnwritableLogDirectoryIsNamed) {
  scratch.write("file", "");
  expect_refusal(train("file/logs"), "log directory " + (scratch / "file/logs").string());
  scratch.write("logs/workers", "");
  expect_refusal(train(), "logs/workers");
}

TEST_F(TrainInput, ALogDirectoryOfAnotherJobIsRefused) {
  troupe_json(train());
  expect_refusal(train() + Words{"--model", "cnn"}, "model is mlp, not cnn");
  expect_refusal(train() + Words{"--seed", "1"}, "seed is 0, not 1");
}

}  // namespace
}  // namespace troupe::test
