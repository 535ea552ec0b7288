#include "cuda/runtime/driver.h"

#include "base/error.h"

namespace castiron::cuda {
namespace {

constexpr int kOldestDriverMajor = CUDA_VERSION / 1000;
constexpr std::string_view kRemedy = "install driver 580 or later";

const char* reason_for(const Driver& api, CUresult result) {
  const char* reason = nullptr;
  api.cuGetErrorString(result, &reason);
  return reason != nullptr ? reason : "unknown error";
}

Driver open_driver() {
  const SharedLibrary library(
      "libcuda.so.1", fmt::format("Running on a GPU needs an NVIDIA GPU and its driver: {}.", kRemedy));
  // Before the other functions are looked up, since an old driver lacks some.
  int version = 0;
  library.function<decltype(cuDriverGetVersion)>("cuDriverGetVersion")(&version);
  if (version / 1000 < kOldestDriverMajor) {
    fail("the NVIDIA driver supports CUDA {}.{}, but Castiron needs CUDA {}: {}.", version / 1000,
         version % 1000 / 10, kOldestDriverMajor, kRemedy);
  }

  Driver api{library};
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS) {
    fail("no GPU can be used: {}.", reason_for(api, result));
  }
  return api;
}

}  // namespace

const Driver& driver() {
  // Never destroyed: engines in static objects are freed after it would be.
  static const auto* const api = new Driver(open_driver());
  return *api;
}

void check(CUresult result, std::string_view action) {
  if (result == CUDA_ERROR_ASSERT) {
    fail(
        "a GPU kernel failed an assertion, such as an index out of range, and CUDA cannot be used again in "
        "this process. Load the engine with check_indices to find the step, and to fail only the call.");
  }
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
    fail(
        "this engine's PTX came from a newer NVRTC than the NVIDIA driver supports: install a newer driver, "
        "or compile for this GPU's own architecture.");
  }
  if (result != CUDA_SUCCESS) {
    fail("CUDA could not {}: {}.", action, reason_for(driver(), result));
  }
}

ContextScope::ContextScope(CUcontext context) : pushed_(driver().cuCtxPushCurrent(context) == CUDA_SUCCESS) {}

ContextScope::~ContextScope() {
  if (pushed_) {
    CUcontext popped = nullptr;
    driver().cuCtxPopCurrent(&popped);
  }
}

ResourceScope::ResourceScope(CUcontext context) : context_(context) {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

ResourceScope::~ResourceScope() {
  driver().cuThreadExchangeStreamCaptureMode(&mode_);
}

}  // namespace castiron::cuda
