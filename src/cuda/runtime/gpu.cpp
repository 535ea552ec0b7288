#include "cuda/runtime/gpu.h"

#include <bit>
#include <deque>

#include "base/error.h"

namespace castiron::cuda {
namespace {

std::deque<CudaGpu> list_gpus() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  std::deque<CudaGpu> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice device = 0;
    check(driver().cuDeviceGet(&device, ordinal), "open a GPU");
    gpus.emplace_back(device);
  }
  return gpus;
}

}  // namespace

const CudaGpu& CudaGpu::open(int ordinal) {
  static const auto* const gpus = new std::deque<CudaGpu>(list_gpus());
  if (static_cast<size_t>(ordinal) >= gpus->size()) {
    fail("there is no device cuda:{}: this process sees {} GPUs.", ordinal, gpus->size());
  }
  return (*gpus)[ordinal];
}

CUcontext CudaGpu::context() const {
  const std::scoped_lock lock(mutex_);
  if (context_ == nullptr) {
    check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "make a context on the GPU");
  }
  return context_;
}

std::string CudaGpu::architecture() const {
  const auto attribute = [this](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device_), "read the GPU's compute capability");
    return value;
  };
  return fmt::format("sm_{}{}", attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                     attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
}

std::shared_ptr<void> CudaGpu::allocate(size_t bytes) const {
  const ResourceScope scope(context());
  CUdeviceptr memory = 0;
  check(driver().cuMemAlloc(&memory, bytes), fmt::format("allocate {} bytes on the GPU", bytes));
  return own(context(), std::bit_cast<void*>(memory),
             [](void* owned) { driver().cuMemFree(device_pointer(owned)); });
}

void CudaGpu::transfer(void* to, const void* from, size_t bytes) const {
  if (bytes == 0) {
    return;
  }
  const ContextScope scope(context());
  check(driver().cuMemcpy(device_pointer(to), device_pointer(from), bytes),
        "copy between the host and the GPU");
  // A copy from pageable memory returns once it is staged, before it has reached the GPU.
  check(driver().cuStreamSynchronize(nullptr), "copy between the host and the GPU");
}

void CudaGpu::synchronize() const {
  const ContextScope scope(context());
  check(driver().cuCtxSynchronize(), "finish the GPU's work");
}

extern "C" const Gpu* castiron_open_gpu(int device) {
  return &CudaGpu::open(device);
}

}  // namespace castiron::cuda
