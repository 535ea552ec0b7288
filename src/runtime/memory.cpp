#include "runtime/memory.h"

#include <algorithm>
#include <bit>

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

std::shared_ptr<std::byte> Pool::take(const Allocator& allocator, size_t bytes, Stream stream, bool retain) {
  // Sizes that vary a little share a block, and a small tensor never holds up a much larger one.
  const size_t granule = std::max<size_t>(std::bit_floor(bytes) / 4, kBufferAlignment);
  const size_t capacity = (bytes / granule + 1) * granule;
  const auto first_fit = std::ranges::lower_bound(blocks_, capacity, {}, &Block::capacity);
  for (auto block = first_fit; block != blocks_.end() && block->capacity <= 2 * capacity; ++block) {
    if (block->is_free()) {
      block->retained = block->retained || retain;
      return block->memory;
    }
  }

  // This block probably takes over from a slightly smaller one, which would otherwise pile up as sizes rise.
  const auto outgrown = std::ranges::find_if(blocks_.begin(), first_fit, [&](const Block& block) {
    return block.is_free() && !block.retained && 2 * block.capacity >= capacity;
  });
  if (outgrown != first_fit) {
    blocks_.erase(outgrown);
  }
  const auto place = std::ranges::upper_bound(blocks_, capacity, {}, &Block::capacity);
  return blocks_.insert(place, {allocate(allocator, capacity, stream), capacity, retain})->memory;
}

}  // namespace castiron
