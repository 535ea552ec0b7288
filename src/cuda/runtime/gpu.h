#pragma once

#include <mutex>

#include "cuda/runtime/driver.h"
#include "runtime/backend.h"

namespace castiron::cuda {

/// A device and its primary context, which is the one that CUDA's runtime and PyTorch use.
class CudaGpu final : public Gpu {
 public:
  /// Throws if there is no such device. The result lives as long as the process.
  static const CudaGpu& open(int ordinal);

  explicit CudaGpu(CUdevice device) : device_(device) {}

  /// Made at first use, since it takes GPU memory that compiling for the device does not need.
  CUcontext context() const;

  std::string architecture() const override;
  std::shared_ptr<void> allocate(size_t bytes) const override;
  std::shared_ptr<void> allocate_pinned(size_t bytes) const override;
  std::unique_ptr<CopyQueue> make_copy_queue() const override;
  void transfer(void* to, const void* from, size_t bytes) const override;
  void synchronize() const override;

 private:
  CUdevice device_;
  mutable std::mutex mutex_;
  mutable CUcontext context_ = nullptr;
};

}  // namespace castiron::cuda
