#include "runtime/split_plan.h"

#include <algorithm>

namespace castiron {

size_t SplitPlan::workspace_bytes() const {
  size_t most = 0;
  for (const std::unique_ptr<BoundPlan>& part : parts_) {
    most = std::max(most, part->workspace_bytes());
  }
  return most;
}

bool SplitPlan::is_stale() const {
  return std::ranges::any_of(parts_, &BoundPlan::is_stale);
}

void SplitPlan::add_part(const LoadedCode& code, std::span<const Step> steps,
                         std::span<const int64_t> sizes) {
  plans_.push_back({.steps = {steps.begin(), steps.end()}});
  add_part(code.bind(plans_.back(), sizes));
}

}  // namespace castiron
