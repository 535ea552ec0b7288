#include "runtime/index_checks.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/error.h"
#include "runtime/split_plan.h"
#include "runtime/steps.h"

namespace castiron {
namespace {

bool checks_indices(const Step& step) {
  return std::ranges::count(buffers_used_by(step), kFaultFlag) != 0;
}

/// A scatter reads the flag itself, so a cache's updates cost no wait.
bool must_not_follow_a_fault(const Program& program, const Step& step) {
  const auto outlives_the_call = [](Buffer buffer) {
    return buffer.space == Space::State || buffer.space == Space::Input;
  };
  return kind_of(program, step) != "scatter" && std::ranges::any_of(step.writes, outlives_the_call);
}

/// How many of the steps may run before the flag has to be read.
size_t count_unwatched(const Program& program, std::span<const Step> steps) {
  const auto first_check = std::ranges::find_if(steps, checks_indices);
  if (first_check == steps.end()) {
    return steps.size();
  }
  const auto is_at_risk = [&](const Step& step) { return must_not_follow_a_fault(program, step); };
  return std::find_if(first_check + 1, steps.end(), is_at_risk) - steps.begin();
}

std::string labels_of_checks(std::span<const Step> steps) {
  std::string labels;
  for (const Step& step : steps) {
    if (checks_indices(step)) {
      labels += (labels.empty() ? "" : "; or ") + step.label;
    }
  }
  return labels;
}

class CheckedPlan final : public SplitPlan {
 public:
  CheckedPlan(const LoadedCode& code, const Program& program, const Plan& plan,
              std::span<const int64_t> sizes)
      : code_(code) {
    for (std::span<const Step> rest = plan.steps; !rest.empty();) {
      const std::span<const Step> steps = rest.first(count_unwatched(program, rest));
      if (steps.size() == plan.steps.size()) {
        add_part(code.bind(plan, sizes));  // Streaming knows the prepare plan by its address.
      } else {
        add_part(code, steps, sizes);
      }
      suspects_.push_back(labels_of_checks(steps));
      rest = rest.subspan(steps.size());
    }
  }

  size_t workspace_bytes() const override { return kBufferAlignment + SplitPlan::workspace_bytes(); }

  void run(const Addresses& addresses, Stream stream) override {
    if (code_.is_capturing(stream)) {
      fail("check_indices makes this call wait for the device, so a CUDA graph cannot capture it.");
    }
    Addresses of_parts = addresses;
    of_parts.fault_flag = addresses.workspace;
    of_parts.workspace += kBufferAlignment;

    int fault = 0;
    code_.fill_with_zeros(of_parts.fault_flag, sizeof(fault), stream);
    for (size_t i = 0; i < suspects_.size(); ++i) {
      part(i).run(of_parts, stream);
      code_.transfer(&fault, of_parts.fault_flag, sizeof(fault), stream);
      if (fault != 0) {
        fail("index out of range in {:.400}. Check the indices that this call passes to it.", suspects_[i]);
      }
    }
  }

 private:
  const LoadedCode& code_;
  /// For each part, the steps that may have set the flag.
  std::vector<std::string> suspects_;
};

}  // namespace

std::unique_ptr<BoundPlan> bind_with_index_checks(const LoadedCode& code, const Program& program,
                                                  const Plan& plan, std::span<const int64_t> sizes) {
  if (std::ranges::none_of(plan.steps, checks_indices)) {
    return code.bind(plan, sizes);
  }
  return std::make_unique<CheckedPlan>(code, program, plan, sizes);
}

}  // namespace castiron
