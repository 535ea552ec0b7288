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

class CudaCopyQueue final : public CopyQueue {
 public:
  explicit CudaCopyQueue(CUcontext context) : context_(context) {
    const ResourceScope scope(context);
    CUstream stream = nullptr;
    check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "make a stream");
    stream_ = own(context, stream, driver().cuStreamDestroy);
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "make an event");
    event_ = own(context, event, driver().cuEventDestroy);
  }

  void copy(std::byte* to, const std::byte* from, size_t bytes) override {
    const ContextScope scope(context_);
    check(driver().cuMemcpyAsync(device_pointer(to), device_pointer(from), bytes, stream_.get()),
          "copy a weight to the GPU");
  }

  void wait_for(Stream stream) override { order(static_cast<CUstream>(stream), stream_.get()); }
  void hold_up(Stream stream) override { order(stream_.get(), static_cast<CUstream>(stream)); }

 private:
  /// A wait is for what the event held when the wait was queued, so one event serves for all.
  void order(CUstream first, CUstream second) const {
    const ContextScope scope(context_);
    check(driver().cuEventRecord(event_.get(), first), "order two streams");
    check(driver().cuStreamWaitEvent(second, event_.get(), 0), "order two streams");
  }

  CUcontext context_;
  Owned<CUstream> stream_;
  Owned<CUevent> event_;
};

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

std::shared_ptr<void> CudaGpu::allocate_pinned(size_t bytes) const {
  const ResourceScope scope(context());
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP),
        fmt::format("pin {} bytes of the host's memory", bytes));
  return own(context(), memory, [](void* owned) {
    driver().cuCtxSynchronize();  // Copies may still be reading it.
    driver().cuMemFreeHost(owned);
  });
}

std::unique_ptr<CopyQueue> CudaGpu::make_copy_queue() const {
  return std::make_unique<CudaCopyQueue>(context());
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
