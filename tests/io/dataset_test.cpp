#include <numeric>

#include <troupe/npy.hpp>

#include "tests/support/datasets.hpp"
#include "tests/support/process.hpp"

namespace troupe::test {
namespace {

Dataset sample_data(const std::string& name, const DatasetOptions& options = {}) {
  return read_dataset(data_file("datasets/" + name), options);
}

Tensor counting_up(const TensorType& type) {
  std::vector<double> values(type.shape.size());
  std::iota(values.begin(), values.end(), 0);
  return from_doubles(values, type);
}

TEST(Datasets, AreTheSameInEveryFormatUnderAnyName) {
  const Scratch scratch;
  const Dataset wanted = sample_data("table.csv");
  ASSERT_EQ(wanted.train.size(), 12);
  for (const std::string name : {"savetxt.txt", "matrix.npy", "fortran.npy", "named.npz",
                                 "unnamed.npz", "one_hot.npz", "matrix.idx", "rows.tfrecord"}) {
    SCOPED_TRACE(name);
    const std::string contents = read_file(data_file("datasets/" + name));
    expect_same_rows(read_dataset(scratch.write("download.bin", contents)), wanted);
    const auto packed = scratch.write("download.csv", gzipped(contents));
    if (name.ends_with(".npz")) {
      EXPECT_FAILS(Errc::unsupported, "gunzip", read_dataset(packed));
      EXPECT_FAILS(Errc::unsupported, "gunzip", read_npz(packed));
    } else {
      expect_same_rows(read_dataset(packed), wanted);
    }
  }
  expect_same_rows(sample_data("other_names.npz", {.label = "Kind"}), wanted);
  EXPECT_FAILS(Errc::bad_format, "measurements.npy", sample_data("other_names.npz"));

  const Dataset named = sample_data("names.npz");
  EXPECT_THAT(named.class_names, testing::ElementsAre("cat", "dög", "émú"));
  EXPECT_TRUE(is_same(all_of(named.train), all_of(wanted.train)));
  expect_same_rows(sample_data("byte_names.npz"), named);
  expect_same_rows(sample_data("excel.csv", {.encoding = "windows-1252"}), named);
  expect_same_rows(sample_data("unicode.txt", {.encoding = "UTF-16"}), named);

  const Dataset keras = sample_data("keras.npz");
  EXPECT_TRUE(is_same(all_of(keras.train).at("features"), wanted.train.read(0, 9)[0]));
  EXPECT_TRUE(is_same(all_of(keras.test).at("features"), wanted.train.read(9, 12)[0]));
}

TEST(Datasets, AFolderIsSortedOutByTheNamesOfItsFiles) {
  const Scratch scratch;
  scratch.write("d/Train.csv", "a,b,kind\n1,2,x\n3,4,z\n");
  scratch.write("d/TEST.csv.gz", gzipped("Kind;B;extra;A\ny;6,5;0;5\n"));
  scratch.write("d/README.txt", "Some flowers");
  scratch.write("d/sample_submission.csv", "id,kind\n1,x\n");
  const Dataset data = read_dataset(scratch / "d");
  EXPECT_THAT(data.class_names, testing::ElementsAre("x", "y", "z"));
  EXPECT_TRUE(is_same(all_of(data.test), {{"features", tensor({5.F, 6.5F}, {1, 2})},
                                          {"labels", tensor<std::int64_t>({1})}}));
  EXPECT_EQ(read_dataset(scratch / "d/Train.csv").test.size(), 0);
  EXPECT_EQ(
      read_dataset(scratch / "d/Train.csv", {.test_data = scratch / "d/TEST.csv.gz"}).checksum,
      data.checksum);

  scratch.write("d/TEST.csv.gz", "a,b,sort\n1,2,x\n");
  EXPECT_FAILS(Errc::bad_format, "TEST.csv.gz: it has no column \"kind\"",
               read_dataset(scratch / "d"));
  scratch.write("d/train_old.csv", "a,b,kind\n1,2,x\n");
  EXPECT_FAILS(Errc::bad_format, "could both be", read_dataset(scratch / "d"));
  EXPECT_FAILS(Errc::bad_format, "it holds no CSV",
               read_dataset(scratch.write("e/notes.md", "x").parent_path()));
}

TEST(Datasets, AnArrayOfFeaturesFindsItsLabelsBesideIt) {
  const Scratch scratch;
  const Tensor x = counting_up({u8, {4, 6}});
  write_npy(scratch / "X_train.npy", x);
  write_npy(scratch / "y_train.npy", tensor({0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5}, {4, 2}));
  write_npy(scratch / "y_test.npy", tensor({1, 2}));
  const Dataset data =
      read_dataset(scratch / "X_train.npy", {.labels = Labels::values, .shape = Shape{2, 3}});
  EXPECT_TRUE(is_same(data.train.read(3, 4)[0], x.rows(3, 4).reshape({1, 2, 3})));
  EXPECT_TRUE(is_same(data.train.read(3, 4)[1], tensor({6.5F, 7.5F}, {1, 2})));
  EXPECT_FAILS(Errc::bad_format, "y_train.npy: row 1: a label of 2 numbers",
               read_dataset(scratch / "X_train.npy"));
  EXPECT_FAILS(Errc::invalid_argument, "do not fill the shape [5]",
               read_dataset(scratch / "X_train.npy", {.labels = Labels::none, .shape = Shape{5}}));

  write_npy(scratch / "X_train.npy", tensor({1.0, 2.0, 3.0, 1e39}, {2, 2}));
  EXPECT_FAILS(Errc::bad_format, "4 labels for the 2 rows", read_dataset(scratch / "X_train.npy"));
  EXPECT_FAILS(Errc::bad_format, "X_train.npy: row 2, column 2: 1e+39 is not",
               read_dataset(scratch / "X_train.npy", {.labels = Labels::none}));
}

TEST(Datasets, WhatIsOfAnotherFormatIsCalledByName) {
  const Scratch scratch;
  const auto read = [&](std::string_view contents) {
    return read_dataset(scratch.write("data.csv", contents));
  };
  EXPECT_FAILS(Errc::unsupported, "Parquet", read("PAR1\x15"));
  EXPECT_FAILS(Errc::bad_format, "web page", read("<!DOCTYPE html>"));
  EXPECT_FAILS(Errc::unsupported, "only once", read(gzipped(gzipped("1,2\n"))));
  EXPECT_FAILS(Errc::bad_format, "it is not CSV", read("\1\2\3\4"));
  EXPECT_FAILS(Errc::bad_format, "it is empty", read(""));
  EXPECT_FAILS(Errc::not_found, "absent", read_dataset(scratch / "absent"));
}

TEST(Datasets, RowsPastTheMemoryAllowanceGoToAFileThatLeavesNoTrace) {
  const Scratch scratch;
  const Scratch temporary;
  const Tensor x = counting_up({f32, {3000, 101}});
  write_npy(scratch / "rows.npy", x);
  const std::size_t descriptors = open_descriptors();
  DatasetOptions options{
      .labels = Labels::none, .memory_bytes = 300'000, .temporary_directory = temporary.path()};
  {
    const Dataset data = read_dataset(scratch / "rows.npy", options);
    EXPECT_EQ(open_descriptors(), descriptors + 1);
    EXPECT_THAT(names_in(temporary.path()), testing::IsEmpty());
    EXPECT_TRUE(is_same(all_of(data.train).at("features"), x));
  }
  EXPECT_EQ(open_descriptors(), descriptors);
  options.temporary_directory = scratch / "absent";
  EXPECT_FAILS(Errc::io, "cannot create a temporary file in",
               read_dataset(scratch / "rows.npy", options));
}

TEST(Datasets, ASplitIsSeededAndLosesAndRepeatsNoRow) {
  const Scratch scratch;
  const auto numbers = [](const DataRows& rows) { return as_doubles(all_of(rows).at("features")); };
  const auto rows_up_to = [&](std::int64_t count) {
    write_npy(scratch / "rows.npy", counting_up({i32, {count}}));
    return read_dataset(scratch / "rows.npy", {.labels = Labels::none}).train;
  };
  for (const std::int64_t count : {3, 5, 16, 255, 256, 257, 1000}) {
    const DataRows all = rows_up_to(count);
    const auto [rest, fifth] = all.split(0.2, count);
    EXPECT_EQ(fifth.size(), std::max<std::int64_t>(1, (count + 2) / 5));
    const auto [first, second] = rest.split(0.5, count);
    std::vector<double> seen;
    for (const DataRows& part : {first, second, fifth})
      std::ranges::copy(numbers(part), std::back_inserter(seen));
    std::ranges::sort(seen);
    EXPECT_EQ(seen, numbers(all));
  }
  // A resumed run must hold out the same rows, in any release.
  const DataRows twenty = rows_up_to(20);
  EXPECT_THAT(numbers(twenty.split(0.2, 0).second), testing::ElementsAre(13, 7, 3, 16));
  EXPECT_NE(numbers(twenty.split(0.2, 1).second), numbers(twenty.split(0.2, 0).second));
  EXPECT_FAILS(Errc::invalid_argument, "between 0 and 1", twenty.split(1));
  EXPECT_FAILS(Errc::invalid_argument, "two rows", rows_up_to(1).split(0.5));
  EXPECT_FAILS(Errc::invalid_argument, "not among the 20", twenty.read(5, 21));
}

}  // namespace
}  // namespace troupe::test
