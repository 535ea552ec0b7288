#include "runtime/nvtx_ranges.h"

#include <nvtx3/nvToolsExt.h>

#include <string>
#include <utility>
#include <vector>

#include "base/printable.h"
#include "runtime/split_plan.h"

namespace castiron {
namespace {

class NvtxRange {
 public:
  explicit NvtxRange(const std::string& name) { nvtxRangePushA(name.c_str()); }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange() { nvtxRangePop(); }
};

class AnnotatedPlan final : public SplitPlan {
 public:
  AnnotatedPlan(const LoadedCode& code, const Plan& plan, std::span<const int64_t> sizes) {
    for (const Step& step : plan.steps) {
      add_part(code, {&step, 1}, sizes);
      names_.push_back(printable(step.label));
    }
  }

  void run(const Addresses& addresses, Stream stream) override {
    for (size_t i = 0; i < names_.size(); ++i) {
      const NvtxRange range(names_[i]);
      part(i).run(addresses, stream);
    }
  }

 private:
  std::vector<std::string> names_;
};

class AnnotatedCode final : public WrappedCode {
 public:
  using WrappedCode::WrappedCode;

  std::unique_ptr<BoundPlan> bind(const Plan& plan, std::span<const int64_t> sizes) const override {
    return std::make_unique<AnnotatedPlan>(inner(), plan, sizes);
  }
};

}  // namespace

std::unique_ptr<LoadedCode> with_nvtx_ranges(std::unique_ptr<LoadedCode> code) {
  return std::make_unique<AnnotatedCode>(std::move(code));
}

}  // namespace castiron
