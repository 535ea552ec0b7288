#include "runtime/stage_cache.h"

#include <gtest/gtest.h>

#include <memory>

namespace castiron {
namespace {

constexpr int64_t kManySizes = 2000;

TEST(RecentEntries, SizesThatComeOnceDoNotPushOutACommonOne) {
  RecentEntries<int> entries;
  entries.put({-1}, 7);
  ASSERT_NE(entries.find({-1}), nullptr);
  for (int64_t size = 0; size < kManySizes; ++size) {
    entries.put({size}, 0);
  }
  ASSERT_NE(entries.find({-1}), nullptr);
  EXPECT_EQ(*entries.find({-1}), 7);
  EXPECT_EQ(entries.find({0}), nullptr);
  EXPECT_NE(entries.find({kManySizes - 1}), nullptr);
}

TEST(RecentEntries, HoldsABoundedNumberOfValues) {
  const auto value = std::make_shared<int>();
  RecentEntries<std::shared_ptr<int>> entries;
  for (int64_t size = 0; size < kManySizes; ++size) {
    entries.put({size}, value);
    if (size % 2 == 0) {
      entries.find({size});
    }
  }
  EXPECT_EQ(value.use_count() - 1, 512);
}

TEST(RecentEntries, PutReplacesAValueThatHasBeenUsed) {
  RecentEntries<int> entries;
  entries.put({1}, 1);
  entries.find({1});
  entries.put({1}, 2);
  EXPECT_EQ(*entries.find({1}), 2);
}

}  // namespace
}  // namespace castiron
