#include <caf/event_based_actor.hpp>
#include <future>
#include <troupe/caf.hpp>

#include "tests/release/0.1/user.hpp"

namespace user {
namespace {

TEST(Release01, CafActors) {
  std::promise<int> heard;
  const Runtime runtime({.threads = 1});
  actor_system(runtime).spawn([&] { heard.set_value(1); });
  EXPECT_EQ(heard.get_future().get(), 1);
}

}  // namespace
}  // namespace user
