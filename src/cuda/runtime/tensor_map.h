#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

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
  CUtensorMapDataType data_type_;
  int64_t byte_offset_ = 0;
  // Innermost first, as CUDA takes them.
  std::vector<cuuint64_t> shape_;
  std::vector<cuuint64_t> byte_strides_;
  std::vector<cuuint32_t> box_;
  std::vector<cuuint32_t> steps_;
  // Empty unless it is an im2col map.
  std::vector<int> lower_corner_;
  std::vector<int> upper_corner_;
};

}  // namespace castiron::cuda
