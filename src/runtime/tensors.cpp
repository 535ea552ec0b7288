#include "runtime/tensors.h"

#include <fmt/ranges.h>

#include <array>
#include <utility>

namespace castiron {
namespace {

// From DLPack 1.1, which is newer than the oldest header that we build with.
constexpr uint8_t kFloat8E4M3Code = 10;
constexpr uint8_t kFloat8E5M2Code = 12;

// In the order of DType.
constexpr std::array<uint8_t, 14> kTypeCodes{
    kBoolTypeCode,   kDLUInt,  kDLInt,    kDLInt,   kDLInt,   kDLInt,     kFloat8E4M3Code,
    kFloat8E5M2Code, kDLFloat, kDLBfloat, kDLFloat, kDLFloat, kDLComplex, kDLComplex};

}  // namespace

Tensor::Tensor(const DLTensor& view, std::shared_ptr<const void> owner)
    : owner_(std::move(owner)),
      data_(first_element(view)),
      device_(view.device),
      dtype_(view.dtype),
      shape_(view.shape, view.shape + view.ndim),
      strides_(strides_of(view)) {}

Tensor::operator DLTensor() const {
  return borrow(data_, device_, dtype_, shape_, strides_);
}

DLDataType to_dlpack(DType dtype) {
  return {kTypeCodes.at(static_cast<size_t>(dtype)), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

std::optional<DType> from_dlpack(DLDataType dtype) {
  for (size_t i = 0; i < kTypeCodes.size(); ++i) {
    const auto candidate = static_cast<DType>(i);
    if (dtype.code == kTypeCodes.at(i) && dtype.bits == 8 * size_of(candidate) && dtype.lanes == 1) {
      return candidate;
    }
  }
  return std::nullopt;
}

std::string describe(DLDataType dtype) {
  if (const std::optional<DType> known = from_dlpack(dtype)) {
    return std::string(name_of(*known));
  }
  return fmt::format("DLPack type {} of {} bits", dtype.code, dtype.bits * dtype.lanes);
}

std::string describe(DLDevice device) {
  switch (owning_device(device).device_type) {
    case kDLCPU: return "cpu";
    case kDLCUDA: return fmt::format("cuda:{}", device.device_id);
    default: return fmt::format("DLPack device type {}", static_cast<int>(device.device_type));
  }
}

std::string describe(std::span<const int64_t> sizes) {
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

DLDevice owning_device(DLDevice device) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost: return kHost;
    case kDLCUDAManaged: return {kDLCUDA, device.device_id};
    default: return device;
  }
}

bool same_device(DLDevice a, DLDevice b) {
  a = owning_device(a);
  b = owning_device(b);
  return a.device_type == b.device_type && a.device_id == b.device_id;
}

std::byte* first_element(const DLTensor& tensor) {
  return static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
}

std::span<const int64_t> shape_of(const DLTensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.ndim)};
}

std::vector<int64_t> strides_of(const DLTensor& tensor) {
  if (tensor.strides == nullptr) {
    return row_major_strides(shape_of(tensor));
  }
  return {tensor.strides, tensor.strides + tensor.ndim};
}

std::vector<int64_t> row_major_strides(std::span<const int64_t> shape) {
  std::vector<int64_t> strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

int64_t count_elements(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    count *= size;
  }
  return count;
}

size_t dense_bytes(const DLTensor& tensor) {
  return count_elements(shape_of(tensor)) * (tensor.dtype.bits / 8);
}

bool is_dense(const DLTensor& tensor) {
  if (tensor.strides == nullptr || dense_bytes(tensor) == 0) {
    return true;
  }
  int64_t expected = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) {
      return false;
    }
    expected *= tensor.shape[axis];
  }
  return true;
}

std::span<std::byte> footprint(const DLTensor& tensor) {
  if (is_dense(tensor)) {
    return {first_element(tensor), dense_bytes(tensor)};
  }
  const int element_bytes = tensor.dtype.bits / 8;
  std::byte* lowest = first_element(tensor);
  std::byte* highest = lowest;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    const int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * element_bytes;
    (reach < 0 ? lowest : highest) += reach;
  }
  return {lowest, highest + element_bytes};
}

DLTensor borrow(const void* data, DLDevice device, DLDataType dtype, std::span<const int64_t> shape,
                std::span<const int64_t> strides) {
  // DLTensor has no const form.
  return {.data = const_cast<void*>(data),
          .device = device,
          .ndim = static_cast<int>(shape.size()),
          .dtype = dtype,
          .shape = const_cast<int64_t*>(shape.data()),
          .strides = strides.empty() ? nullptr : const_cast<int64_t*>(strides.data()),
          .byte_offset = 0};
}

Tensor dense_tensor(std::shared_ptr<const void> memory, DLDevice device, DType dtype,
                    std::span<const int64_t> shape) {
  const DLTensor view = borrow(memory.get(), device, to_dlpack(dtype), shape);
  return {view, std::move(memory)};
}

Tensor to_tensor(const HostTensor& tensor) {
  return {borrow(tensor.data.get(), kHost, to_dlpack(tensor.dtype), tensor.shape, tensor.strides),
          tensor.data};
}

}  // namespace castiron
