#include <troupe/checkpoint.hpp>
#include <troupe/file_format.hpp>
#include <troupe/idx.hpp>
#include <troupe/npy.hpp>
#include <troupe/onnx.hpp>
#include <troupe/safetensors.hpp>
#include <troupe/tfrecord.hpp>

#include "tests/support/datasets.hpp"

namespace troupe::test {
namespace {

std::filesystem::path unsupported_file(const std::string& name) {
  return data_file("unsupported/" + name);
}

std::vector<TfExample> examples_in(const std::filesystem::path& path) {
  std::vector<TfExample> examples;
  TfRecordReader reader(path);
  while (std::optional<TfExample> example = reader.next()) examples.push_back(*example);
  return examples;
}

TEST(FileFormats, AreDetectedByContentAlsoThroughGzip) {
  const Scratch scratch;
  for (const auto& [name, format] : {std::pair{"datasets/table.csv", FileFormat::unknown},
                                     {"unsupported/table.parquet", FileFormat::other},
                                     {"datasets/matrix.npy", FileFormat::npy},
                                     {"datasets/named.npz", FileFormat::npz},
                                     {"datasets/matrix.idx", FileFormat::idx},
                                     {"datasets/rows.tfrecord", FileFormat::tfrecord},
                                     {"checkpoint-v1.safetensors", FileFormat::safetensors},
                                     {"onnx/mlp/model.onnx", FileFormat::onnx}}) {
    const std::string contents = read_file(data_file(name));
    EXPECT_EQ(detect_file_format(scratch.write("a.txt", contents)), format) << name;
    EXPECT_EQ(detect_file_format(scratch.write("a.npy", gzipped(contents))), format) << name;
  }
  EXPECT_FAILS(Errc::not_found, "absent", detect_file_format(scratch / "absent"));
}

TEST(FileFormats, EveryReaderNamesAFormatThatNoneReads) {
  const std::vector<std::pair<std::string, std::string>> kinds{
      {"table.parquet", "Parquet"}, {"table.feather", "Feather"},
      {"table.xlsx", "Excel"},      {"table.dta", "Stata"},
      {"table.jsonl", "JSON"},      {"table.sqlite", "SQLite"},
      {"table.csv.bz2", "bzip2"},   {"table.csv.xz", "an xz file"},
      {"arrays.mat", "MATLAB"},     {"arrays.h5", "HDF5"},
      {"protocol_2.pkl", "pickle"}, {"protocol_5.pkl", "pickle"},
      {"weights.pt", "PyTorch"},    {"old_weights.pt", "PyTorch"},
      {"image.png", "PNG"},         {"image.jpg", "JPEG"},
      {"sound.wav", "WAV"}};
  for (const auto& entry : kinds) {
    SCOPED_TRACE(entry.first);
    const std::filesystem::path path = unsupported_file(entry.first);
    const std::string& kind = entry.second;
    EXPECT_THAT(detect_file_format(path), testing::AnyOf(FileFormat::other, FileFormat::npz));
    EXPECT_FAILS(Errc::unsupported, kind, read_dataset(path));
    EXPECT_FAILS(Errc::unsupported, kind, read_npy(path));
    EXPECT_FAILS(Errc::unsupported, kind, read_npz(path));
    EXPECT_FAILS(Errc::unsupported, kind, read_idx(path));
    EXPECT_FAILS(Errc::unsupported, kind, read_safetensors(path));
    EXPECT_FAILS(Errc::unsupported, kind, read_checkpoint(path));
    EXPECT_FAILS(Errc::unsupported, kind, read_onnx(path));
    EXPECT_FAILS(Errc::unsupported, kind, TfRecordReader(path, {.skip_damaged = true}));

    const Scratch folder;
    folder.write("README", "Notes");
    folder.write(entry.first, read_file(path));
    EXPECT_FAILS(Errc::unsupported, kind, read_dataset(folder.path()));
  }
}

TEST(FileFormats, WhatAKnownFormatHoldsIsNamedIfTroupeLacksIt) {
  EXPECT_FAILS(Errc::unsupported, "complex numbers", read_npy(unsupported_file("complex.npy")));
  EXPECT_FAILS(Errc::unsupported, "datetimes", read_npy(unsupported_file("dates.npy")));
  EXPECT_FAILS(Errc::unsupported, "a structured array",
               read_npy(unsupported_file("structured.npy")));
  EXPECT_FAILS(Errc::unsupported, "9 dimensions", read_npy(unsupported_file("nine_axes.npy")));
  EXPECT_FAILS(Errc::unsupported, "F8_E4M3", read_safetensors(unsupported_file("f8.safetensors")));
  EXPECT_FAILS(Errc::unsupported, "LZMA", read_dataset(unsupported_file("lzma.zip")));
  EXPECT_FAILS(Errc::unsupported, "tar archive", read_dataset(unsupported_file("table.tar.gz")));
  const Scratch scratch;
  EXPECT_FAILS(Errc::unsupported, "SequenceExample",
               examples_in(scratch.write("a", tfrecord_file({{"\x12\0", 2}}))));
  EXPECT_FAILS(Errc::unsupported, "TensorBoard event",
               examples_in(scratch.write("a", tfrecord_file({"\t12345678"}))));
}

TEST(FileFormats, AFileThatIsCutShortIsNotSoundWhateverItsTypes) {
  const Scratch scratch;
  const std::string whole = read_file(unsupported_file("f8.safetensors"));
  EXPECT_FAILS(Errc::bad_format, "7 bytes of data",
               read_safetensors(scratch.write("a", whole.substr(0, whole.size() - 1))));
}

TEST(FileFormats, AFileForAnotherReaderIsNamed) {
  EXPECT_FAILS(Errc::bad_format, "it is an ONNX model, not a .npy file",
               read_npy(data_file("onnx/mlp/model.onnx")));
  EXPECT_FAILS(Errc::bad_format, "it is a safetensors file, not an ONNX model",
               read_onnx(data_file("checkpoint-v1.safetensors")));
  EXPECT_FAILS(Errc::bad_format, "it is a TFRecord file, not a safetensors file",
               read_safetensors(data_file("datasets/rows.tfrecord")));
  EXPECT_FAILS(Errc::bad_format, "it is text, not a TFRecord file",
               TfRecordReader(data_file("datasets/excel.csv")));
}

TEST(FileFormats, ATableMayStartAsAnotherFormatDoes) {
  const Scratch scratch;
  // The last three pass the check of a zlib header.
  for (const std::string name : {"PAR1", "ORC", "BZh", "CDF", "GGUF", "[1]", "HKD", "x^2", "hb"}) {
    const Dataset data =
        read_dataset(scratch.write("a.csv", name + ",label\n1.5,0\n7.5,1\n0.5,0\n"));
    EXPECT_EQ(data.train.size(), 3) << name;
  }
}

TEST(ZlibTfRecord, GivesWhatThePlainFileDoes) {
  const Scratch scratch;
  const std::filesystem::path plain = data_file("datasets/rows.tfrecord");
  const std::string packed = zlib_packed(read_file(plain));
  EXPECT_EQ(examples_in(scratch.write("set/rows", packed)), examples_in(plain));
  expect_same_rows(read_dataset(scratch / "set"), read_dataset(plain));
  EXPECT_THAT(examples_in(scratch.write("empty", zlib_packed(""))), testing::IsEmpty());

  EXPECT_FAILS(Errc::bad_format, "zlib data is cut short",
               examples_in(scratch.write("cut", packed.substr(0, packed.size() - 2))));
  std::string flipped = packed;
  flipped.back() ^= 1;
  EXPECT_FAILS(Errc::bad_format, "zlib data is damaged",
               examples_in(scratch.write("bad", flipped)));
}

}  // namespace
}  // namespace troupe::test
