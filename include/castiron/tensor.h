#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace castiron {

/// A cudaStream_t, where null is the legacy default stream. CPU engines ignore it.
using Stream = void*;

/// DLPack's type code for bool, which its headers before 0.8 do not name.
constexpr uint8_t kBoolTypeCode = 6;

/// A DLTensor that keeps its shape, strides and memory alive. Copies share the memory.
class Tensor {
 public:
  /// Copies the description in `view`, whose memory `owner` keeps alive. Null strides mean dense and
  /// row-major.
  Tensor(const DLTensor& view, std::shared_ptr<const void> owner);

  /// The first element.
  void* data() const { return data_; }
  DLDevice device() const { return device_; }
  DLDataType dtype() const { return dtype_; }
  std::span<const int64_t> shape() const { return shape_; }
  /// In elements.
  std::span<const int64_t> strides() const { return strides_; }

  /// Valid while this object lives. Implicit, so that one engine's output can be the next one's input.
  operator DLTensor() const;  // NOLINT(google-explicit-constructor)

 private:
  std::shared_ptr<const void> owner_;
  void* data_;
  DLDevice device_;
  DLDataType dtype_;
  std::vector<int64_t> shape_;
  std::vector<int64_t> strides_;
};

using NamedTensors = std::map<std::string, Tensor>;

}  // namespace castiron
