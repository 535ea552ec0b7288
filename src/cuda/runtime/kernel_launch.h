#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "cuda/runtime/tensor_map.h"
#include "runtime/backend.h"

namespace castiron::cuda {

/// Whether a buffer is the caller's, and so may move with every call.
inline bool is_callers(Buffer buffer) {
  return buffer.space == Space::Input || buffer.space == Space::Output;
}

/// A loaded kernel.
struct Function {
  CUfunction handle = nullptr;
  unsigned threads = 0;
  unsigned shared_bytes = 0;

  /// With `overlap`, the kernel may start before the one ahead of it in the stream has finished.
  CUresult launch(unsigned blocks, void** parameters, bool overlap, CUstream stream) const;
};

/// A KernelStep, which must outlive it, at given sizes. The GPU's context must be current when it is used.
class KernelLaunch {
 public:
  KernelLaunch(const Function& function, const Step& step, std::span<const int64_t> sizes, bool overlap);

  void launch(const Addresses& addresses, CUstream stream);
  /// For a graph node that was captured from `launch`. Valid until this object is next used.
  CUDA_KERNEL_NODE_PARAMS node_parameters(const Addresses& addresses);

  std::span<const Buffer> callers_buffers() const { return callers_buffers_; }

 private:
  struct Pointer {
    Buffer buffer;
    std::byte* address = nullptr;
  };

  /// Encoded again only when its buffer has moved.
  struct Map {
    Map(const TensorMap& map, std::span<const int64_t> sizes) : layout(map, sizes), buffer(map.view.buffer) {}

    CUtensorMap encoded{};
    TensorMapLayout layout;
    Buffer buffer;
    std::byte* address = nullptr;
  };

  /// Points at the value of each parameter, as CUDA takes them.
  void** parameters_for(const Addresses& addresses);

  Function function_;
  unsigned blocks_ = 0;
  bool overlap_;
  const std::string* label_;
  /// A map is ten times the size of the others, and a context keeps these for hundreds of shapes.
  std::vector<std::variant<Pointer, int64_t, std::unique_ptr<Map>>> parameters_;
  std::vector<void*> values_;
  std::vector<Buffer> callers_buffers_;
};

}  // namespace castiron::cuda
