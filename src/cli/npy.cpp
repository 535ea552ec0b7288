#include "cli/npy.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cli/tensor_file.h"

namespace castiron::cli {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  DType dtype;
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

Header parse_header(const TensorFile& file, const std::string& text) {
  static const std::map<std::string, DType> dtypes = {
      {"|b1", DType::Bool},    {"|u1", DType::UInt8},     {"|i1", DType::Int8},       {"<i2", DType::Int16},
      {"<i4", DType::Int32},   {"<i8", DType::Int64},     {"<f2", DType::Float16},    {"<f4", DType::Float32},
      {"<f8", DType::Float64}, {"<c8", DType::Complex64}, {"<c16", DType::Complex128}};
  try {
    const auto header = nlohmann::json::parse(as_json(text));
    const auto descr = header.at("descr").get<std::string>();
    if (!dtypes.contains(descr)) {
      file.refuse(
          fmt::format("its dtype '{}' is not a little-endian bool or number that Castiron has", descr));
    }
    return {dtypes.at(descr), header.at("fortran_order").get<bool>(),
            header.at("shape").get<std::vector<int64_t>>()};
  } catch (const nlohmann::json::exception& error) {
    file.refuse(fmt::format("its header does not describe a plain array ({})", error.what()));
  }
}

Tensor reverse_axes(const Tensor& tensor) {
  std::vector<int64_t> shape(tensor.shape().rbegin(), tensor.shape().rend());
  std::vector<int64_t> strides(tensor.strides().rbegin(), tensor.strides().rend());
  DLTensor view = tensor;
  view.shape = shape.data();
  view.strides = strides.data();
  return {view, std::make_shared<Tensor>(tensor)};
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  TensorFile file(path, "a .npy file");
  if (file.text(0, kMagic.size()) != kMagic) {
    file.refuse("it does not start as one does");
  }
  const uint64_t version = file.number(kMagic.size(), 1);
  if (version < 1 || version > 3) {
    file.refuse(fmt::format("it has version {}, and Castiron reads 1 to 3", version));
  }

  const uint64_t length_offset = kMagic.size() + 2;
  const int length_bytes = version == 1 ? 2 : 4;
  const uint64_t header_offset = length_offset + length_bytes;
  const uint64_t header_length = file.number(length_offset, length_bytes);
  Header header = parse_header(file, file.text(header_offset, header_length));

  if (header.fortran_order) {
    std::ranges::reverse(header.shape);
  }
  const Tensor stored = file.tensor(header_offset + header_length, header.dtype, header.shape);
  return header.fortran_order ? reverse_axes(stored) : stored;
}

}  // namespace castiron::cli
