// Bounds-checked reading, shared by the .npy and safetensors readers.
#pragma once

#include <castiron/tensor.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

#include "base/dtype.h"
#include "runtime/mapped_file.h"

namespace castiron {

class TensorFile {
 public:
  explicit TensorFile(const std::filesystem::path& path) : file_(map_file(path)) {}

  std::string_view text(uint64_t offset, uint64_t length) const;
  /// A little-endian integer of up to eight bytes.
  uint64_t number(uint64_t offset, int bytes) const;
  /// A dense, read-only tensor in the mapping, which need not be aligned.
  Tensor tensor(uint64_t offset, DType dtype, std::span<const int64_t> shape) const;

 private:
  MappedFile file_;
};

/// Runs `read`, and puts the file's name, and the `format` that it should have, before any complaint.
void read_tensor_file(const std::filesystem::path& path, std::string_view format,
                      const std::function<void(const TensorFile&)>& read);

}  // namespace castiron
