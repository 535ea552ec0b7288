// What the kernels share in which each query has slots that name its keys. The rows of a product are some
// heads of one query, and its columns are the keys of some slots.
//
// A call has q[queries, heads, width], keys[queries, slots], in which -1 is an empty slot, and `slot_counts`,
// from which on a query's slots are all empty.
#pragma once

#include "cuda/kernels/routine_fragments.cuh"

struct HeadTile {
  int number;
  int query;
  int first_head;
  int slots;  ///< Up to the last that is filled, but at least 1.
};

/// The tiles of kHeads heads of some queries, by default all.
template <int kHeads, class Call>
struct HeadTiles {
  const Call& call;
  int first_query = 0;
  int queries = static_cast<int>(call.q.sizes[0]);

  int in_query() const { return static_cast<int>(divide_rounding_up(call.q.sizes[1], kHeads)); }
  int count() const { return queries * in_query(); }
  int query_of(int number) const { return first_query + natural_div(number, in_query()); }
  int first_head_of(int number) const { return natural_mod(number, in_query()) * kHeads; }

  /// A whole warp calls it.
  __forceinline__ HeadTile at(int number) const {
    const int slots = __shfl_sync(kWholeWarp, call.slot_counts.at(query_of(number)), 0);
    return {number, query_of(number), first_head_of(number), op::maximum(slots, 1)};
  }
};

template <class Call>
__forceinline__ int key_in_slot(const Call& call, HeadTile tile, int slot) {
  return slot < tile.slots ? call.keys.at(tile.query, slot) : -1;
}

/// Which of some slots are filled. It loads when it is made, and so is best made well before its use.
template <int kSlots>
struct FilledSlots {
  static constexpr int kWords = divide_rounding_up(kSlots, kWarpSize);
  static constexpr int kSumsInWord = kSlots / kWords / 2;

  int keys[kWords];

  template <class Call>
  __forceinline__ FilledSlots(const Call& call, HeadTile tile, int first) {
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      keys[word] = key_in_slot(call, tile, first + word * kWarpSize + team_lane() % kSlots);
    }
  }

  __forceinline__ void set_empty_to(float value, float (&sums)[kSlots / 2]) const {
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      const UInt32 empty = __ballot_sync(kWholeWarp, keys[word] < 0);
      if (empty != 0) {
        const UInt32 own = empty >> column_of(0);
#pragma unroll
        for (int i = 0; i < kSumsInWord; ++i) {
          float& sum = sums[word * kSumsInWord + i];
          sum = (own & 1U << (i / 4 * 8 + i % 2)) != 0 ? value : sum;
        }
      }
    }
  }
};
