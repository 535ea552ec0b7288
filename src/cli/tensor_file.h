// Bounds-checked reading, shared by the .npy and safetensors readers.
#pragma once

#include <castiron/tensor.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace castiron::cli {

class TensorFile {
 public:
  /// `format` names what the file should be, for messages.
  TensorFile(std::filesystem::path path, std::string_view format);

  std::string text(uint64_t offset, uint64_t length);
  /// A little-endian integer of up to eight bytes.
  uint64_t number(uint64_t offset, int bytes);
  /// A dense tensor in host memory.
  Tensor tensor(uint64_t offset, DType dtype, std::span<const int64_t> shape);

  [[noreturn]] void refuse(std::string_view reason) const;

 private:
  void require(uint64_t offset, uint64_t length) const;
  void read(uint64_t offset, uint64_t length, void* destination);

  std::filesystem::path path_;
  std::string format_;
  uint64_t size_ = 0;
  std::ifstream stream_;
};

}  // namespace castiron::cli
