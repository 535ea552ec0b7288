// Where the warpgroups of sparse_backward_sm90.cuh leave their numbers.
#pragma once

#include "cuda/kernels/routine_sm90.cuh"

/// A number for each of 64 heads and 64 slots, as a tile in shared memory. A warp has the rows of its sums.
struct FactorTile {
  static constexpr int kBytes = kWarpgroupRows * kTileRowBytes;
  static constexpr int kPacked = kPanelColumns / 4;

  UInt32 tile;

  __forceinline__ void store(const UInt32 (&packed)[kPacked]) const {
#pragma unroll
    for (int i = 0; i < kPacked; i += 4) {
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address_of(i)),
                   "r"(packed[i]), "r"(packed[i + 1]), "r"(packed[i + 2]), "r"(packed[i + 3])
                   : "memory");
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  __forceinline__ void load(UInt32 (&packed)[kPacked]) const {
#pragma unroll
    for (int i = 0; i < kPacked; i += 4) {
      const Fragments loaded = load_fragments<false>(__cvta_shared_to_generic(address_of(i)));
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        packed[i + j] = loaded.registers[j];
      }
    }
  }

  /// Starts summing over the heads: each slot's factors times some columns of the heads' `rows`.
  template <class T, int kCount, class Rows>
  __forceinline__ void start_terms(float (&sums)[kCount], const Rows& rows, int column, bool adds) const {
#pragma unroll
    for (int head = 0; head < kWarpgroupRows; head += 16) {
      Wgmma<T, 2 * kCount>::of_transposed_tiles(sums, panels_descriptor(tile + head * kTileRowBytes, kBytes),
                                                columns_from(rows, head, column), adds || head > 0);
    }
  }

  __forceinline__ UInt32 address_of(int packed) const {
    const int row = threadIdx.x % kWarpgroupSize / kWarpSize * kWarpRows + team_lane() % kWarpRows;
    UInt32 first = tile + row * kTileRowBytes + (team_lane() / kWarpRows ^ row % 8) * 16;
    hide_from_compiler(first);  // Or every address is kept in a register between steps.
    return first ^ packed * 8;
  }
};
