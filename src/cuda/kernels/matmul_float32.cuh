// What a TF32 matmul does instead of wgmma where NVIDIA_TF32_OVERRIDE forbids that: the same sums in the same
// registers, from unrounded operands.
#pragma once

#include "cuda/kernels/matmul_epilogue.cuh"

inline float load_tile_element(UInt32 tile, int row, int k) {
  constexpr int kElementsInUnit = 4;  // The swizzle moves units of 16 bytes.
  const int swizzled = k ^ (row % 8 * kElementsInUnit);
  float element = 0;
  asm volatile("ld.shared.f32 %0, [%1];" : "=f"(element) : "r"(tile + row * kTileRowBytes + swizzled * 4));
  return element;
}

/// Adds the product of a warpgroup's rows of one tile and another tile to `sums`.
template <class Config>
__forceinline__ void multiply_step_exactly(TileSums<Config>& sums, UInt32 a, UInt32 b) {
  constexpr int kEightRowBytes = 8 * kTileRowBytes;
  const auto row =
      static_cast<int>(threadIdx.x % kWarpgroupSize / kWarpSize * 16 + threadIdx.x % kWarpSize / 4);
  const auto column = static_cast<int>(threadIdx.x % 4 * 2);
#pragma unroll 1
  for (int k = 0; k < Config::kDepthBytes / 4; ++k) {
    float left[Config::kSlabs][2];
#pragma unroll
    for (int slab = 0; slab < Config::kSlabs; ++slab) {
      left[slab][0] = load_tile_element(a + slab * kSlabRows * kTileRowBytes, row, k);
      left[slab][1] = load_tile_element(a + slab * kSlabRows * kTileRowBytes + kEightRowBytes, row, k);
    }
#pragma unroll
    for (int own = 0; own < Config::kTileColumns / 4; ++own) {
      const float right = load_tile_element(b + own / 2 * kEightRowBytes, column + own % 2, k);
#pragma unroll
      for (int own_row = 0; own_row < 2 * Config::kSlabs; ++own_row) {
        float& sum = sums[own_row / 2][own / 2 * 4 + own_row % 2 * 2 + own % 2];
        sum = fmaf(left[own_row / 2][own_row % 2], right, sum);
      }
    }
  }
  __syncwarp();
}
