// What the sm_90 kernels of sparse attention share. The rows of a product are 64 heads of one query, and its
// columns are the keys of some of the query's slots.
#pragma once

#include "cuda/kernels/routine_sm90.cuh"
#include "cuda/kernels/slot_tiles.cuh"

constexpr int kGatheredRows = 64;

/// A queue of the rows of `kv` that some slots name, which a whole warpgroup fills. An empty slot's is zero.
template <int kWidth, int kStages>
struct GatherQueue : HeadQueue<kGatheredRows, kWidth, kStages> {
  void initialize(int consumer_warps) const {
    HeadQueue<kGatheredRows, kWidth, kStages>::initialize(consumer_warps, /*producers=*/kWarpgroupSize);
  }

  template <class Call>
  __forceinline__ void push(const Call& call, HeadTile tile, int first_slot) {
    constexpr int kChunks = kTileRowBytes / 16;
    constexpr int kRowsAtOnce = kWarpgroupSize / kChunks;
    const int first_row = threadIdx.x % kWarpgroupSize / kChunks;
    const int chunk = threadIdx.x % kChunks;
    int own_keys[kGatheredRows / kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kGatheredRows / kRowsAtOnce; ++i) {
      own_keys[i] = key_in_slot(call, tile, first_slot + first_row + i * kRowsAtOnce);
    }

    this->emptied().wait(this->parity ^ 1);
    const UInt32 first_chunk = this->tile() + first_row * kTileRowBytes + (chunk ^ first_row % 8) * 16;
#pragma unroll
    for (int i = 0; i < kGatheredRows / kRowsAtOnce; ++i) {
      const auto* source = call.kv.address(op::maximum(own_keys[i], 0), chunk * 8);
#pragma unroll
      for (int panel = 0; panel < panels_for(kWidth); ++panel) {
        const UInt32 destination = first_chunk + i * kRowsAtOnce * kTileRowBytes + panel * this->kPanelBytes;
        copy_16_bytes(__cvta_shared_to_generic(destination), source + panel * kPanelColumns,
                      own_keys[i] >= 0);
      }
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(this->filled().address)
                 : "memory");
    this->advance();
  }

  void wait() const {
    this->filled().wait(this->parity);
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
};

inline int own_head(HeadTile tile, int warp, int half) {
  return tile.first_head + warp % kWarpgroupWarps * kWarpRows + row_in_warp(half);
}

template <class Tiles, class Visit>
__forceinline__ void for_each_head_tile(const Tiles& tiles, Visit visit) {
#pragma unroll 1
  for (int number = blockIdx.x; number < tiles.count(); number += gridDim.x) {
    visit(tiles.at(number));
  }
}

/// Starts a tile's rows of a tensor of [queries, heads, width] on their way to L2.
template <class Tiles, class T>
__forceinline__ void prefetch_heads(const Tiles& tiles, int number, const T& tensor) {
  const int heads = op::minimum<int>(tensor.sizes[1] - tiles.first_head_of(number), kWarpgroupRows);
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(
                   tensor.address(tiles.query_of(number), tiles.first_head_of(number))),
               "r"(heads * int{T::kWidth * sizeof(typename T::Element)}));
}

/// The producer's loop. The heads' buffers come free later than the first stage of keys, and so are loaded
/// after it. The tensor cores wait for that load, so its `tensors` are brought to L2 a few steps before.
template <int kStepsAhead, class Tiles, class Queue, class LoadHeads, class... Tensors>
__forceinline__ void gather_all_slots(const Tiles& tiles, Queue& kv, int warp, LoadHeads load_heads,
                                      const Tensors&... tensors) {
  for_each_head_tile(tiles, [&](HeadTile tile) {
    const int next = tile.number + gridDim.x;
    const int prefetching_slot =
        op::maximum((tile.slots - 1) / kGatheredRows - kStepsAhead, 0) * kGatheredRows;
#pragma unroll 1
    for (int slot = 0; slot < tile.slots; slot += kGatheredRows) {
      kv.push(tiles.call, tile, slot);
      if (slot == 0 && warp == 0) {
        load_heads(Place{tile.query, 0, tile.first_head});
      }
      if (slot == prefetching_slot && next < tiles.count() && warp == 1 && is_elected()) {
        (prefetch_heads(tiles, next, tensors), ...);
      }
    }
  });
  commit_copies();
  wait_for_copies<0>();
}
