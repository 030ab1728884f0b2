#include "tests/support/events.hpp"

#include <gmock/gmock.h>
#include <png.h>

#include <cmath>

#include <troupe/ops.hpp>

#include "io/events/event_file.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

using namespace detail;
using testing::ElementsAre;
using Kind = Logged::Kind;

class Events : public testing::Test {
 protected:
  void append(EventFile& to, const Event& event, std::int64_t step = 0) const {
    std::string records;
    append_record(records, event, step, now);
    Bytes rest = bytes_of(records);
    to.append(rest, now);
  }

  /// Writes `event`, and reads back what it added.
  std::vector<Logged> log(const Event& event, std::int64_t step = 0) {
    append(file, event, step);
    const std::vector<Logged> all = read_run(scratch.path());
    return {all.begin() + std::exchange(seen, std::ssize(all)), all.end()};
  }

  Scratch scratch;
  EventFile file{real_files(), scratch.path()};
  WallTime now{std::chrono::seconds(1'700'000'000)};
  std::ptrdiff_t seen = 1;
};

TEST_F(Events, AFileHasTensorBoardsNameAndFirstRecord) {
  const Logged scalar = log(ScalarEvent{"loss", NAN}, std::int64_t{1} << 40).at(0);
  EXPECT_EQ(scalar.step, std::int64_t{1} << 40);
  EXPECT_TRUE(std::isnan(scalar.numbers.at(0)));
  EXPECT_EQ(read_run(scratch.path())[0].bytes, "brain.Event:2");
  EXPECT_THAT(
      names_in(scratch.path()),
      ElementsAre(testing::MatchesRegex(R"(events\.out\.tfevents\.1700000000\..*\.[0-9]+\.0+)")));
}

TEST_F(Events, AHistogramLeavesOutAndCountsWhatIsNotFinite) {
  const std::vector<Logged> mixed =
      log(HistogramEvent{"h", tensor({1.F, 2.F, NAN, INFINITY, -INFINITY})});
  EXPECT_THAT(mixed.at(0).numbers, ElementsAre(1, 2, 2, 3, 5));
  EXPECT_EQ(mixed.at(0).bucket_counts.front(), 1);
  EXPECT_EQ(mixed.at(0).bucket_counts.back(), 1);
  EXPECT_EQ(mixed.at(1).tag, "h/non_finite");
  EXPECT_THAT(mixed.at(1).numbers, ElementsAre(3));

  EXPECT_THAT(log(HistogramEvent{"h", tensor({NAN})}).at(0).numbers, ElementsAre(0, 0, 0, 0, 0));
  EXPECT_THAT(log(HistogramEvent{"h", Tensor::full({f32, {0}}, 0)}).at(0).bucket_counts,
              ElementsAre(0));
  EXPECT_THAT(log(HistogramEvent{"h", tensor({3, 3, 3})}).at(0).bucket_counts, ElementsAre(3));
}

TEST_F(Events, TagsReadBackByteForByteOrAreRefused) {
  for (const char* tag : {"a b", "a_b", "loss (mean) %", "w:0", "損失/train"}) {
    EXPECT_FAILS(Errc::invalid_argument, "tag", log(ScalarEvent{"", 1}));
    EXPECT_FAILS(Errc::invalid_argument, "tag", log(ScalarEvent{"\xC3\x28", 1}));
    EXPECT_EQ(log(ScalarEvent{tag, 1}).at(0).tag, tag);
  }
}

TEST_F(Events, TextIsMarkedSoThatItIsNotReadAsMarkdown) {
  EXPECT_EQ(log(TextEvent{"t", "# a\n<b>\r*c*"}).at(0).bytes, "    # a\n    <b>\r    *c*");
}

TEST_F(Events, AnImageIsAPngOfItsPixels) {
  const Logged logged =
      log(ImageEvent{"i", tensor({0.F, 0.5F, 1.F, -1.F, 2.F, 0.2F}, {1, 2, 3})}).at(0);
  EXPECT_THAT(logged.numbers, ElementsAre(1, 2, 3));
  png_image image{.version = PNG_IMAGE_VERSION};
  ASSERT_TRUE(png_image_begin_read_from_memory(&image, logged.bytes.data(), logged.bytes.size()));
  std::vector<std::uint8_t> pixels(PNG_IMAGE_SIZE(image));
  ASSERT_TRUE(png_image_finish_read(&image, nullptr, pixels.data(), 0, nullptr));
  EXPECT_THAT(pixels, ElementsAre(0, 128, 255, 0, 255, 51));
  EXPECT_FAILS(Errc::shape_mismatch, "[3]", log(ImageEvent{"i", tensor({1, 2, 3})}));
}

TEST_F(Events, AGraphKeepsItsScopesAndEdges) {
  const Graph graph;
  const Value x = graph.input("x:0", f32, {any_dim});
  const Value product = x * graph.scope("layer").variable("w", scalar(1.F));
  const std::vector<GraphNode> nodes = log(GraphEvent{graph}).at(0).nodes;
  ASSERT_EQ(nodes.size(), 3);
  EXPECT_EQ(nodes[0].op, "Placeholder");
  EXPECT_EQ(nodes[2].name, "layer/mul_3");
  EXPECT_THAT(nodes[2].inputs, ElementsAre("x_0", "layer/w"));
}

TEST_F(Events, FilesSortInOrderOfCreationWhateverTheClockDoes) {
  Series wanted;
  for (int step = 0; step < 24; ++step) {
    if (step == 12) now -= std::chrono::hours(1);
    EventFile next(real_files(), scratch.path());
    append(next, ScalarEvent{"n", 1}, step);
    wanted.emplace_back(step, 1);
  }
  EXPECT_EQ(names_in(scratch.path()).size(), 24);
  EXPECT_EQ(read_series(scratch.path(), "n"), wanted);
}

}  // namespace
}  // namespace troupe::test
