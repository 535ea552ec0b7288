#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace castiron {

enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float8E4M3,
  Float8E5M2,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128,
};

/// PyTorch's name without the prefix: "float16".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

/// Bytes in one element.
int size_of(DType dtype);

constexpr bool is_float(DType dtype) {
  return dtype >= DType::Float8E4M3 && dtype <= DType::Float64;
}

constexpr bool is_float8(DType dtype) {
  return dtype == DType::Float8E4M3 || dtype == DType::Float8E5M2;
}

constexpr bool is_complex(DType dtype) {
  return dtype == DType::Complex64 || dtype == DType::Complex128;
}

/// The dtype of a complex number's parts; any other is its own.
constexpr DType real_type(DType dtype) {
  if (!is_complex(dtype)) {
    return dtype;
  }
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}

constexpr bool is_half(DType dtype) {
  return dtype == DType::Float16 || dtype == DType::BFloat16;
}

/// The type that arithmetic on `dtype` is done in.
constexpr DType compute_type(DType dtype) {
  return is_half(dtype) || is_float8(dtype) ? DType::Float32 : dtype;
}

}  // namespace castiron
