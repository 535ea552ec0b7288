#include "runtime/tensor_file.h"

#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/limits.h"
#include "runtime/tensors.h"

namespace castiron {

static_assert(std::endian::native == std::endian::little, "both formats are read and written in place");

std::string_view TensorFile::text(uint64_t offset, uint64_t length) const {
  const size_t size = file_.bytes.size();
  if (offset > size || length > size - offset) {
    fail("it is truncated or of another kind, with {} bytes where {} are expected at offset {}", size, length,
         offset);
  }
  return file_.text().substr(offset, length);
}

uint64_t TensorFile::number(uint64_t offset, int bytes) const {
  const std::string_view digits = text(offset, bytes);
  uint64_t number = 0;
  std::memcpy(&number, digits.data(), digits.size());
  return number;
}

Tensor TensorFile::tensor(uint64_t offset, DType dtype, std::span<const int64_t> shape) const {
  check_tensor_limits(shape, size_of(dtype));
  const std::span<const char> elements = text(offset, count_elements(shape) * size_of(dtype));
  return dense_tensor({file_.mapping, elements.data()}, kHost, dtype, shape);
}

void read_tensor_file(const std::filesystem::path& path, std::string_view format,
                      const std::function<void(const TensorFile&)>& read) {
  const TensorFile file(path);
  try {
    read(file);
  } catch (const Error& error) {
    fail("cannot read '{}' as {}: {}.", path.string(), format, error.what());
  }
}

}  // namespace castiron
