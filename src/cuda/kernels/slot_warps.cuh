// What the kernels over slots share on `mma.sync`. A block takes one tile of heads. In a step each warp takes
// 16 by 16 of the products. They trade those, and then each mixes a quarter of the columns.
#pragma once

#include "cuda/kernels/routine_warps.cuh"
#include "cuda/kernels/slot_tiles.cuh"

template <class Tensor, int kRows>
struct SlotRows : SharedRows<typename Tensor::Element, kRows, Tensor::kWidth> {
  __forceinline__ void start_loading_heads(const Tensor& tensor, HeadTile tile) {
    this->start_loading(tensor.address(tile.query, tile.first_head), Tensor::kWidth,
                        static_cast<int>(tensor.sizes[1]) - tile.first_head);
  }

  /// An empty slot's row is zero.
  template <class Call>
  __forceinline__ void start_loading_keys(const Call& call, const Tensor& tensor, HeadTile tile, int slot) {
    this->start_gathering(tensor.data, Tensor::kWidth,
                          [&](int row) { return key_in_slot(call, tile, slot + row); });
  }
};

struct TradedProducts {
  static constexpr int kCount = 8;

  float4 by_warp[kBlockWarps][kCount / 4][kWarpSize];

  /// Offers the products of 16 rows of `heads` with 16 of `keys`. The block must then synchronize.
  template <class Heads, class Keys>
  __forceinline__ void offer(const Heads& heads, int first_head, const Keys& keys, int first_key) {
    float sums[1][kCount] = {};
    add_products(sums, heads, first_head, keys, first_key);
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      by_warp[warp_in_block()][i / 4][team_lane()] = {sums[0][i], sums[0][i + 1], sums[0][i + 2],
                                                      sums[0][i + 3]};
    }
  }

  /// Those of one warp, or of several side by side.
  template <int kTaken>
  __forceinline__ void take(int first_warp, float (&sums)[kTaken]) const {
#pragma unroll
    for (int i = 0; i < kTaken; i += 4) {
      const float4 taken = by_warp[first_warp + i / kCount][i % kCount / 4][team_lane()];
      sums[i] = taken.x;
      sums[i + 1] = taken.y;
      sums[i + 2] = taken.z;
      sums[i + 3] = taken.w;
    }
  }
};

/// The head of a lane's row, in one of the tile's groups of 16.
inline int head_in(HeadTile tile, int group, int half) {
  return tile.first_head + group * kWarpRows + row_in_warp(half);
}
