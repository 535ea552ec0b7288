#include "cli/npy.h"

#include <algorithm>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/limits.h"
#include "runtime/device.h"
#include "runtime/tensor_file.h"

namespace castiron::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
/// A plain array's header is a line of text, so version 1's limit is ample.
constexpr uint64_t kLongestHeader = 65535;

struct Header {
  DType dtype;
  bool big_endian;
  bool fortran_order;
  std::vector<int64_t> shape;
};

/// The header is a Python literal, {'descr': '<f4', 'fortran_order': False, 'shape': (3,), }, which differs
/// from JSON only in spelling.
std::string as_json(std::string text) {
  std::erase(text, ' ');
  static const std::vector<std::pair<std::string_view, std::string_view>> spellings = {
      {"'", "\""}, {"(", "["}, {")", "]"}, {",]", "]"}, {",}", "}"}, {"True", "true"}, {"False", "false"}};
  for (const auto& [python, json] : spellings) {
    for (size_t at = text.find(python); at != std::string::npos; at = text.find(python, at + json.size())) {
      text.replace(at, python.size(), json);
    }
  }
  return text;
}

Header parse_header(std::string_view text) {
  static const std::map<std::string, DType> dtypes = {
      {"b1", DType::Bool},    {"u1", DType::UInt8},     {"i1", DType::Int8},       {"i2", DType::Int16},
      {"i4", DType::Int32},   {"i8", DType::Int64},     {"f2", DType::Float16},    {"f4", DType::Float32},
      {"f8", DType::Float64}, {"c8", DType::Complex64}, {"c16", DType::Complex128}};
  if (text.size() > kLongestHeader) {
    fail("its header has {} bytes, and the limit is {}", text.size(), kLongestHeader);
  }
  const std::string json = as_json(std::string(text));
  check_json_limits(json);
  try {
    const auto header = nlohmann::json::parse(json);
    const auto descr = header.at("descr").get<std::string>();
    const auto dtype = descr.find_first_of("<>|") == 0 ? dtypes.find(descr.substr(1)) : dtypes.end();
    if (dtype == dtypes.end()) {
      fail("its dtype '{}' is not a bool or number that Castiron has", descr);
    }
    return {dtype->second, descr.front() == '>', header.at("fortran_order").get<bool>(),
            header.at("shape").get<std::vector<int64_t>>()};
  } catch (const nlohmann::json::exception& error) {
    fail("its header does not describe a plain array ({})", error.what());
  }
}

Tensor with_bytes_swapped(const Tensor& tensor, DType dtype) {
  const int number_bytes = size_of(dtype) / (tensor.dtype().code == kDLComplex ? 2 : 1);
  Tensor swapped = empty_tensor(kHost, dtype, tensor.shape());
  const std::span<const std::byte> from = footprint(tensor);
  const std::span<std::byte> to = footprint(swapped);
  for (size_t offset = 0; offset < from.size(); offset += number_bytes) {
    std::ranges::reverse_copy(from.subspan(offset, number_bytes), &to[offset]);
  }
  return swapped;
}

Tensor reverse_axes(const Tensor& tensor) {
  std::vector<int64_t> shape(tensor.shape().rbegin(), tensor.shape().rend());
  std::vector<int64_t> strides(tensor.strides().rbegin(), tensor.strides().rend());
  DLTensor view = tensor;
  view.shape = shape.data();
  view.strides = strides.data();
  return {view, std::make_shared<Tensor>(tensor)};
}

Tensor read_array(const TensorFile& file) {
  if (file.text(0, kMagic.size()) != kMagic) {
    fail("it does not start as one does");
  }
  const uint64_t version = file.number(kMagic.size(), 1);
  if (version < 1 || version > 3) {
    fail("it has version {}, and Castiron reads 1 to 3", version);
  }

  const uint64_t length_offset = kMagic.size() + 2;
  const int length_bytes = version == 1 ? 2 : 4;
  const uint64_t header_offset = length_offset + length_bytes;
  const uint64_t header_length = file.number(length_offset, length_bytes);
  Header header = parse_header(file.text(header_offset, header_length));

  if (header.fortran_order) {
    std::ranges::reverse(header.shape);
  }
  const Tensor stored = file.tensor(header_offset + header_length, header.dtype, header.shape);
  const Tensor native = header.big_endian ? with_bytes_swapped(stored, header.dtype) : stored;
  return header.fortran_order ? reverse_axes(native) : native;
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  std::optional<Tensor> array;
  read_tensor_file(path, "a .npy file", [&](const TensorFile& file) { array = read_array(file); });
  return array.value();
}

}  // namespace castiron::cli
