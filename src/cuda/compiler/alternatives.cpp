#include "cuda/compiler/alternatives.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <ranges>

namespace castiron::cuda {
namespace {

// At any one sample. A model's other steps are seldom at their worst there too.
constexpr double kMostSlowdown = 1.1;
// Each change lengthens the conditions that a new size has to evaluate.
constexpr double kLeastGainToChange = 1.02;

// By candidate and then sample: the cost, over the sample's lowest.
using Slowdowns = std::vector<std::vector<double>>;

Slowdowns slowdowns_of(size_t candidates, size_t samples, const std::function<double(size_t, size_t)>& cost) {
  Slowdowns slowdowns(candidates, std::vector<double>(samples));
  for (size_t sample = 0; sample < samples; ++sample) {
    double lowest = std::numeric_limits<double>::infinity();
    for (size_t candidate = 0; candidate < candidates; ++candidate) {
      slowdowns[candidate][sample] = cost(candidate, sample);
      lowest = std::min(lowest, slowdowns[candidate][sample]);
    }
    for (std::vector<double>& of_candidate : slowdowns) {
      of_candidate[sample] /= lowest;
    }
  }
  return slowdowns;
}

// Starts from the best for the last sample, where the most time is at stake. Then takes the candidate that
// serves the samples that are left best.
std::vector<size_t> greedy_cover(const Slowdowns& slowdowns) {
  std::vector<size_t> left(slowdowns.front().size());
  std::iota(left.begin(), left.end(), 0);
  const auto merit = [&](size_t candidate) {
    double total = 0;
    for (const size_t sample : left) {
      const double slowdown = slowdowns[candidate][sample];
      total += slowdown <= kMostSlowdown ? 1 / slowdown : 0;
    }
    return total;
  };

  const auto candidates = std::views::iota(size_t{0}, slowdowns.size());
  const auto at_last_sample = [&](size_t candidate) { return slowdowns[candidate].back(); };
  std::vector<size_t> cover;
  while (!left.empty()) {
    cover.push_back(cover.empty() ? std::ranges::min(candidates, {}, at_last_sample)
                                  : std::ranges::max(candidates, {}, merit));
    std::erase_if(left, [&](size_t sample) { return slowdowns[cover.back()][sample] <= kMostSlowdown; });
  }
  return cover;
}

}  // namespace

std::vector<size_t> choose_few(size_t candidates, size_t samples,
                               const std::function<double(size_t candidate, size_t sample)>& cost) {
  const Slowdowns slowdowns = slowdowns_of(candidates, samples, cost);
  const std::vector<size_t> cover = greedy_cover(slowdowns);
  std::vector<size_t> chosen;
  for (size_t sample = 0; sample < samples; ++sample) {
    const auto slowdown = [&](size_t candidate) { return slowdowns[candidate][sample]; };
    const size_t best = std::ranges::min(cover, {}, slowdown);
    const bool stays = sample > 0 && slowdown(chosen.back()) < kLeastGainToChange * slowdown(best);
    chosen.push_back(stays ? chosen.back() : best);
  }
  return chosen;
}

void Alternatives::add(int64_t most, const std::string& name,
                       const std::function<GeneratedStep()>& generate) {
  const auto kernel = static_cast<size_t>(std::ranges::find(names_, name) - names_.begin());
  if (kernel == names_.size()) {
    names_.push_back(name);
    kernels_.push_back(generate());
    kernels_.back().condition = 0;
  }
  if (!spans_.empty() && spans_.back().kernel == kernel) {
    spans_.pop_back();
  }
  spans_.push_back({most, kernel});
}

GeneratedStep Alternatives::finish() && {
  Expr is_taken = 0;
  for (const Span& span : spans_) {
    const Expr is_within = &span == &spans_.back() ? 1 : is_less(size_, span.most + 1);
    Expr& condition = kernels_[span.kernel].condition;
    condition = condition + is_within - is_taken;
    is_taken = is_within;
  }
  GeneratedStep step = std::move(kernels_.back());
  kernels_.pop_back();
  step.alternatives = std::move(kernels_);
  return step;
}

}  // namespace castiron::cuda
