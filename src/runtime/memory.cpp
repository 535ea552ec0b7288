#include "runtime/memory.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/tensors.h"

namespace castiron {

std::shared_ptr<std::byte> allocate(const Allocator& allocator, size_t bytes, Stream stream) {
  const std::shared_ptr<void> memory = allocator(bytes + kBufferAlignment, stream);
  if (!memory) {
    fail("out of memory: the allocator could not provide {} bytes.", bytes);
  }
  const auto address = reinterpret_cast<uintptr_t>(memory.get());
  return {memory, static_cast<std::byte*>(memory.get()) + (align_buffer(address) - address)};
}

Tensor allocate_tensor(const Allocator& allocator, DLDevice device, DType dtype,
                       std::span<const int64_t> shape, Stream stream) {
  return dense_tensor(allocate(allocator, count_elements(shape) * size_of(dtype), stream), device, dtype,
                      shape);
}

BufferLayout lay_out(std::span<const int64_t> buffer_bytes) {
  BufferLayout layout;
  for (const int64_t bytes : buffer_bytes) {
    layout.offsets.push_back(static_cast<int64_t>(layout.bytes));
    layout.bytes += align_buffer(bytes);
  }
  return layout;
}

std::byte* Arena::reserve(const Allocator& allocator, size_t bytes, Stream stream) {
  if (bytes > capacity_) {
    // Every move costs the CUDA graphs that refer to the memory, so slowly rising sizes get some headroom.
    const size_t capacity = std::max(bytes, capacity_ + (capacity_ / 2));
    // Freeing first lowers the peak, and leaves a valid empty arena if allocating throws.
    memory_.reset();
    capacity_ = 0;
    memory_ = allocate(allocator, capacity, stream);
    capacity_ = capacity;
  }
  return memory_.get();
}

void Arena::retain() {
  if (retained_.empty() || retained_.back() != memory_) {
    retained_.push_back(memory_);
  }
}

}  // namespace castiron
