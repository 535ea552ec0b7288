// MXFP8, MXFP4 and NVFP4: a value is its element, times its block's scale, times any global scale.
#pragma once

#include <string_view>

#include "import/aten/formulas.h"

namespace castiron::aten {

struct BlockFormat {
  std::string_view name;
  DType element_dtype;  ///< UInt8 holds an E2M1 code.
  double largest_element;
  int block;
  bool has_global_scale;  ///< Its block scales are then E4M3, and otherwise E8M0 in a uint8.

  bool is_four_bits() const { return element_dtype == DType::UInt8; }

  static const BlockFormat& named(std::string_view name);
};

// Magnitudes and factors are float32.

/// What NVFP4 multiplies a tensor by first, given its largest magnitude. The global scale is the inverse.
Value global_factor(const Value& largest, const BlockFormat& format);

/// The stored scale of a block with this largest magnitude. `factor` is the above, or null.
Value encode_scale(const Value& largest, const Value& factor, const BlockFormat& format);
Value decode_scale(const Value& scale, const BlockFormat& format);

/// Rounds to nearest even, and saturates.
Value encode_element(const Value& x, const BlockFormat& format);
Value decode_element(const Value& element, const BlockFormat& format);

/// Two 4-bit codes to a byte along `axis`, the first in the low half. Other elements stay as they are.
Value packed(const Value& elements, int axis, const BlockFormat& format);
Value unpacked(const Value& data, int axis, const BlockFormat& format);

}  // namespace castiron::aten
