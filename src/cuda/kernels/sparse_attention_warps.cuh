// Sparse attention on any GPU, for 32 heads and 32 slots at a time: see slot_warps.cuh.
#pragma once

#include "cuda/kernels/slot_warps.cuh"
#include "cuda/kernels/sparse_statistics.cuh"

template <int kSharedBytes, class Call>
__forceinline__ void sparse_attention_on_warps(const Call& call) {
  constexpr int kGroups = 2;
  constexpr int kSlots = 32;
  constexpr int kOwnColumns = decltype(Call::out)::kWidth / kBlockWarps;
  struct Memory {
    SlotRows<decltype(Call::q), kGroups * kWarpRows> q;
    SlotRows<decltype(Call::kv), kSlots> kv;
    TradedProducts products;
  };
  Memory& memory = shared_memory<Memory, kSharedBytes>();
  const int warp = warp_in_block();
  wait_for_previous_kernel();
  const HeadTile tile = HeadTiles<kGroups * kWarpRows, Call>{call}.at(blockIdx.x);
  memory.q.start_loading_heads(call.q, tile);

  OnlineSoftmax softmax[kGroups];
  float mixed[kGroups][kOwnColumns / 2] = {};
#pragma unroll 1
  for (int slot = 0; slot < tile.slots; slot += kSlots) {
    memory.kv.start_loading_keys(call, call.kv, tile, slot);
    const FilledSlots<kSlots> filled(call, tile, slot);
    wait_for_rows();
    memory.products.offer(memory.q, warp / 2 * kWarpRows, memory.kv, warp % 2 * kWarpRows);
    __syncthreads();

    UInt32 weights[kGroups][kSlots / 4];
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      float scores[kSlots / 2];
      memory.products.take(2 * group, scores);
      const float scale = add_bias(scores, Call::kScale, false, [](int) { return 0.0F; });
      filled.set_empty_to(-infinity(), scores);
      softmax[group].weigh(scores, scale);
      softmax[group].rescale(mixed[group]);
      pack_weights<typename decltype(Call::q)::Element>(scores, weights[group]);
    }
    add_mixed(mixed, weights, memory.kv, warp * kOwnColumns);
    __syncthreads();
  }

#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = head_in(tile, group, half);
      const float factor = finish_row(call, tile.query, head, softmax[group], half, /*stores=*/warp == 0);
      store_row(mixed[group], half, factor, call.out.address(tile.query, head, warp * kOwnColumns),
                head < call.q.sizes[1]);
    }
  }
}
