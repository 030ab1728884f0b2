#include <gtest/gtest.h>
#include <png.h>

#include <cmath>

#include <troupe/logged_run.hpp>
#include <troupe/npy.hpp>
#include <troupe/onnx.hpp>
#include <troupe/safetensors.hpp>

#include "engine/plan/interpreter.hpp"
#include "io/events/event_file.hpp"
#include "tests/support/events.hpp"
#include "tests/support/files.hpp"
#include "tests/support/random_op.hpp"

namespace troupe::test {
namespace {

class RoundTrip : public testing::Test {
 protected:
  /// Each write waits for the disk, which is what limits the counts.
  void for_each_seed(unsigned seeds, const std::function<void(unsigned)>& check) {
    for (unsigned seed = 0; seed < seeds; ++seed) {
      SCOPED_TRACE("seed " + std::to_string(seed));
      random.seed(seed);
      EXPECT_NO_THROW(check(seed));
    }
  }

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random); }
  /// Of any magnitude, and not negative.
  std::int64_t any_step() {
    return std::uniform_int_distribution<std::int64_t>()(random) >> between(0, 62);
  }

  /// Of any type and rank, and of any bits: NaNs with payloads, denormals and all.
  Tensor any_tensor() {
    std::vector<std::int64_t> dims(between(0, Shape::max_rank));
    for (std::int64_t& dim : dims) dim = between(0, 19) == 0 ? 0 : between(1, 3);
    if (!dims.empty() && dims.size() < 3) dims[0] = between(0, 1200);
    return visit_dtype(dtypes.at(random() % dtypes.size()), [&]<class T>(T) {
      return Tensor::generate<T>(Shape(dims), [&](std::span<T> out) {
        for (std::byte& byte : std::as_writable_bytes(out))
          byte = static_cast<std::byte>(random() % (std::is_same_v<T, bool> ? 2 : 256));
      });
    });
  }

  /// UTF-8 that JSON, zip and Markdown each have reason to mangle.
  std::string any_text(int least_pieces = 1) {
    constexpr std::array pieces{"a",  "Z",  "0",  "/",  ".",    ".npy", " ", "    ", "\"", "\\",
                                "\n", "\r", "\t", "\1", "\x7F", "{",    "é", "損",   "🎭"};
    std::string text;
    for (int count = between(least_pieces, 8); count > 0; --count)
      text += pieces.at(random() % pieces.size());
    return text;
  }

  NamedTensors any_tensors() {
    NamedTensors tensors;
    for (int count = between(0, 8); count > 0; --count) tensors[any_text()] = any_tensor();
    return tensors;
  }

  Metadata any_metadata() {
    Metadata metadata;
    for (int count = between(0, 4); count > 0; --count) metadata[any_text()] = any_text(0);
    return metadata;
  }

  std::mt19937 random;
  std::vector<DType> dtypes = all_dtypes();
  Scratch scratch;
  std::filesystem::path path = scratch / "file";
};

TEST_F(RoundTrip, ThroughNpy) {
  std::erase(dtypes, bf16);
  for_each_seed(40, [&](unsigned /*seed*/) {
    const Tensor written = any_tensor();
    write_npy(path, written);
    EXPECT_TRUE(is_same(read_npy(path), written));
    EXPECT_TRUE(is_same(read_npy(scratch.write("packed", gzipped(read_file(path)))), written));
  });
}

TEST_F(RoundTrip, ThroughNpz) {
  std::erase(dtypes, bf16);
  for_each_seed(30, [&](unsigned /*seed*/) {
    const NamedTensors written = any_tensors();
    write_npz(path, written);
    EXPECT_TRUE(is_same(read_npz(path), written));
  });
}

TEST_F(RoundTrip, ThroughSafetensors) {
  for_each_seed(40, [&](unsigned /*seed*/) {
    const Safetensors written{any_tensors(), any_metadata()};
    write_safetensors(path, written);
    const Safetensors got = read_safetensors(path);
    EXPECT_TRUE(is_same(got.tensors, written.tensors));
    EXPECT_EQ(got.metadata, written.metadata);
  });
}

TEST_F(RoundTrip, ThroughACheckpoint) {
  for_each_seed(40, [&](unsigned /*seed*/) {
    const Checkpoint written{any_step(), any_tensors(), any_metadata()};
    write_checkpoint(path, written);
    const Checkpoint got = read_checkpoint(path);
    EXPECT_EQ(got.step, written.step);
    EXPECT_TRUE(is_same(got.tensors, written.tensors));
    EXPECT_EQ(got.metadata, written.metadata);
    EXPECT_TRUE(is_same(read_safetensors(path).tensors, written.tensors));
  });
}

TEST_F(RoundTrip, ThroughEventFiles) {
  for_each_seed(40, [&](unsigned seed) {
    const std::filesystem::path directory = scratch / std::to_string(seed);
    const std::array tags{any_text(), any_text(), any_text()};
    std::vector<std::tuple<std::string, std::int64_t, float, std::string, Tensor>> written;
    for (int files = between(1, 3); files > 0; --files) {
      std::string records;
      for (int count = between(1, 6); count > 0; --count) {
        const Shape image{between(1, 9), between(1, 9), between(1, 4)};
        const auto& [tag, step, number, text, pixels] = written.emplace_back(
            tags.at(between(0, 2)), any_step(), std::ldexp(between(-999, 999), between(-140, 110)),
            any_text(0), random_tensor(random, {u8, image}, 0, 255.9));
        for (const detail::Event& event : std::initializer_list<detail::Event>{
                 detail::ScalarEvent{tag, number}, detail::TextEvent{tag, text},
                 detail::HistogramEvent{tag, pixels}, detail::ImageEvent{tag, pixels}}) {
          detail::append_record(records, event, step, {});
        }
      }
      detail::Bytes rest = detail::bytes_of(records);
      detail::EventDirectories directories;
      detail::EventFile(detail::real_files(), directories, directory)
          .append(rest, std::chrono::system_clock::now());
    }

    LoggedRun got = read_logged_run(directory);
    EXPECT_TRUE(got.damage.empty());
    EXPECT_EQ(of_kind(read_run(directory), Logged::Kind::scalar).size(), written.size());
    std::map<std::string, std::size_t> seen;
    for (const auto& [tag, step, number, text, pixels] : written) {
      const std::size_t i = seen[tag]++;
      EXPECT_EQ(got.scalars[tag].at(i), std::pair(step, number));
      EXPECT_EQ(got.texts[tag].at(i), std::pair(step, text));
      const std::vector<double> values = as_doubles(pixels);
      const LoggedRun::Histogram histogram = got.histograms[tag].at(i).second;
      EXPECT_EQ((std::vector{histogram.min, histogram.max, histogram.count, histogram.sum}),
                (std::vector<double>{std::ranges::min(values), std::ranges::max(values),
                                     static_cast<double>(values.size()),
                                     std::reduce(values.begin(), values.end())}));
      const std::string& png = got.images[tag].at(i).second;
      png_image image{.version = PNG_IMAGE_VERSION};
      ASSERT_TRUE(png_image_begin_read_from_memory(&image, png.data(), png.size()));
      std::vector<std::uint8_t> decoded(PNG_IMAGE_SIZE(image));
      ASSERT_TRUE(png_image_finish_read(&image, nullptr, decoded.data(), 0, nullptr));
      const Shape shape{image.height, image.width, PNG_IMAGE_PIXEL_CHANNELS(image.format)};
      EXPECT_TRUE(is_same(tensor(decoded, shape), pixels));
    }
  });
}

TEST_F(RoundTrip, OfWeightsThroughOnnx) {
  for_each_seed(30, [&](unsigned /*seed*/) {
    const Graph graph;
    const NamedTensors written{{"w", any_tensor()}};
    const Tensor constant = any_tensor();
    write_onnx(path,
               {{}, {{"a", graph.variable("w", written.at("w"))}, {"b", graph.constant(constant)}}},
               written);
    const Signature imported = import_onnx(Graph(), read_onnx(path));
    for (const auto& [name, wanted] : NamedTensors{{"a", written.at("w")}, {"b", constant}}) {
      // A weight of 16 bits is trained in f32, through which a NaN loses its payload.
      const Tensor got = evaluate(imported.output(name));
      EXPECT_TRUE(is_half(got.dtype()) ? is_near(got, wanted, {0, 0}) : is_same(got, wanted));
    }
  });
}

TEST_F(RoundTrip, OfOpsThroughOnnx) {
  constexpr unsigned ops_in_model = 2 * RandomOp::kinds;
  for_each_seed(20, [&](unsigned seed) {
    const Graph graph;
    Feeds feeds;
    Signature signature;
    for (unsigned i = 0; i < ops_in_model; ++i) {
      RandomOp op((seed * ops_in_model) + i);
      if (!op.wanted) continue;
      const Value result = op.build(graph, between(0, 1) == 0, feeds);
      signature.outputs.push_back({std::to_string(i) + ": " + op.text, result});
    }
    for (const Feed& feed : feeds) signature.inputs.push_back({feed.value.name(), feed.value});
    const Metadata metadata = any_metadata();
    write_onnx(path, signature, {}, metadata);

    const OnnxModel model = read_onnx(path);
    EXPECT_EQ(model.metadata(), metadata);
    const Signature imported = import_onnx(Graph(), model);
    Feeds same = feeds;
    for (Feed& feed : same) feed.value = imported.input(feed.value.name());
    std::vector<Value> outputs;
    outputs.reserve(signature.outputs.size());
    for (const NamedValue& output : signature.outputs)
      outputs.push_back(imported.output(output.name));
    detail::VariableTable variables;
    const std::vector<Tensor> got = detail::interpret(same, outputs, variables, {});
    for (std::size_t i = 0; i < got.size(); ++i) {
      const NamedValue& output = signature.outputs[i];
      EXPECT_TRUE(is_near(got[i], evaluate(output.value, feeds))) << output.name;
    }
  });
}

}  // namespace
}  // namespace troupe::test
