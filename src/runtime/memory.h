// Memory from an Allocator, laid out as a program expects it.
#pragma once

#include <castiron/engine.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "runtime/program.h"

namespace castiron {

constexpr size_t align_buffer(size_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

inline bool is_tensor_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kTensorAlignment == 0;
}

/// Aligned to kBufferAlignment, whatever the allocator gives. `bytes` may be zero.
std::shared_ptr<std::byte> allocate(const Allocator& allocator, size_t bytes, Stream stream);

Tensor allocate_tensor(const Allocator& allocator, DLDevice device, DType dtype,
                       std::span<const int64_t> shape, Stream stream);

/// Aligned buffers, one after another.
struct BufferLayout {
  std::vector<int64_t> offsets;
  size_t bytes = 0;
};

BufferLayout lay_out(std::span<const int64_t> buffer_bytes);

/// Memory that is used again by each call, and grows to what the largest needs.
class Arena {
 public:
  /// Growing moves the memory and drops its contents.
  std::byte* reserve(const Allocator& allocator, size_t bytes, Stream stream);
  /// Keeps the present memory for as long as the arena lives, because a recording refers to it.
  void retain();

 private:
  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
  std::vector<std::shared_ptr<std::byte>> retained_;
};

/// Memory for tensors that come and go during a call. It is reused from call to call, in stream order, so
/// that a repeated call allocates nothing and sees the same addresses.
class Pool {
 public:
  /// The block is free again once the last copy of the pointer is gone. If a recording will refer to it,
  /// `retain` keeps it for as long as the pool lives.
  std::shared_ptr<std::byte> take(const Allocator& allocator, size_t bytes, Stream stream, bool retain);

 private:
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t capacity = 0;
    bool retained = false;

    bool is_free() const { return memory.use_count() == 1; }
  };

  std::vector<Block> blocks_;  ///< Smallest first.
};

}  // namespace castiron
