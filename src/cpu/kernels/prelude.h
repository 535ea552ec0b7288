// What generated CPU kernels are compiled against.
#pragma once

#include "codegen/prelude/types.h"
#include "cpu/kernels/math.h"

using Index = Int64;

struct Status {
  int worst = 0;

  bool is_ok() const { return worst == 0; }

  void check(bool holds, Fault fault) {
    const int code = holds ? 0 : static_cast<int>(fault);
    worst = code > worst ? code : worst;
  }
};

/// Hides where an index came from. GCC 12 vectorises a gather whose index is a widened bool wrongly. This
/// costs a bare gather of single elements about 15%, and those of rows, or with arithmetic around them,
/// nothing.
inline Int64 as_position(Int64 index) {
  asm("" : "+r"(index));
  return index;
}

// The half types are converted with integer arithmetic, which vectorises on every processor.

inline float widen(BFloat16 stored) {
  return float_from(UInt32{stored.bits} << 16);
}

inline BFloat16 to_bfloat16(float x) {
  constexpr UInt32 kNaN = 0x7fc0;
  const UInt32 bits = bits_of(x);
  const UInt32 rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return {static_cast<UInt16>(x != x ? kNaN : rounded)};
}

constexpr UInt32 kHalfSign = 0x8000;
constexpr UInt32 kHalfInfinity = 0x7c00;
constexpr UInt32 kHalfSmallestNormal = 0x0400;
constexpr UInt32 kHalfRebias = (127 - 15) << 23;
constexpr int kHalfDroppedBits = 13;

inline float widen(Half stored) {
  const UInt32 magnitude = stored.bits & ~kHalfSign;
  const UInt32 normal = (magnitude << kHalfDroppedBits) + (magnitude >= kHalfInfinity ? 2 : 1) * kHalfRebias;
  const UInt32 subnormal = bits_of(static_cast<float>(static_cast<Int32>(magnitude)) * 0x1p-24F);
  return float_from((magnitude < kHalfSmallestNormal ? subnormal : normal) |
                    ((stored.bits & kHalfSign) << 16));
}

inline Half to_half(float x) {
  constexpr UInt32 kNaN = 0x7e00;
  const float magnitude = op::abs(x);
  const UInt32 bits = bits_of(magnitude);
  const UInt32 normal = (bits - kHalfRebias + 0xfff + ((bits >> kHalfDroppedBits) & 1)) >> kHalfDroppedBits;
  // Floats from 0.5 up are spaced as subnormal halves are, so this addition does the rounding.
  const UInt32 subnormal = bits_of(magnitude + 0.5F) - bits_of(0.5F);
  const UInt32 finite = magnitude < 0x1p-14F ? subnormal : normal;
  const UInt32 result = x != x ? kNaN : (magnitude >= 0x1p16F ? kHalfInfinity : finite);
  return {static_cast<UInt16>(result | ((bits_of(x) >> 16) & kHalfSign))};
}

/// Combines element(0) to element(length - 1). The order is spelled out, rather than left to the vectoriser,
/// so that the result does not depend on the compiler or on addresses.
template <class Total, class Combine, class Element>
Total reduce_row(Index length, Total identity, Combine combine, Element element) {
  constexpr int kLanes = 32;
  Total lanes[kLanes];
  for (Total& lane : lanes) {
    lane = identity;
  }
  const auto take = [&](Index start, Index count) {
#pragma GCC unroll 1
    for (Index lane = 0; lane < count; ++lane) {
      lanes[lane] = combine(lanes[lane], static_cast<Total>(element(start + lane)));
    }
  };
  const Index whole = length - length % kLanes;
  for (Index start = 0; start < whole; start += kLanes) {
    take(start, kLanes);
  }
  take(whole, length - whole);

#pragma GCC unroll 5
  for (int half = kLanes / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) {
      lanes[lane] = combine(lanes[lane], lanes[lane + half]);
    }
  }
  return lanes[0];
}

#include "codegen/prelude/ops.h"
