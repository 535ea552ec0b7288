#include "runtime/device.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "runtime/backend.h"
#include "runtime/memory.h"

namespace castiron {
namespace {

bool is_host(DLDevice device) {
  return same_device(device, kHost);
}

const Gpu& gpu_of(DLDevice device) {
  if (owning_device(device).device_type != kDLCUDA) {
    fail("Castiron cannot use memory on {}. Move the tensor to the CPU or a CUDA device.", describe(device));
  }
  return open_gpu(device.device_id);
}

std::shared_ptr<void> allocate_on_host(size_t bytes, Stream /*stream*/) {
  void* memory = std::aligned_alloc(kBufferAlignment, align_buffer(bytes));
  if (memory == nullptr) {
    fail("out of memory: cannot allocate {} bytes on the host.", bytes);
  }
  return {memory, std::free};
}

class HostCopyQueue final : public CopyQueue {
 public:
  void copy(std::byte* to, const std::byte* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void wait_for(Stream /*stream*/) override {}
  void hold_up(Stream /*stream*/) override {}
};

Tensor empty_like(DLDevice device, const Tensor& tensor) {
  const std::optional<DType> dtype = from_dlpack(tensor.dtype());
  if (!dtype) {
    fail("Castiron does not support {}.", describe(tensor.dtype()));
  }
  return empty_tensor(device, *dtype, tensor.shape());
}

/// Keeps the strides, since without a program's code a GPU can only move ranges of bytes.
Tensor download(const Tensor& tensor) {
  const std::span<std::byte> bytes = footprint(tensor);
  const std::shared_ptr<void> memory = allocate(allocate_on_host, bytes.size(), nullptr);
  gpu_of(tensor.device()).transfer(memory.get(), bytes.data(), bytes.size());

  DLTensor view = tensor;
  view.byte_offset = first_element(view) - bytes.data();
  view.data = memory.get();
  view.device = kHost;
  return {view, memory};
}

Tensor dense_on_host(const Tensor& tensor) {
  Tensor on_host = is_host(tensor.device()) ? tensor : download(tensor);
  if (is_dense(on_host)) {
    return on_host;
  }
  Tensor dense = empty_like(kHost, on_host);
  copy_on_host(strided_copy(dense, on_host));
  return dense;
}

}  // namespace

std::string cuda_architecture(int device) {
  return open_gpu(device).architecture();
}

Allocator default_allocator(DLDevice device) {
  if (is_host(device)) {
    return allocate_on_host;
  }
  return [&gpu = gpu_of(device)](size_t bytes, Stream /*stream*/) { return gpu.allocate(bytes); };
}

Allocator pinned_allocator(DLDevice device) {
  if (is_host(device)) {
    return allocate_on_host;
  }
  return [&gpu = gpu_of(device)](size_t bytes, Stream /*stream*/) { return gpu.allocate_pinned(bytes); };
}

void prefer_huge_pages(std::span<std::byte> memory) {
  constexpr size_t kHugePageBytes = size_t{2} << 20;
  void* first = memory.data();
  size_t bytes = memory.size();
  if (std::align(kHugePageBytes, kHugePageBytes, first, bytes) != nullptr) {
    madvise(first, bytes - (bytes % kHugePageBytes), MADV_HUGEPAGE);  // A kernel may decline.
  }
}

std::unique_ptr<CopyQueue> make_copy_queue(DLDevice device) {
  return is_host(device) ? std::make_unique<HostCopyQueue>() : gpu_of(device).make_copy_queue();
}

Tensor empty_tensor(DLDevice device, DType dtype, std::span<const int64_t> shape) {
  return allocate_tensor(default_allocator(device), device, dtype, shape, nullptr);
}

Tensor dense_on(DLDevice device, const Tensor& tensor) {
  if (same_device(device, tensor.device()) && is_dense(tensor)) {
    return tensor;
  }
  Tensor on_host = dense_on_host(tensor);
  if (is_host(device)) {
    return on_host;
  }
  Tensor on_gpu = empty_like(device, on_host);
  gpu_of(device).transfer(on_gpu.data(), on_host.data(), dense_bytes(on_host));
  return on_gpu;
}

void synchronize(DLDevice device) {
  if (!is_host(device)) {
    gpu_of(device).synchronize();
  }
}

}  // namespace castiron
