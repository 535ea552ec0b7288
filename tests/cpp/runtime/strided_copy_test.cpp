#include "runtime/strided_copy.h"

#include <gtest/gtest.h>

#include <random>

#include "programs.h"

namespace castiron::testing {
namespace {

/// The axes in a random order, some with gaps between their elements.
std::vector<int64_t> random_strides(const std::vector<int64_t>& shape, std::mt19937& random) {
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  std::vector<int64_t> strides(shape.size());
  int64_t stride = 1;
  for (const size_t axis : order) {
    strides[axis] = stride * (random() % 4 == 0 ? 2 : 1);
    stride = strides[axis] * shape[axis];
  }
  return strides;
}

int64_t offset_of(int64_t element, const std::vector<int64_t>& shape, const std::vector<int64_t>& strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    offset += element % shape[axis] * strides[axis];
    element /= shape[axis];
  }
  return offset;
}

TEST(StridedCopy, MovesExactlyTheElements) {
  constexpr std::array<int64_t, 6> kSizes{0, 1, 2, 3, 8, 40};
  std::mt19937 random(0);
  for (int trial = 0; trial < 1000; ++trial) {
    std::vector<int64_t> shape(random() % 4);
    std::ranges::generate(shape, [&] { return kSizes.at(random() % kSizes.size()); });
    const std::vector<int64_t> to_strides = random_strides(shape, random);
    const std::vector<int64_t> from_strides = random_strides(shape, random);

    std::vector<int16_t> from((8 * count_elements(shape)) + 1);
    std::iota(from.begin(), from.end(), 1);
    std::vector<int16_t> to(from.size());
    std::vector<int16_t> expected(from.size());
    const int64_t misalignment = trial % 2;
    for (int64_t element = 0; element < count_elements(shape); ++element) {
      expected[offset_of(element, shape, to_strides)] =
          from[misalignment + offset_of(element, shape, from_strides)];
    }

    const DLDataType dtype = to_dlpack(DType::Int16);
    copy_on_host(strided_copy(borrow(to.data(), kHost, dtype, shape, to_strides),
                              borrow(from.data() + misalignment, kHost, dtype, shape, from_strides)));
    ASSERT_EQ(to, expected) << describe(shape) << describe(to_strides) << describe(from_strides);
  }
}

TEST(StridedCopy, ADenseCopyIsOneAxisOfWideMoves) {
  const StridedCopy copy = strided_copy(counting({4, 1, 6}), counting({4, 1, 6}));
  EXPECT_EQ(copy.unit, 16);
  ASSERT_EQ(copy.axes.size(), 1);
  EXPECT_EQ(copy.axes[0].size, 6);
}

}  // namespace
}  // namespace castiron::testing
