#include "cuda/runtime/tensor_map.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "cuda/runtime/driver.h"
#include "runtime/sizes.h"

namespace castiron::cuda {
namespace {

constexpr cuuint64_t kStrideAlignment = 16;
constexpr std::array<cuuint32_t, 5> kEveryElement{1, 1, 1, 1, 1};

CUtensorMapDataType data_type_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case DType::BFloat16: return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case DType::Float32: return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case DType::Float64: return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
    case DType::Int64: return CU_TENSOR_MAP_DATA_TYPE_INT64;
    case DType::Int32: return CU_TENSOR_MAP_DATA_TYPE_INT32;
    case DType::Int16: return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  }
}

}  // namespace

TensorMapLayout::TensorMapLayout(const TensorMap& map, std::span<const int64_t> sizes)
    : data_type_(data_type_of(map.view.dtype)), box_(map.box.rbegin(), map.box.rend()) {
  const BoundView view = bind_view(map.view, sizes);
  CASTIRON_ASSERT(box_.size() == view.shape.size() && box_.size() <= kEveryElement.size());
  byte_offset_ = view.byte_offset;

  // An axis of size 1 may have any stride in a View, but CUDA checks it: give it one that clears the axes
  // within.
  cuuint64_t extent = 0;
  for (size_t axis = view.shape.size(); axis-- > 0;) {
    const auto size = static_cast<cuuint64_t>(view.shape[axis]);
    cuuint64_t stride = size_of(view.dtype);
    if (!shape_.empty()) {
      const cuuint64_t clearing = (extent + kStrideAlignment - 1) / kStrideAlignment * kStrideAlignment;
      stride = size == 1 ? clearing : stride * view.strides[axis];
    }
    shape_.push_back(size);
    byte_strides_.push_back(stride);
    extent = std::max(extent, size * stride);
  }
}

void TensorMapLayout::encode(std::byte* buffer, CUtensorMap& map) const {
  // The innermost stride is implied.
  check(driver().cuTensorMapEncodeTiled(&map, data_type_, static_cast<cuuint32_t>(shape_.size()),
                                        buffer + byte_offset_, shape_.data(), byte_strides_.data() + 1,
                                        box_.data(), kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                        CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                                        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "encode a tensor map");
}

}  // namespace castiron::cuda
