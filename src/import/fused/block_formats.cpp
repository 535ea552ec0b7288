#include "import/fused/block_formats.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/error.h"

namespace castiron::aten {
namespace {

constexpr double kLargestE4M3 = 448;
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

constexpr int kMantissaBits = 23;
constexpr int kMantissaMask = (1 << kMantissaBits) - 1;
constexpr int kSmallestE8M0Bits = 1 << (kMantissaBits - 1);  // 2^-127 is subnormal in float32.
constexpr int kLargestE8M0 = 254;
constexpr int kE8M0NaN = 255;

constexpr int kE2M1Sign = 8;
constexpr int kE2M1Magnitude = 7;
constexpr int kNibbleBits = 4;
constexpr int kNibbleMask = 15;

Value shifted_left(const Value& x, int bits) {
  return ir::elementwise(ScalarOp::ShiftLeft, {x, constant_like(x, bits)});
}

Value shifted_right(const Value& x, int bits) {
  return ir::elementwise(ScalarOp::ShiftRight, {x, constant_like(x, bits)});
}

Value saturated(const Value& x, double largest, DType dtype) {
  // The sign of a NaN differs between processors.
  return ir::cast(where(is_nan(x), constant_like(x, kNotANumber), clamp(x, -largest, largest)), dtype);
}

/// Rounds up to a power of two.
Value to_e8m0(const Value& x) {
  const Value bits = ir::bitcast(where(is_nan(x), constant_like(x, 0), x), DType::Int32);
  const Value exponent =
      minimum(shifted_right(bits + kMantissaMask, kMantissaBits), constant_like(bits, kLargestE8M0));
  const Value finite =
      where(less_equal(bits, constant_like(bits, kSmallestE8M0Bits)), constant_like(bits, 0), exponent);
  return ir::cast(where(is_nan(x), constant_like(bits, kE8M0NaN), finite), DType::UInt8);
}

Value from_e8m0(const Value& byte) {
  const Value exponent = ir::cast(byte, DType::Int32);
  const Value bits =
      maximum(shifted_left(exponent, kMantissaBits), constant_like(exponent, kSmallestE8M0Bits));
  return where(equal(exponent, constant_like(exponent, kE8M0NaN)), ir::constant(kNotANumber, DType::Float32),
               ir::bitcast(bits, DType::Float32));
}

/// Codes 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6. NaN has none, and becomes 0: its block's scale keeps it.
Value to_e2m1(const Value& value) {
  const Value x = where(is_nan(value), constant_like(value, 0), value);
  const Value size = abs(x);
  // The code as a piecewise linear function. Even codes are the ones with an even mantissa.
  const auto rounded = [](const Value& steps) { return ir::elementwise(ScalarOp::Round, {steps}); };
  const Value code = where(less(size, constant_like(x, 2)), rounded(size * 2),
                           where(less(size, constant_like(x, 4)), rounded(size) + 2,
                                 minimum(rounded(size * 0.5) + 4, constant_like(x, kE2M1Magnitude))));
  const Value sign =
      where(is_negative(ir::bitcast(x, DType::Int32)), constant_like(x, kE2M1Sign), constant_like(x, 0));
  return ir::cast(code + sign, DType::UInt8);
}

/// The code's bits, put at the bottom of a float16's exponent, are its value over 2^14.
Value from_e2m1(const Value& byte) {
  const Value code = ir::cast(byte, DType::Int16);
  const Value bits = shifted_left(code & constant_like(code, kE2M1Sign), 12) |
                     shifted_left(code & constant_like(code, kE2M1Magnitude), 9);
  return ir::widen(ir::bitcast(bits, DType::Float16)) * 0x1p14;
}

}  // namespace

const BlockFormat& BlockFormat::named(std::string_view name) {
  static constexpr std::array<BlockFormat, 4> kFormats{{
      {"mxfp8", DType::Float8E4M3, kLargestE4M3, 32, false},
      {"mxfp8_e5m2", DType::Float8E5M2, 57344, 32, false},
      {"mxfp4", DType::UInt8, 6, 32, false},
      {"nvfp4", DType::UInt8, 6, 16, true},
  }};
  const auto* format = std::ranges::find(kFormats, name, &BlockFormat::name);
  if (format == kFormats.end()) {
    fail("there is no block format named '{}'", name);
  }
  return *format;
}

Value global_factor(const Value& largest, const BlockFormat& format) {
  const Value factor = minimum(kLargestE4M3 * format.largest_element / largest,
                               constant_like(largest, std::numeric_limits<float>::max()));
  const Value is_degenerate = less_equal(largest, constant_like(largest, 0)) | is_zero(factor);
  return where(is_degenerate, constant_like(largest, 1), factor);
}

Value encode_scale(const Value& largest, const Value& factor, const BlockFormat& format) {
  if (format.has_global_scale) {
    return saturated(largest * (factor / format.largest_element), kLargestE4M3, DType::Float8E4M3);
  }
  return to_e8m0(largest * (1 / constant_like(largest, format.largest_element)));
}

Value decode_scale(const Value& scale, const BlockFormat& format) {
  return format.has_global_scale ? ir::widen(scale) : from_e8m0(scale);
}

Value encode_element(const Value& x, const BlockFormat& format) {
  return format.is_four_bits() ? to_e2m1(x) : saturated(x, format.largest_element, format.element_dtype);
}

Value decode_element(const Value& element, const BlockFormat& format) {
  return format.is_four_bits() ? from_e2m1(element) : ir::widen(element);
}

Value packed(const Value& elements, int axis, const BlockFormat& format) {
  if (!format.is_four_bits()) {
    return elements;
  }
  const Expr bytes = ceil_div(elements.size(axis), 2);
  const Value even = ir::pad(elements, axis, 0, 2 * bytes - elements.size(axis), constant_like(elements, 0));
  return ir::slice(even, axis, 0, bytes, 2) | shifted_left(ir::slice(even, axis, 1, bytes, 2), kNibbleBits);
}

Value unpacked(const Value& data, int axis, const BlockFormat& format) {
  if (!format.is_four_bits()) {
    return data;
  }
  const Shape shape = splice(data.shape(), axis, 1, {2 * data.size(axis)});
  Shape index = coordinates_of(shape);
  const Value shift = ir::cast(ir::iota(mod(index[axis], 2) * kNibbleBits, shape), DType::UInt8);
  index[axis] = floor_div(index[axis], 2);
  const Value code = ir::elementwise(ScalarOp::ShiftRight, {ir::reindex(data, shape, index), shift});
  return code & constant_like(code, kNibbleMask);
}

}  // namespace castiron::aten
