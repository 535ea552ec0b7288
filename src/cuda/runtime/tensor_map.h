#pragma once

#include <cuda.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/program.h"

namespace castiron::cuda {

/// A TensorMap at given sizes: all of a CUtensorMap but the address of its buffer.
class TensorMapLayout {
 public:
  TensorMapLayout(const TensorMap& map, std::span<const int64_t> sizes);

  /// Writes in place: CUDA refuses a misaligned map, and GCC 12 does not align the temporary for a returned
  /// one.
  void encode(std::byte* buffer, CUtensorMap& map) const;

 private:
  static constexpr size_t kMostAxes = 5;

  CUtensorMapDataType data_type_;
  int64_t byte_offset_ = 0;
  cuuint32_t rank_;
  bool is_im2col_;
  // Innermost first, as CUDA takes them. A new shape makes hundreds of these, so they allocate nothing.
  std::array<cuuint64_t, kMostAxes> shape_{};
  std::array<cuuint64_t, kMostAxes> byte_strides_{};
  std::array<cuuint32_t, kMostAxes> box_{};
  std::array<cuuint32_t, kMostAxes> steps_{};
  std::array<int, kMostAxes> lower_corner_{};
  std::array<int, kMostAxes> upper_corner_{};
};

}  // namespace castiron::cuda
