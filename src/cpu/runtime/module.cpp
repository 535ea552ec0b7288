// The CPU back end: generated kernels on OpenMP's threads, and oneDNN for matmul. Calls finish before they
// return.
#include <omp.h>

#include <algorithm>
#include <cstring>
#include <variant>
#include <vector>

#include "base/error.h"
#include "cpu/runtime/grouped_matmul.h"
#include "cpu/runtime/kernel_call.h"
#include "cpu/runtime/matmul.h"
#include "cpu/runtime/shared_object.h"
#include "runtime/backend.h"
#include "runtime/cpu_architecture.h"
#include "runtime/sizes.h"

namespace castiron::cpu {
namespace {

template <class Work>
auto translating_dnnl_errors(const Work& work) {
  try {
    return work();
  } catch (const dnnl::error& error) {
    fail("oneDNN failed: {} (status {}).", error.what(), static_cast<int>(error.status));
  }
}

class CpuPlan final : public BoundPlan {
 public:
  CpuPlan(const Plan& plan, std::span<const int64_t> sizes, const LoadedCode& code,
          std::span<CpuKernel* const> functions, const dnnl::engine& engine) {
    const dnnl::stream stream(engine);
    for (const Step& step : plan.steps) {
      if (is_empty(step, sizes)) {
        continue;
      }
      if (const auto* call = std::get_if<KernelStep>(&step.action)) {
        steps_.emplace_back(KernelCall(functions[call->kernel], *call, step.label, sizes));
      } else if (const auto& product = std::get<MatmulStep>(step.action); product.groups) {
        steps_.emplace_back(GroupedMatmul(product, sizes, code, stream));
      } else {
        Matmul matmul(bind_matmul(product, sizes), code, stream);
        workspace_bytes_ = std::max(workspace_bytes_, matmul.workspace_bytes());
        steps_.emplace_back(std::move(matmul));
      }
    }
  }

  size_t workspace_bytes() const override { return workspace_bytes_; }
  bool is_stale() const override { return threads_ != omp_get_max_threads(); }

  void run(const Addresses& addresses, Stream /*stream*/) override {
    translating_dnnl_errors([&] {
      for (auto& step : steps_) {
        std::visit([&](auto& action) { action.run(addresses); }, step);
      }
    });
  }

 private:
  std::vector<std::variant<KernelCall, Matmul, GroupedMatmul>> steps_;
  size_t workspace_bytes_ = 0;
  int threads_ = omp_get_max_threads();
};

class CpuCode final : public LoadedCode {
 public:
  explicit CpuCode(const Program& program) {
    for (const std::string& bytes : program.modules) {
      libraries_.push_back(load_shared_object(bytes));
    }
    for (const Kernel& kernel : program.kernels) {
      functions_.push_back(libraries_.at(kernel.module).function<CpuKernel>(kernel.symbol.c_str()));
    }
  }

  std::unique_ptr<BoundPlan> bind(const Plan& plan, std::span<const int64_t> sizes) const override {
    return translating_dnnl_errors(
        [&] { return std::make_unique<CpuPlan>(plan, sizes, *this, functions_, engine_); });
  }

  void copy(const StridedCopy& copy, Stream /*stream*/) const override { copy_on_host(copy); }

  void fill_with_zeros(std::byte* memory, size_t bytes, Stream /*stream*/) const override {
    std::memset(memory, 0, bytes);
  }

  void transfer(void* to, const void* from, size_t bytes, Stream /*stream*/) const override {
    std::memcpy(to, from, bytes);
  }

  bool is_capturing(Stream /*stream*/) const override { return false; }

 private:
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  std::vector<SharedLibrary> libraries_;
  std::vector<CpuKernel*> functions_;
};

}  // namespace

extern "C" LoadedCode* castiron_load_code(const Program& program, int /*device*/) {
  if (!cpu_runs(program.target.architecture)) {
    fail(
        "this engine was compiled for {}, but this processor is {}. Compile the model again on this machine.",
        program.target.architecture, cpu_architecture());
  }
  return translating_dnnl_errors([&] { return new CpuCode(program); });
}

}  // namespace castiron::cpu
