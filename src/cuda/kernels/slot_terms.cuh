// Sums the gradient of keys that slots name, without atomics. Queries share too few keys for a product to sum
// over queries. So one kernel stores each slot's term of the gradient, and `add_terms` sums each key's terms
// in the order of the slots. They run in rounds, from `first_query` on, so that the terms take little memory.
//
// terms[queries, slots, tiles of heads, width] keeps each 32 columns in the order of the tensor cores' sums,
// so that a lane stores 16 bytes at once. The term of an empty slot is never read.
#pragma once

#include "cuda/kernels/slot_tiles.cuh"
#include "cuda/kernels/streaming.cuh"

constexpr int kTermColumns = 32;
constexpr int kLaneTerms = kTermColumns / 4;

template <int kHeads, class Call>
__forceinline__ HeadTiles<kHeads, Call> tiles_of_round(const Call& call) {
  const Int64 first = call.first_query.at(0);
  return {call, static_cast<int>(first),
          static_cast<int>(clamp<Int64>(call.q.sizes[0] - first, 0, call.terms.sizes[0]))};
}

/// A warp's rows of sums are 16 slots.
template <class Tiles, int kCount>
__forceinline__ void store_terms(const Tiles& tiles, HeadTile tile, int first_slot, int first_column,
                                 const float (&sums)[kCount]) {
  using Element = typename decltype(tiles.call.terms)::Element;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int slot = first_slot + row_in_warp(half);
    Element* const row = tiles.call.terms.address(tile.query - tiles.first_query, slot,
                                                  natural_mod(tile.number, tiles.in_query()),
                                                  first_column + team_lane() % 4 * kLaneTerms);
    const auto pair = [&](int i) { return pack_pair<Element>(sums[i + 2 * half], sums[i + 2 * half + 1]); };
    if (slot < tile.slots) {
#pragma unroll
      for (int i = 0; i < kCount; i += kTermColumns / 2) {
        store_once(row + 2 * i, {pair(i), pair(i + 4), pair(i + 8), pair(i + 12)});
      }
    }
  }
}

/// A thread adds eight columns of one key's terms to the `earlier` sum. `starts` and `slots` are the inverse
/// of the keys.
template <class Call>
__forceinline__ void add_terms(const Call& call) {
  constexpr int kAtOnce = 4;
  constexpr int kChunks = decltype(Call::terms)::kWidth / kLaneTerms;
  using Terms = Vector<typename decltype(Call::terms)::Element, kLaneTerms>;
  using Sum = typename decltype(Call::sums)::Element;

  const Int64 thread = Int64{blockIdx.x} * blockDim.x + threadIdx.x;
  const Int64 key = thread / kChunks;
  const int chunk = thread % kChunks;
  const auto column_at = [&](int i) { return chunk / 4 * kTermColumns + column_of(i / 2 * 4 + i % 2); };
  wait_for_previous_kernel();
  if (key >= call.sums.sizes[0]) {
    return;
  }

  float sums[kLaneTerms];
#pragma unroll
  for (int i = 0; i < kLaneTerms; ++i) {
    sums[i] = call.earlier.at(key, column_at(i));
  }
  const Int64 first_slot = call.first_query.at(0) * call.terms.sizes[1];
  const Int64 end_slot = first_slot + call.terms.sizes[0] * call.terms.sizes[1];
  const Int64 end_use = call.starts.at(key + 1);
  Int64 use = first_above(call.slots, call.starts.at(key), end_use, first_slot - 1);

  for (bool has_more = true; has_more; use += kAtOnce) {
    Int64 slots[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      slots[i] = use + i < end_use ? call.slots.at(use + i) : end_slot;
    }
    has_more = slots[kAtOnce - 1] < end_slot;
#pragma unroll 1
    for (int tile = 0; tile < call.terms.sizes[2]; ++tile) {
      Terms terms[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const auto* from = call.terms.address(0, slots[i] - first_slot, tile, chunk * kLaneTerms);
        terms[i] = slots[i] < end_slot ? load_once<Terms>(from) : Terms{};
      }
#pragma unroll
      for (int i = 0; i < kAtOnce * kLaneTerms; ++i) {
        sums[i % kLaneTerms] += widen(terms[i / kLaneTerms].elements[i % kLaneTerms]);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kLaneTerms; i += 2) {
    Vector<Sum, 2>{{narrow<Sum>(sums[i]), narrow<Sum>(sums[i + 1])}}.store(
        call.sums.address(key, column_at(i)));
  }
}
