#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace castiron {

enum class DType : uint8_t { Bool, UInt8, Int8, Int16, Int32, Int64, Float16, BFloat16, Float32, Float64 };

/// PyTorch's name without the prefix: "float16".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

/// Bytes in one element.
int size_of(DType dtype);

constexpr bool is_float(DType dtype) {
  return dtype >= DType::Float16;
}

constexpr bool is_half(DType dtype) {
  return dtype == DType::Float16 || dtype == DType::BFloat16;
}

/// The type that arithmetic on `dtype` is done in.
constexpr DType compute_type(DType dtype) {
  return is_half(dtype) ? DType::Float32 : dtype;
}

}  // namespace castiron
