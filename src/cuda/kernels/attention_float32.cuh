// Float32 products on tensor cores. Each operand is split into a TF32 number and a remainder, and three of
// the four products between those are summed, which is as accurate as float32.
#pragma once

#include "cuda/kernels/ampere.cuh"

template <int kCount>
struct SplitFloats {
  UInt32 rounded[kCount];
  UInt32 remainders[kCount];

  explicit SplitFloats(const UInt32* floats) {
    constexpr UInt32 kLastPlace = 1 << 13;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      rounded[i] = (floats[i] + kLastPlace / 2) & ~(kLastPlace - 1);
      remainders[i] = __float_as_uint(__uint_as_float(floats[i]) - __uint_as_float(rounded[i]));
    }
  }
};

inline void multiply_add_tf32(float* sums, const UInt32* a, const UInt32* b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/// Half as deep as for the half types, so that fragments lie in the same bytes.
template <>
inline void multiply_add<float>(float* sums, const Fragments& a, const UInt32* b) {
  const SplitFloats<4> left(a.registers);
  const SplitFloats<2> right(b);
  // Tensor cores truncate their sums, so a running total inside them would drift towards zero.
  float products[4] = {};
  multiply_add_tf32(products, left.remainders, right.rounded);
  multiply_add_tf32(products, left.rounded, right.remainders);
  multiply_add_tf32(products, left.rounded, right.rounded);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    sums[i] += products[i];
  }
}

/// Adds a warp's weights times its values to `mixed`. A sum may take its keys in any order, so each lane uses
/// the two that it has weights for.
template <int kCount, class ValueTile>
__forceinline__ void mix_floats(float* mixed, const float (&weights)[kCount], const ValueTile& v,
                                int first_key) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const float* w = weights + i;
    const Fragments a{
        {__float_as_uint(w[0]), __float_as_uint(w[2]), __float_as_uint(w[1]), __float_as_uint(w[3])}};
    const int key = first_key + i * 2 + lane % 4 * 2;
#pragma unroll
    for (int column = 0; column < ValueTile::kColumns; column += 8) {
      const UInt32 b[] = {__float_as_uint(v.rows[key][column + lane / 4]),
                          __float_as_uint(v.rows[key + 1][column + lane / 4])};
      multiply_add<float>(mixed + column / 2, a, b);
    }
  }
}
