// What the sm_90 kernels of sparse attention share. The rows of a product are 64 heads of one query, and its
// columns are the keys of some of the query's slots.
#pragma once

#include "cuda/kernels/routine_sm90.cuh"

/// A queue of the rows of `kv` that some slots name, which a whole warpgroup fills. An empty slot's is zero.
template <int kRows, int kWidth, int kStages>
struct GatherQueue : HeadQueue<kRows, kWidth, kStages> {
  /// Called by a whole warp.
  void initialize(int consumer_warps) const {
    if (team_lane() < kStages) {
      const GatherQueue own{{{this->tiles, this->barriers, team_lane()}}};
      own.filled().initialize(kWarpgroupSize);
      own.emptied().initialize(consumer_warps);
      publish_barriers();
    }
  }

  /// `slots` of the `keys` exist.
  template <class T>
  __forceinline__ void push(const T* kv, const int* keys, int slots) {
    constexpr int kChunks = kTileRowBytes / 16;
    constexpr int kRowsAtOnce = kWarpgroupSize / kChunks;
    const int first_row = threadIdx.x % kWarpgroupSize / kChunks;
    const int chunk = threadIdx.x % kChunks;
    int own_keys[kRows / kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
      const int slot = first_row + i * kRowsAtOnce;
      own_keys[i] = slot < slots ? keys[slot] : -1;
    }

    this->emptied().wait(this->parity ^ 1);
    const UInt32 first_chunk = this->tile() + first_row * kTileRowBytes + (chunk ^ first_row % 8) * 16;
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
      const T* source = kv + Int64{op::maximum(own_keys[i], 0)} * kWidth + chunk * 8;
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

/// Up to 64 heads of one query.
struct HeadTile {
  int number;
  int query;
  int first_head;
  int slots;  ///< Up to the last that is filled, but at least 1.

  Place place() const { return {query, 0, first_head}; }
  int own_head(int warp, int half) const {
    return first_head + warp % kWarpgroupWarps * kWarpRows + row_in_warp(half);
  }
};

template <class Call>
struct HeadTiles {
  const Call& call;

  int in_query() const { return static_cast<int>(divide_rounding_up(call.q.sizes[1], kWarpgroupRows)); }
  int count() const { return static_cast<int>(call.q.sizes[0]) * in_query(); }
  int query_of(int number) const { return natural_div(number, in_query()); }
  int first_head_of(int number) const { return natural_mod(number, in_query()) * kWarpgroupRows; }

  /// Starts a tile's rows of a tensor of [queries, heads, width] on their way to L2.
  template <class T>
  __forceinline__ void prefetch(int number, const T& tensor) const {
    const int heads = op::minimum<int>(call.q.sizes[1] - first_head_of(number), kWarpgroupRows);
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(
                     tensor.address(query_of(number), first_head_of(number))),
                 "r"(heads * int{T::kWidth * sizeof(typename T::Element)}));
  }
};

template <class Call, class Visit>
__forceinline__ void for_each_head_tile(const Call& call, Visit visit) {
  const HeadTiles<Call> tiles{call};
#pragma unroll 1
  for (int number = blockIdx.x; number < tiles.count(); number += gridDim.x) {
    const int slots = __shfl_sync(kWholeWarp, call.slot_counts.at(tiles.query_of(number)), 0);
    visit(HeadTile{number, tiles.query_of(number), tiles.first_head_of(number), op::maximum(slots, 1)});
  }
}

/// The producer's loop. The heads' buffers come free later than the first stage of keys, and so are loaded
/// after it. The tensor cores wait for that load, so its `tensors` are brought to L2 a few steps before.
template <int kSlots, class Call, class Queue, class LoadHeads, class... Tensors>
__forceinline__ void gather_all_slots(const Call& call, Queue& kv, int warp, LoadHeads load_heads,
                                      const Tensors&... tensors) {
  constexpr int kStepsAhead = 3;
  const HeadTiles<Call> tiles{call};
  for_each_head_tile(call, [&](HeadTile tile) {
    const int next = tile.number + gridDim.x;
    const int prefetching_slot = op::maximum((tile.slots - 1) / kSlots - kStepsAhead, 0) * kSlots;
#pragma unroll 1
    for (int slot = 0; slot < tile.slots; slot += kSlots) {
      kv.push(call.kv.data, call.keys.address(tile.query, slot), tile.slots - slot);
      if (slot == 0 && warp == 0) {
        load_heads(tile.place());
      }
      if (slot == prefetching_slot && next < tiles.count() && warp == 1 && is_elected()) {
        (tiles.prefetch(next, tensors), ...);
      }
    }
  });
  commit_copies();
  wait_for_copies<0>();
}

/// Which of some slots are filled. It loads when it is made: best while the products run, since the fence in
/// GatherQueue::wait would wait for the load.
template <int kSlots>
struct FilledSlots {
  int keys[kSlots / kWarpSize];

  template <class Call>
  __forceinline__ FilledSlots(const Call& call, HeadTile tile, int first) {
#pragma unroll
    for (int i = 0; i < kSlots / kWarpSize; ++i) {
      const int slot = first + i * kWarpSize + team_lane();
      keys[i] = slot < tile.slots ? call.keys.at(tile.query, slot) : -1;
    }
  }

  __forceinline__ void set_empty_to(float value, float (&sums)[kSlots / 2]) const {
#pragma unroll
    for (int word = 0; word < kSlots / kWarpSize; ++word) {
      const UInt32 empty = __ballot_sync(kWholeWarp, keys[word] < 0);
      if (empty != 0) {
        const UInt32 own = empty >> column_of(0);
#pragma unroll
        for (int i = 0; i < kWarpSize / 2; ++i) {
          float& sum = sums[word * kWarpSize / 2 + i];
          sum = (own & 1U << (i / 4 * 8 + i % 2)) != 0 ? value : sum;
        }
      }
    }
  }
};
