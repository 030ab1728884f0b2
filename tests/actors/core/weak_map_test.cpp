#include "actors/core/actor/weak_map.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace troupe::test {
namespace {

TEST(WeakMaps, FindWhatLivesAndForgetTheRest) {
  struct Key {
    int number;
    std::shared_ptr<int> count;  // Of the keys that are held.
    bool operator<(const Key& other) const { return number < other.number; }
  };
  const auto count = std::make_shared<int>();
  detail::WeakMap<Key, int> map;
  std::vector<std::shared_ptr<int>> kept;
  for (int i = 0; i < 1000; ++i) {
    const auto object = std::make_shared<int>(i);
    map[{i, count}] = object;
    if (i % 100 == 0) kept.push_back(object);
  }
  EXPECT_LT(count.use_count(), 30);
  for (const std::shared_ptr<int>& object : kept) EXPECT_EQ((map[{*object, count}].lock()), object);
}

}  // namespace
}  // namespace troupe::test
