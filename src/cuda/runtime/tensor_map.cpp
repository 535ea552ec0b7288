#include "cuda/runtime/tensor_map.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/tf32.h"
#include "runtime/sizes.h"
#include "runtime/tensor_box.h"

namespace castiron::cuda {
namespace {

constexpr cuuint64_t kStrideAlignment = 16;
constexpr size_t kMostAxes = 5;

CUtensorMapDataType data_type_of(const TensorMap& map) {
  if (map.rounds_to_tf32 && !is_tf32_forbidden()) {
    return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;  // The copy rounds to nearest, where wgmma would truncate.
  }
  switch (map.view.dtype) {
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
    : data_type_(data_type_of(map)) {
  const BoundView view = bind_view(map.view, sizes);
  CASTIRON_ASSERT(map.box.size() + map.windows.size() == view.shape.size() && view.shape.size() <= kMostAxes);
  byte_offset_ = view.byte_offset;
  for (size_t axis = map.box.size(); axis-- > 0;) {
    box_.push_back(box_extent(map.box[axis], view.shape[axis]));
  }

  steps_.push_back(1);
  for (const WindowStarts& starts : std::views::reverse(map.windows)) {
    lower_corner_.push_back(starts.first);
    upper_corner_.push_back(starts.last);
    steps_.push_back(starts.stride);
  }
  steps_.resize(view.shape.size(), 1);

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
  const auto rank = static_cast<cuuint32_t>(shape_.size());
  const cuuint64_t* strides = byte_strides_.data() + 1;  // The innermost is implied.
  const auto encode_with = [&](auto* function, auto... box) {
    check(function(&map, data_type_, rank, buffer + byte_offset_, shape_.data(), strides, box...,
                   steps_.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "encode a tensor map");
  };
  if (lower_corner_.empty()) {
    encode_with(driver().cuTensorMapEncodeTiled, box_.data());
  } else {
    encode_with(driver().cuTensorMapEncodeIm2col, lower_corner_.data(), upper_corner_.data(), box_[0],
                box_[1]);
  }
}

}  // namespace castiron::cuda
