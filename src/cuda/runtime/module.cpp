// The CUDA back end: an engine's code on one GPU, and its plans as launches.
#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/switches.h"
#include "cuda/runtime/copy.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/plan.h"
#include "runtime/backend.h"
#include "runtime/sizes.h"

namespace castiron::cuda {
namespace {

/// `code` is a cubin or PTX.
Owned<CUmodule> load_module(const std::string& code, const Target& target, const CudaGpu& gpu) {
  CUmodule module = nullptr;
  check(driver().cuModuleLoadData(&module, code.c_str()),
        fmt::format("load code for {} on this {}", target.architecture, gpu.architecture()));
  return own(gpu.context(), module, driver().cuModuleUnload);
}

Function load_function(CUmodule module, const Kernel& kernel) {
  Function function{.threads = static_cast<unsigned>(kernel.threads),
                    .shared_bytes = static_cast<unsigned>(kernel.shared_bytes)};
  const std::string action = "load the kernel " + kernel.symbol;
  check(driver().cuModuleGetFunction(&function.handle, module, kernel.symbol.c_str()), action);
  check(driver().cuFuncSetAttribute(function.handle, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    kernel.shared_bytes),
        action);
  // The same for every kernel: an SM must drain before its carve-out changes, which stops kernels
  // overlapping.
  check(driver().cuFuncSetAttribute(function.handle, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                    CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
        action);
  return function;
}

bool calls_cublas(const Plan& plan) {
  return std::ranges::any_of(
      plan.steps, [](const Step& step) { return std::holds_alternative<MatmulStep>(step.action); });
}

bool needs_cublas(const Program& program) {
  const auto any_calls = [](const std::vector<Plan>& plans) {
    return std::ranges::any_of(plans, calls_cublas);
  };
  return calls_cublas(program.prepare) || any_calls(program.plans) ||
         std::ranges::any_of(program.stages, any_calls, &Stage::plans);
}

class CudaCode final : public LoadedCode {
 public:
  CudaCode(const Program& program, const CudaGpu& gpu) : program_(program), context_(gpu.context()) {
    const ResourceScope scope(context_);
    modules_.resize(program.modules.size());  // Those of other targets stay empty.
    for (const Kernel& kernel : program.kernels) {
      Owned<CUmodule>& module = modules_.at(kernel.module);
      if (!module) {
        module = load_module(program.modules[kernel.module], program.target, gpu);
      }
      functions_.push_back(load_function(module.get(), kernel));
    }
    if (needs_cublas(program)) {
      cublas_ = open_cublas(context_);
    }
  }

  std::unique_ptr<BoundPlan> bind(const Plan& plan, std::span<const int64_t> sizes) const override {
    const ResourceScope scope(context_);
    // A kernel reads weights before it waits, and the prepare plan is what writes them.
    const bool may_overlap = &plan != &program_.prepare && enabled("dependent-launch");
    std::vector<Launch> launches;
    launches.reserve(plan.steps.size());
    for (const Step& step : plan.steps) {
      if (is_empty(step, sizes)) {
        continue;
      }
      if (const auto* kernel = std::get_if<KernelStep>(&step.action)) {
        const bool follows_kernel =
            !launches.empty() && std::holds_alternative<KernelLaunch>(launches.back());
        const bool overlap =
            may_overlap && follows_kernel && program_.kernels.at(kernel->kernel).waits_for_predecessor;
        launches.emplace_back(KernelLaunch(functions_.at(kernel->kernel), step, sizes, overlap));
      } else {
        const auto& matmul = std::get<MatmulStep>(step.action);
        launches.emplace_back(Matmul(bind_matmul(matmul, sizes), matmul.allow_tf32, cublas_.get(), *this));
      }
    }
    return std::make_unique<CudaPlan>(context_, *this, std::move(launches));
  }

  void copy(const StridedCopy& copy, Stream stream) const override {
    if (!program_.strided_copy_kernel) {
      internal_error("a GPU program lacks its copy kernel");
    }
    const ContextScope scope(context_);
    copy_on_gpu(functions_.at(*program_.strided_copy_kernel), copy, static_cast<CUstream>(stream));
  }

  void fill_with_zeros(std::byte* memory, size_t bytes, Stream stream) const override {
    if (bytes != 0) {
      const ContextScope scope(context_);
      check(driver().cuMemsetD8Async(device_pointer(memory), 0, bytes, static_cast<CUstream>(stream)),
            "clear memory");
    }
  }

  void transfer(void* to, const void* from, size_t bytes, Stream stream) const override {
    constexpr std::string_view kAction = "copy a value between the host and the GPU";
    const ContextScope scope(context_);
    auto* const queue = static_cast<CUstream>(stream);
    check(driver().cuMemcpyAsync(device_pointer(to), device_pointer(from), bytes, queue), kAction);
    check(driver().cuStreamSynchronize(queue), kAction);
  }

  bool is_capturing(Stream stream) const override {
    const ContextScope scope(context_);
    CUstreamCaptureStatus status{};
    check(driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &status), "use the stream");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

 private:
  const Program& program_;
  CUcontext context_;
  std::vector<Owned<CUmodule>> modules_;
  std::vector<Function> functions_;
  Owned<cublasLtHandle_t> cublas_;
};

}  // namespace

extern "C" LoadedCode* castiron_load_code(const Program& program, int device) {
  return new CudaCode(program, CudaGpu::open(device));
}

}  // namespace castiron::cuda
