// What the kernels of block-sparse attention on tensor cores share.
#pragma once

#include "codegen/routines/block_lists.h"
#include "cuda/kernels/routine_fragments.cuh"

/// The first token of one of the tiles of kTokens of all batches and heads.
template <int kTokens>
__forceinline__ Place place_of_tile(int tile, Int64 heads, Int64 tokens) {
  const auto in_head = static_cast<int>(divide_rounding_up(tokens, kTokens));
  const int head = natural_div(tile, in_head);
  return {natural_div<int>(head, heads), natural_mod<int>(head, heads), natural_mod(tile, in_head) * kTokens};
}

inline Token token_at(Place first, int offset = 0) {
  return {first.batch, first.head, first.token + offset};
}

/// Calls `visit` with the range of each block that is listed for a query's. A whole warp calls it.
template <class Call, class Visit>
__forceinline__ void for_each_listed_block(const Call& call, Place query, Visit visit) {
  const int* ends = call.key_ends.address(query.batch, query.head, query.token / int{Call::kBlockSize});
  const auto slots = static_cast<int>(call.key_ends.sizes[3]);
#pragma unroll 1
  for (int first = 0; first < slots; first += kWarpSize) {
    const int own = first + team_lane() < slots ? ends[first + team_lane()] : 0;
#pragma unroll 1
    for (UInt32 filled = __ballot_sync(kWholeWarp, own != 0); filled != 0; filled &= filled - 1) {
      const int end = __shfl_sync(kWholeWarp, own, __ffs(static_cast<int>(filled)) - 1);
      visit(KeyRange{static_cast<int>(BlockLists<Call>::block_start(end)), end});
    }
  }
}

/// The same in steps of kKeys. `visit` gets a step's first key, and how many count from that on.
template <int kKeys, class Call, class Visit>
__forceinline__ void for_each_step_of_keys(const Call& call, Place query, Visit visit) {
  const auto key_head = static_cast<int>(BlockLists<Call>{call}.key_head_of(query.head));
  for_each_listed_block(call, query, [&](KeyRange keys) {
#pragma unroll 1
    for (int key = keys.first; key < keys.end; key += kKeys) {
      visit(Place{query.batch, key_head, key}, keys.end - key);
    }
  });
}

/// Calls `visit` with the first query of each block that lists a key's, and the end of the keys that it sees.
/// A whole warp calls it, and each lane looks up one use at a time.
template <class Call, class Visit>
__forceinline__ void for_each_listing_block(const Call& call, Place key, Visit visit) {
  const BlockLists<Call> lists{call};
  const Int64 list = lists.list_of(token_at(key));
  const auto end = static_cast<int>(call.starts.at(list + 1));
#pragma unroll 1
  for (auto start = static_cast<int>(call.starts.at(list)); start < end; start += kWarpSize) {
    const auto slot = static_cast<int>(call.slots.at(op::minimum(start + team_lane(), end - 1)));
    const int own_end = call.key_ends.data[slot];
    const int own_block = natural_div<int>(slot, call.key_ends.sizes[3]);
#pragma unroll 1
    for (int lane = 0; lane < op::minimum(end - start, kWarpSize); ++lane) {
      const int block = __shfl_sync(kWholeWarp, own_block, lane);
      visit(place_of_tile<Call::kBlockSize>(block, lists.heads(), lists.queries()),
            __shfl_sync(kWholeWarp, own_end, lane));
    }
  }
}

/// Of a warp's rows, from the query `first` on.
template <class Call>
__forceinline__ void store_log_totals(const Call& call, Place first, const OnlineSoftmax& softmax) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float lse = softmax.largest[half] + __logf(softmax.row_total(half));
    const int token = first.token + row_in_warp(half);
    if (threadIdx.x % 4 == 0 && token < call.lse.sizes[2]) {
      *call.lse.address(first.batch, first.head, token) = lse;
    }
  }
}
