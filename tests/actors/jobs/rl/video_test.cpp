#include <troupe/rl/video.hpp>

#include "tests/actors/frontends/cli/program.hpp"
#include "tests/support/environments.hpp"

namespace troupe::test {
namespace {

class Video : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists("/usr/bin/ffmpeg")) GTEST_SKIP() << "tests/run installs ffmpeg";
  }

  void record(const std::filesystem::path& path, const std::vector<Tensor>& frames) const {
    const Supervisor team(runtime, {.max_restarts = 0});
    team.start("recorder", [&](Worker self) -> Task<> {
      rl::VideoWriter video(self, path, 10);
      for (const Tensor& frame : frames) co_await video.async_add(frame);
      co_await video.async_finish();
    });
    team.join();
  }

  static Tensor red_frame(std::uint8_t level) {
    return Tensor::generate<std::uint8_t>({17, 31, 3}, [&](std::span<std::uint8_t> pixels) {
      for (std::size_t i = 0; i < pixels.size(); ++i) pixels[i] = i % 3 == 0 ? level : 0;
    });
  }

  Scratch scratch;
  Runtime runtime{{.threads = 1}};
};

TEST_F(Video, EachFormatPlaysBackItsFramesWhateverTheFileIsCalled) {
  for (const std::string name : {"-a:b %d 'c'.mp4", "a.WEBM", "a.gif"}) {
    const std::filesystem::path path = scratch / name;
    record(path, {red_frame(50), red_frame(150), red_frame(250)});
    const Exit played = Child({"/usr/bin/ffmpeg", "-nostdin", "-y", "-i", path, "-pix_fmt", "rgb24",
                               "-f", "rawvideo", scratch / "pixels"})
                            .finish();
    EXPECT_THAT(played.err, testing::HasSubstr("Duration: 00:00:00.30")) << name;
    const std::string pixels = read_file(scratch / "pixels");
    const std::size_t each = name == "a.gif" ? 17 * 31 * 3 : 18 * 32 * 3;
    ASSERT_EQ(pixels.size(), 3 * each) << name;
    for (std::size_t i = 0; i < 3; ++i) {
      EXPECT_NEAR(pixels[i * each] & 0xFF, 50 + (100 * i), 8) << name;
      EXPECT_NEAR(pixels[(i * each) + 2] & 0xFF, 0, 8) << name;
    }
  }
}

TEST_F(Video, WhatCannotBeWrittenSaysWhy) {
  const Tensor frame = red_frame(0);
  EXPECT_FAILS(Errc::invalid_argument, "must end in .mp4", record(scratch / "a.txt", {frame}));
  EXPECT_FAILS(Errc::invalid_argument, "has no frames", record(scratch / "a.mp4", {}));
  EXPECT_FAILS(Errc::invalid_argument, "not f32[1]", record(scratch / "a.mp4", {tensor({1.F})}));
  EXPECT_FAILS(Errc::shape_mismatch, "the first was u8[17, 31, 3]",
               record(scratch / "a.mp4", {frame, frame.rows(0, 4)}));
  for (const std::size_t count : {1, 10'000}) {
    EXPECT_FAILS(Errc::io, "No such file or directory",
                 record(scratch / "none/a.mp4", std::vector(count, frame)));
  }
  const ScopedEnvironment path("PATH", scratch.path());
  EXPECT_FAILS(Errc::not_found, "needs the program ffmpeg", record(scratch / "a.mp4", {frame}));
}

TEST(BuiltinTasks, DrawThePendulumWhereItIs) {
  const Runtime runtime({.threads = 1});
  const Supervisor team(runtime, {.max_restarts = 0});
  team.start("painter", [&](Worker self) -> Task<> {
    const auto pendulum = rl::builtin("Pendulum-v1").make(self);
    const std::vector<double> seen = as_doubles(co_await pendulum->reset(3));
    const Tensor picture = co_await pendulum->render();
    const auto blue_at = [&](double reach) {
      const auto row = static_cast<int>(160 - (reach * seen[0]));
      const auto column = static_cast<int>(160 - (reach * seen[1]));
      return picture.values<std::uint8_t>()[(((row * 320) + column) * 3) + 2];
    };
    EXPECT_LT(blue_at(100), 100);
    EXPECT_EQ(blue_at(-100), 255);

    for (const char* name : {"CartPole-v1", "Acrobot-v1"}) {
      const auto task = rl::builtin(name).make(self);
      co_await task->reset(0);
      const Tensor before = co_await task->render();
      for (int i = 0; i < 5; ++i) co_await task->step(scalar(std::int64_t{0}));
      const Tensor after = co_await task->render();
      EXPECT_EQ(after.type(), before.type());
      EXPECT_FALSE(is_same(after, before));
    }
  });
  team.join();
}

}  // namespace
}  // namespace troupe::test
