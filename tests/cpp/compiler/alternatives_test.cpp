#include "cuda/compiler/alternatives.h"

#include <gtest/gtest.h>

#include <array>

namespace castiron::cuda {
namespace {

template <size_t kCandidates, size_t kSamples>
std::vector<size_t> choose(const std::array<std::array<double, kSamples>, kCandidates>& costs) {
  return choose_few(kCandidates, kSamples,
                    [&](size_t candidate, size_t sample) { return costs[candidate][sample]; });
}

TEST(ChooseFew, ALoneSampleGetsItsBest) {
  EXPECT_EQ((choose<3, 1>({{{101}, {100}, {102}}})), std::vector<size_t>{1});
}

TEST(ChooseFew, ASmallGainIsNotWorthAKernel) {
  const std::array<std::array<double, 4>, 3> costs{{{10, 20, 60, 80}, {20, 30, 29, 50}, {30, 30, 30, 40}}};
  EXPECT_EQ(choose(costs), (std::vector<size_t>{0, 0, 2, 2}));
}

TEST(Alternatives, ExactlyOneKernelServesEachSize) {
  Alternatives alternatives(Expr::size(0, {1, 100}));
  const std::vector<std::pair<int64_t, std::string>> spans{
      {4, "a"}, {8, "a"}, {16, "b"}, {32, "a"}, {64, "c"}};
  for (const auto& span : spans) {
    alternatives.add(span.first, span.second, [&] {
      GeneratedStep step;
      step.source.text = span.second;
      return step;
    });
  }
  const GeneratedStep last = std::move(alternatives).finish();
  std::vector<GeneratedStep> kernels = last.alternatives;
  kernels.push_back(last);
  ASSERT_EQ(kernels.size(), 3);

  const std::vector<std::pair<int64_t, std::string>> expected{{1, "a"},  {8, "a"},  {9, "b"},  {16, "b"},
                                                              {17, "a"}, {32, "a"}, {33, "c"}, {100, "c"}};
  for (const auto& [size, name] : expected) {
    for (const GeneratedStep& kernel : kernels) {
      EXPECT_EQ(evaluate(kernel.condition, std::array{size}), kernel.source.text == name ? 1 : 0) << size;
    }
  }
}

}  // namespace
}  // namespace castiron::cuda
