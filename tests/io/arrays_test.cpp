#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include <troupe/npy.hpp>
#include <troupe/safetensors.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

void expect_listed(const Tensor& got, const nlohmann::json& wanted) {
  const std::string dtype = wanted.at("dtype");
  EXPECT_EQ(to_string(got.dtype()), dtype);
  ASSERT_EQ(got.shape(), Shape(wanted.at("shape").get<std::vector<std::int64_t>>()));
  visit_dtype(got.dtype(), [&]<class T>(T) {
    for (std::int64_t i = 0; i < got.size(); ++i) {
      const nlohmann::json& value = wanted.at("values").at(i);
      if (value.is_string()) {
        const auto real = static_cast<double>(got.values<T>()[i]);
        EXPECT_EQ(std::isnan(real) ? "nan" : std::to_string(real), value.get<std::string>());
      } else {
        using Listed = std::conditional_t<Half<T>, double, T>;
        EXPECT_EQ(static_cast<Listed>(got.values<T>()[i]), value.get<Listed>()) << i;
      }
    }
  });
}

Safetensors read_any(const std::filesystem::path& path) {
  if (path.extension() == ".npy") return {{{"", read_npy(path)}}};
  return path.extension() == ".npz" ? Safetensors{read_npz(path)} : read_safetensors(path);
}

TEST(ArrayFiles, OfTheRealWritersGiveTheirValuesOrAreRefused) {
  const auto index = nlohmann::json::parse(read_file(data_file("formats/formats.json")));
  int checked = 0;
  for (const auto& entry : index.at("files").items()) {
    if (!entry.key().starts_with("np") && !entry.key().starts_with("safetensors")) continue;
    SCOPED_TRACE(entry.key());
    ++checked;
    const auto path = data_file("formats/" + entry.key());
    const nlohmann::json& wanted = entry.value();
    if (wanted.contains("refuse")) {
      const bool is_sound = entry.key() == "npy/pickled.npy" || entry.key() == "npy/strings.npy" ||
                            entry.key() == "npy/structured.npy";
      EXPECT_FAILS(is_sound ? Errc::unsupported : Errc::bad_format, entry.key(), read_any(path));
      continue;
    }
    const Safetensors got = read_any(path);
    const nlohmann::json tensors = wanted.value("tensors", nlohmann::json{{"", wanted}});
    ASSERT_EQ(got.tensors.size(), tensors.size());
    for (const auto& [name, tensor] : got.tensors) expect_listed(tensor, tensors.at(name));
    const nlohmann::json metadata = wanted.value("metadata", nlohmann::json());
    EXPECT_EQ(got.metadata, metadata.is_null() ? Metadata() : metadata.get<Metadata>());
  }
  EXPECT_EQ(checked, 30);
}

TEST(ArrayFiles, NameTheCauseOfARefusal) {
  const auto read = [](const std::string& name) { return read_any(data_file("formats/" + name)); };
  EXPECT_FAILS(Errc::unsupported, "pickled", read("npy/pickled.npy"));
  EXPECT_FAILS(Errc::bad_format, "cut short by 5 bytes", read("npy/cut_data.npy"));
  EXPECT_FAILS(Errc::unsupported, "<U3", read("npy/strings.npy"));
  EXPECT_FAILS(Errc::bad_format, "x.npy: it does not match its checksum",
               read("npz/flipped_bit.npz"));
  EXPECT_FAILS(Errc::not_found, "none.npz", read("none.npz"));
}

TEST(ArrayFiles, ComeBackAsTheyWereWritten) {
  const Scratch scratch;
  std::mt19937 random(1);
  NamedTensors all;
  for (const DType dtype : all_dtypes()) {
    if (dtype == bf16) continue;
    for (const Shape& shape : {Shape(), Shape{3}, Shape{2, 0, 3}, Shape{2, 1, 2, 1, 2, 1, 2, 3}}) {
      const Tensor values = all["größe/" + to_string(TensorType{dtype, shape})] =
          random_tensor(random, {dtype, shape}, 0, 100);
      write_npy(scratch / "a.npy", values);
      EXPECT_TRUE(is_same(read_npy(scratch / "a.npy"), values));
      EXPECT_TRUE(
          is_same(read_npy(scratch.write("a.gz", gzipped(read_file(scratch / "a.npy")))), values));
    }
  }
  for (const NamedTensors& tensors : {all, NamedTensors()}) {
    write_npz(scratch / "a.npz", tensors);
    EXPECT_TRUE(is_same(read_npz(scratch / "a.npz"), tensors));
    write_safetensors(scratch / "a.st", {tensors, {{"k", "v"}}});
    EXPECT_TRUE(is_same(read_safetensors(scratch / "a.st").tensors, tensors));
  }
  EXPECT_FAILS(Errc::not_found, "no/a.npz", write_npz(scratch / "no/a.npz", all));

  const NamedTensors halves{{"h", random_tensor(random, {bf16, {3}})}};
  write_safetensors(scratch / "a.st", {halves});
  EXPECT_TRUE(is_same(read_safetensors(scratch / "a.st").tensors, halves));
  EXPECT_FAILS(Errc::unsupported, "NumPy has no bf16",
               write_npy(scratch / "a.npy", halves.at("h")));
  EXPECT_FAILS(Errc::unsupported, "NumPy has no bf16", write_npz(scratch / "a.npz", halves));
}

TEST(ArrayFiles, AHeaderIsNotTrustedForAnAllocation) {
  const Scratch scratch;
  const auto with_shape = [&](const std::string& shape) {
    const std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': " + shape + "}";
    return scratch.write("a.npy", std::string("\x93NUMPY\1\0", 8) +
                                      static_cast<char>(header.size()) + '\0' + header + "1234");
  };
  EXPECT_EQ(read_npy(with_shape("(1L,)")).size(), 1);
  EXPECT_FAILS(Errc::bad_format, "too small", read_npy(with_shape("(1000000000,)")));
  EXPECT_FAILS(Errc::bad_format, "16 GiB", read_npy(with_shape("(100000, 100000)")));
  EXPECT_FAILS(Errc::bad_format, "a.npy", read_npy(with_shape("(4294967296, 4294967296)")));
  EXPECT_FAILS(Errc::bad_format, "shape is damaged", read_npy(with_shape("(-1,)")));
  EXPECT_FAILS(Errc::bad_format, "more data", read_npy(with_shape("(0,)")));
}

}  // namespace
}  // namespace troupe::test
