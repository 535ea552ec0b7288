#include "cli/tensor_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "runtime/device.h"

namespace castiron::cli {

static_assert(std::endian::native == std::endian::little, "both formats are read and written in place");

TensorFile::TensorFile(std::filesystem::path path, std::string_view format)
    : path_(std::move(path)), format_(format) {
  std::error_code error;
  size_ = std::filesystem::file_size(path_, error);
  if (error) {
    refuse(error.message());
  }
  stream_.open(path_, std::ios::binary);
  if (!stream_) {
    refuse(std::generic_category().message(errno));
  }
}

std::string TensorFile::text(uint64_t offset, uint64_t length) {
  require(offset, length);
  std::string text(length, '\0');
  read(offset, length, text.data());
  return text;
}

uint64_t TensorFile::number(uint64_t offset, int bytes) {
  require(offset, bytes);
  uint64_t number = 0;
  read(offset, bytes, &number);
  return number;
}

Tensor TensorFile::tensor(uint64_t offset, DType dtype, std::span<const int64_t> shape) {
  // Strides must not overflow either, so an empty axis counts as 1 here.
  int64_t span_bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(span_bytes, std::max<int64_t>(size, 1), &span_bytes)) {
      refuse(fmt::format("no tensor has the shape {}", describe(shape)));
    }
  }
  const int64_t bytes = count_elements(shape) * size_of(dtype);
  require(offset, bytes);
  Tensor tensor = empty_tensor(kHost, dtype, shape);
  read(offset, bytes, tensor.data());
  return tensor;
}

void TensorFile::refuse(std::string_view reason) const {
  fail("cannot read '{}' as {}: {}.", path_.string(), format_, reason);
}

void TensorFile::require(uint64_t offset, uint64_t length) const {
  if (offset > size_ || length > size_ - offset) {
    refuse(fmt::format("it is truncated or of another kind, with {} bytes where {} are expected at offset {}",
                       size_, length, offset));
  }
}

void TensorFile::read(uint64_t offset, uint64_t length, void* destination) {
  stream_.seekg(static_cast<std::streamoff>(offset));
  if (!stream_.read(static_cast<char*>(destination), static_cast<std::streamsize>(length))) {
    refuse("reading it failed");
  }
}

}  // namespace castiron::cli
