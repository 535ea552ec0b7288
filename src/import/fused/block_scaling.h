// Quantising to a block format, and expanding from one.
#pragma once

#include "import/fused/block_formats.h"
#include "import/fused/block_layout.h"

namespace castiron::aten {

struct Quantized {
  Value elements;      ///< Not packed.
  Value scales;        ///< Plain.
  Value global_scale;  ///< 0-d, or null if the format has none.
};

Quantized quantize(const Value& x, const BlockFormat& format, const BlockLayout& layout);

/// Each element times its block's scale, in float32. Short of overflow and underflow, bfloat16 holds it
/// exactly.
Value expand(const Value& elements, const Value& scales, const BlockFormat& format,
             const BlockLayout& layout);

}  // namespace castiron::aten
