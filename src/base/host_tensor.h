#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/dtype.h"

namespace castiron {

/// A strided tensor in host memory, as read from a file. Strides count elements.
struct HostTensor {
  std::shared_ptr<const std::byte> data;  ///< The first element; keeps the storage alive.
  DType dtype = DType::Float32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

}  // namespace castiron
