// Copies between tensors of one shape and any strides, reduced to the fewest and widest moves.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace castiron {

struct StridedCopy {
  /// Strides count bytes.
  struct Axis {
    int64_t size;
    int64_t to_stride;
    int64_t from_stride;
  };

  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  /// Bytes in one move: a power of two up to 16, which divides both addresses and every stride.
  int unit = 1;
  /// At least one, with the destination's fastest last. A copy of nothing has one axis, of size zero.
  std::vector<Axis> axes;
};

/// The tensors have the same shape and dtype, and do not overlap.
StridedCopy strided_copy(const DLTensor& to, const DLTensor& from);

void copy_on_host(const StridedCopy& copy);

}  // namespace castiron
