// A stable radix sort of one row by one block. It moves only the numbers of the columns, and looks up their
// keys, so it needs no more room than the result has.
#pragma once

#include "cuda/kernels/prelude.cuh"

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;

/// The bits in which any two keys differ. Small integers and half types leave most digits alone.
template <class Key>
UInt64 varying_bits(int length, const Key& key) {
  __shared__ unsigned long long varying;  // NOLINT(google-runtime-int): the type that atomicOr takes.
  if (threadIdx.x == 0) {
    varying = 0;
  }
  const UInt64 first = key(0);
  UInt64 own = 0;
  for (auto column = static_cast<int>(threadIdx.x); column < length; column += static_cast<int>(blockDim.x)) {
    own |= key(column) ^ first;
  }
  own = reduce_threads<kWarpSize>(own, [](UInt64 a, UInt64 b) { return a | b; });
  __syncthreads();
  if (threadIdx.x % kWarpSize == 0) {
    atomicOr(&varying, own);
  }
  __syncthreads();
  return varying;
}

/// Turns each warp's count of a digit into its first place among the columns with that digit, and finds where
/// those start.
inline void counts_to_places(UInt32 (*counts)[kDigits], UInt32* starts) {
  for (UInt32 digit = threadIdx.x; digit < kDigits; digit += blockDim.x) {
    UInt32 total = 0;
    for (UInt32 warp = 0; warp < blockDim.x / kWarpSize; ++warp) {
      const UInt32 count = counts[warp][digit];
      counts[warp][digit] = total;
      total += count;
    }
    starts[digit] = total;
  }
  __syncthreads();
  if (threadIdx.x < kWarpSize) {
    UInt32 carried = 0;
    for (UInt32 digit = threadIdx.x; digit < kDigits; digit += kWarpSize) {
      const UInt32 up_to_own = carried + scan_warp(starts[digit], [](UInt32 a, UInt32 b) { return a + b; });
      starts[digit] = up_to_own - starts[digit];
      carried = value_of_lane(up_to_own, kWarpSize - 1);
    }
  }
  __syncthreads();
}

/// Each warp takes a stretch of `from`, in order.
template <class Digit>
void sort_by_digit(UInt32* to, const UInt32* from, int length, const Digit& digit_of) {
  __shared__ UInt32 counts[kWarpSize][kDigits];
  __shared__ UInt32 starts[kDigits];
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  const auto warp = static_cast<int>(threadIdx.x / kWarpSize);
  const int stretch = (length - 1) / static_cast<int>(blockDim.x) * kWarpSize + kWarpSize;
  const int end = op::minimum(warp * stretch + stretch, length);
  UInt32* const own_counts = counts[warp];

  for (int digit = lane; digit < kDigits; digit += kWarpSize) {
    own_counts[digit] = 0;
  }
  __syncthreads();
  for (int place = warp * stretch + lane; place < end; place += kWarpSize) {
    atomicAdd(&own_counts[digit_of(from[place])], 1);
  }
  __syncthreads();
  counts_to_places(counts, starts);

  for (int first = warp * stretch; first < end; first += kWarpSize) {
    const bool exists = first + lane < end;
    const UInt32 column = exists ? from[first + lane] : 0;
    const UInt32 digit = digit_of(column);
    const UInt32 peers = __match_any_sync(kWholeWarp, exists ? digit : kDigits);
    const int peers_before = __popc(peers & ((1U << lane) - 1));
    if (exists) {
      to[starts[digit] + own_counts[digit] + peers_before] = column;
    }
    __syncwarp();
    if (exists && peers_before == 0) {
      own_counts[digit] += __popc(peers);
    }
    __syncwarp();
  }
  __syncthreads();
}

/// `room` holds twice `length`, and may be the result's own memory. `key(column)` is unsigned.
template <class Key>
void radix_argsort(Int64* result, UInt32* room, int length, const Key& key) {
  const auto thread = static_cast<int>(threadIdx.x);
  const auto threads = static_cast<int>(blockDim.x);
  const UInt64 varying = varying_bits(length, key);
  const int lowest = __ffsll(static_cast<Int64>(varying)) - 1;
  const int passes = varying == 0 ? 0 : (63 - __clzll(static_cast<Int64>(varying)) - lowest) / kDigitBits + 1;

  // The last pass fills the second half, so that widening the numbers overwrites only those already read.
  const auto after = [&](int pass) { return room + (passes - pass + 1) % 2 * length; };
  for (int column = thread; column < length; column += threads) {
    after(0)[column] = column;
  }
  for (int pass = 0; pass < passes; ++pass) {
    sort_by_digit(after(pass + 1), after(pass), length, [&](UInt32 column) {
      return static_cast<UInt32>(key(column) >> (lowest + pass * kDigitBits)) % kDigits;
    });
  }
  for (int first = 0; first < length; first += threads) {
    const UInt32 column = first + thread < length ? after(passes)[first + thread] : 0;
    __syncthreads();
    if (first + thread < length) {
      result[first + thread] = column;
    }
  }
}
