#include "base/dtype.h"

#include <array>

namespace castiron {
namespace {

struct DTypeFacts {
  DType dtype;
  std::string_view name;
  int bytes;
};

// In the enum's order.
constexpr std::array<DTypeFacts, 14> kDTypes{{
    {DType::Bool, "bool", 1},
    {DType::UInt8, "uint8", 1},
    {DType::Int8, "int8", 1},
    {DType::Int16, "int16", 2},
    {DType::Int32, "int32", 4},
    {DType::Int64, "int64", 8},
    {DType::Float8E4M3, "float8_e4m3fn", 1},
    {DType::Float8E5M2, "float8_e5m2", 1},
    {DType::Float16, "float16", 2},
    {DType::BFloat16, "bfloat16", 2},
    {DType::Float32, "float32", 4},
    {DType::Float64, "float64", 8},
    {DType::Complex64, "complex64", 8},
    {DType::Complex128, "complex128", 16},
}};

}  // namespace

std::string_view name_of(DType dtype) {
  return kDTypes.at(static_cast<size_t>(dtype)).name;
}

std::optional<DType> dtype_named(std::string_view name) {
  for (const DTypeFacts& facts : kDTypes) {
    if (facts.name == name) {
      return facts.dtype;
    }
  }
  return std::nullopt;
}

int size_of(DType dtype) {
  return kDTypes.at(static_cast<size_t>(dtype)).bytes;
}

}  // namespace castiron
