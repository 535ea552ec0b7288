// The format is a 64-bit length, a JSON header of that length, and the tensors' bytes with no gaps.
#include <castiron/safetensors.h>

#include <algorithm>
#include <array>
#include <functional>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/limits.h"
#include "runtime/atomic_file.h"
#include "runtime/device.h"
#include "runtime/tensor_file.h"
#include "runtime/tensors.h"

namespace castiron {
namespace {

using Json = nlohmann::json;
using DTypeName = std::pair<DType, std::string_view>;

constexpr int kLengthBytes = 8;
constexpr std::array kDTypeNames = {DTypeName{DType::Bool, "BOOL"},
                                    DTypeName{DType::UInt8, "U8"},
                                    DTypeName{DType::Int8, "I8"},
                                    DTypeName{DType::Int16, "I16"},
                                    DTypeName{DType::Int32, "I32"},
                                    DTypeName{DType::Int64, "I64"},
                                    DTypeName{DType::Float16, "F16"},
                                    DTypeName{DType::BFloat16, "BF16"},
                                    DTypeName{DType::Float32, "F32"},
                                    DTypeName{DType::Float64, "F64"},
                                    DTypeName{DType::Float8E4M3, "F8_E4M3"},
                                    DTypeName{DType::Float8E5M2, "F8_E5M2"},
                                    DTypeName{DType::Complex64, "C64"}};

Tensor read_entry(const TensorFile& file, uint64_t data_offset, const std::string& name, const Json& entry) {
  const auto dtype_name = entry.at("dtype").get<std::string>();
  const auto* dtype = std::ranges::find(kDTypeNames, dtype_name, &DTypeName::second);
  if (dtype == kDTypeNames.end()) {
    fail("'{}' has the dtype {}, which Castiron lacks", name, dtype_name);
  }
  const auto [begin, end] = entry.at("data_offsets").get<std::pair<int64_t, int64_t>>();
  if (begin < 0 || end < begin) {
    fail("'{}' has the offsets {} to {}", name, begin, end);
  }
  Tensor tensor =
      file.tensor(data_offset + begin, dtype->first, entry.at("shape").get<std::vector<int64_t>>());
  if (std::cmp_not_equal(dense_bytes(tensor), end - begin)) {
    fail("'{}' has {} bytes, but its shape needs {}", name, end - begin, dense_bytes(tensor));
  }
  return tensor;
}

std::string_view dtype_name_of(const Tensor& tensor) {
  const auto* dtype = std::ranges::find(kDTypeNames, from_dlpack(tensor.dtype()), &DTypeName::first);
  if (dtype == kDTypeNames.end()) {
    fail("safetensors has no dtype for {}. Have the model return torch.view_as_real of it.",
         describe(tensor.dtype()));
  }
  return dtype->second;
}

NamedTensors read_entries(const TensorFile& file) {
  const std::string_view text = file.text(kLengthBytes, file.number(0, kLengthBytes));
  check_json_limits(text);
  NamedTensors tensors;
  try {
    const Json header = Json::parse(text);
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name != "__metadata__") {
        tensors.emplace(name, read_entry(file, kLengthBytes + text.size(), name, entry));
      }
    }
  } catch (const Json::exception& error) {
    fail("its header is malformed ({})", error.what());
  }
  return tensors;
}

}  // namespace

NamedTensors read_safetensors(const std::filesystem::path& path) {
  NamedTensors tensors;
  read_tensor_file(path, "safetensors", [&](const TensorFile& file) { tensors = read_entries(file); });
  return tensors;
}

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  // With the widest elements first and the header padded, every tensor is aligned for readers that map the
  // file.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::sort(ordered, std::greater(), [](const auto& each) { return each.second.dtype().bits; });

  Json header = Json::object();
  size_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const size_t end = offset + dense_bytes(tensor);
    header[name] = {
        {"dtype", dtype_name_of(tensor)}, {"shape", tensor.shape()}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');

  AtomicFile file(path);
  const uint64_t length = text.size();
  file.write(std::as_bytes(std::span(&length, 1)));
  file.write(text);
  for (const auto& [name, tensor] : ordered) {
    const Tensor dense = dense_on(kHost, tensor);
    file.write(footprint(dense));
  }
  file.commit();
}

}  // namespace castiron
