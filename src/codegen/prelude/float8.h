// The two 8-bit float formats, converted in software so that every target has them.
#pragma once

#include "codegen/prelude/types.h"

/// E5M2 follows IEEE 754. E4M3 has no infinity, and gives that code's neighbours to larger numbers.
template <int kFractionBits>
struct Float8 {
  static constexpr bool kHasInfinity = kFractionBits == 2;
  static constexpr int kBias = kHasInfinity ? 15 : 7;
  static constexpr UInt32 kSign = 0x80;
  static constexpr UInt32 kNaN = 0x7f;
  static constexpr UInt32 kFirstNotFinite = kHasInfinity ? 0x7c : kNaN;
  static constexpr int kDroppedBits = 23 - kFractionBits;
  static constexpr UInt32 kRebias = (127 - kBias) << 23;
  static constexpr float kSmallest = 1.0F / (1 << (kBias - 1 + kFractionBits));

  UInt8 bits;

  static Float8 from(float x) {
    const UInt32 magnitude = same_bits<UInt32>(x) & 0x7fffffff;
    constexpr UInt32 kHalfUnit = 1 << (kDroppedBits - 1);
    UInt32 code = (magnitude - kRebias + kHalfUnit - 1 + ((magnitude >> kDroppedBits) & 1)) >> kDroppedBits;
    if (magnitude < kRebias + (1 << 23)) {
      constexpr float kRounder = kSmallest * 0x1p23F;  // Floats from here on are kSmallest apart.
      code = same_bits<UInt32>(same_bits<float>(magnitude) + kRounder) - same_bits<UInt32>(kRounder);
    }
    code = x != x ? kNaN : (code > kFirstNotFinite ? kFirstNotFinite : code);
    return {static_cast<UInt8>(code | ((same_bits<UInt32>(x) >> 24) & kSign))};
  }
};

using Float8E4M3 = Float8<3>;
using Float8E5M2 = Float8<2>;

template <int kFractionBits>
float widen(Float8<kFractionBits> stored) {
  using Format = Float8<kFractionBits>;
  const UInt32 code = stored.bits & ~Format::kSign;
  float magnitude = same_bits<float>((code << Format::kDroppedBits) + Format::kRebias);
  if (code < (1 << kFractionBits)) {
    magnitude = static_cast<float>(code) * Format::kSmallest;
  } else if (code >= Format::kFirstNotFinite) {
    magnitude = code == Format::kFirstNotFinite && Format::kHasInfinity ? infinity() : not_a_number();
  }
  return (stored.bits & Format::kSign) != 0 ? -magnitude : magnitude;
}
