#include "cuda/runtime/tensor_map.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/tf32.h"
#include "runtime/tensor_box.h"

namespace castiron::cuda {
namespace {

constexpr cuuint64_t kStrideAlignment = 16;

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
    : data_type_(data_type_of(map)),
      byte_offset_(evaluate(map.view.offset, sizes) * size_of(map.view.dtype)),
      rank_(static_cast<cuuint32_t>(map.view.shape.size())),
      is_im2col_(!map.windows.empty()) {
  CASTIRON_ASSERT(map.box.size() + map.windows.size() == rank_ && rank_ <= kMostAxes);
  const auto element_bytes = static_cast<cuuint64_t>(size_of(map.view.dtype));

  // An axis of size 1 may have any stride in a View, but CUDA checks it: give it one that clears the axes
  // within.
  cuuint64_t extent = 0;
  for (size_t place = 0; place < rank_; ++place) {
    const size_t axis = rank_ - 1 - place;
    shape_[place] = evaluate(map.view.shape[axis], sizes);
    if (place == 0) {
      byte_strides_[place] = element_bytes;
    } else if (shape_[place] == 1) {
      byte_strides_[place] = (extent + kStrideAlignment - 1) / kStrideAlignment * kStrideAlignment;
    } else {
      byte_strides_[place] = element_bytes * evaluate(map.view.strides[axis], sizes);
    }
    extent = std::max(extent, shape_[place] * byte_strides_[place]);
  }

  for (size_t axis = 0; axis < map.box.size(); ++axis) {
    const auto size = static_cast<int64_t>(shape_[rank_ - 1 - axis]);
    box_[map.box.size() - 1 - axis] = box_extent(map.box[axis], size);
  }

  steps_.fill(1);
  for (size_t place = 0; place < map.windows.size(); ++place) {
    const WindowStarts& starts = map.windows[map.windows.size() - 1 - place];
    lower_corner_[place] = starts.first;
    upper_corner_[place] = starts.last;
    steps_[place + 1] = starts.stride;
  }
}

void TensorMapLayout::encode(std::byte* buffer, CUtensorMap& map) const {
  const cuuint64_t* strides = byte_strides_.data() + 1;  // The innermost is implied.
  const auto encode_with = [&](auto* function, auto... box) {
    check(function(&map, data_type_, rank_, buffer + byte_offset_, shape_.data(), strides, box...,
                   steps_.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "encode a tensor map");
  };
  if (!is_im2col_) {
    encode_with(driver().cuTensorMapEncodeTiled, box_.data());
  } else {
    encode_with(driver().cuTensorMapEncodeIm2col, lower_corner_.data(), upper_corner_.data(), box_[0],
                box_[1]);
  }
}

}  // namespace castiron::cuda
