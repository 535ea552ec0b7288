// Scans and sorts of one row by one block of whole warps, and scatters along a line.
#pragma once

#include "cuda/kernels/radix_sort.cuh"
// The order matters: these need the prelude.
#include "codegen/prelude/scanning.h"
#include "codegen/prelude/sorting.h"

/// Takes a run of columns for each thread at a time, and carries the total from each such stretch to the
/// next.
template <class Stored, class Index, class Element, class Total, class Combine>
void scan_row(Stored* result, Index length, Element element, Total identity, Combine combine) {
  constexpr int kRun = 4;
  __shared__ Total by_warp[kWarpSize];
  const int thread = static_cast<int>(threadIdx.x);
  const int threads = static_cast<int>(blockDim.x);
  const int lane = thread % kWarpSize;

  Total carried = identity;
  for (Index start = 0; start < length; start += threads * kRun) {
    const Index first = start + thread * kRun;
    Total in_run[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const Total own = first + i < length ? static_cast<Total>(element(first + i)) : identity;
      in_run[i] = i == 0 ? own : combine(in_run[i - 1], own);
    }
    const Total in_warp = scan_warp(in_run[kRun - 1], combine);
    if (lane == kWarpSize - 1) {
      by_warp[thread / kWarpSize] = in_warp;
    }
    __syncthreads();
    const Total up_to_warp =
        combine(carried, scan_warp(lane < threads / kWarpSize ? by_warp[lane] : identity, combine));
    __syncthreads();
    const Total before_warp = value_of_lane(up_to_warp, thread / kWarpSize - 1);
    const Total before_lane = value_of_lane(in_warp, lane - 1);
    const Total before =
        combine(thread < kWarpSize ? carried : before_warp, lane == 0 ? identity : before_lane);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (first + i < length) {
        result[first + i] = narrow<Stored>(combine(before, in_run[i]));
      }
    }
    carried = value_of_lane(up_to_warp, kWarpSize - 1);
  }
}

inline UInt32 dynamic_shared_bytes() {
  UInt32 bytes = 0;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}

/// Sorts in shared memory if the row fits, and otherwise in the result.
template <bool kDescending, bool kPacks, class Index, class Element>
__forceinline__ void argsort_row(Int64* result, Index length, Element element) {
  extern __shared__ UInt64 shared_items[];
  const RowOrder<kDescending, kPacks, Element> order{element};
  const auto thread = static_cast<Index>(threadIdx.x);
  const auto threads = static_cast<Index>(blockDim.x);
  const bool fits = length * sizeof(UInt64) <= dynamic_shared_bytes();
  UInt64* const items = fits ? shared_items : reinterpret_cast<UInt64*>(result);

  // For a short row of known length this is compiled away, and its shared memory with it.
  constexpr Int64 kLongestForNetwork = 512;
  constexpr Int64 kLongestForRadix = 1 << 29;
  if (length > kLongestForNetwork && length <= kLongestForRadix) {
    radix_argsort(result, reinterpret_cast<UInt32*>(items), static_cast<int>(length),
                  [&](UInt32 column) { return order.key(column); });
    return;
  }
  for (Index column = thread; column < length; column += threads) {
    items[column] = order.item(column);
  }
  __syncthreads();
  for_each_sorting_stage(length, [&](Index half, bool mirrored) {
    for (Index pair = thread; pair < length / 2; pair += threads) {
      const Index offset = pair & (half - 1);
      const Index middle = 2 * (pair - offset) + half;
      if (middle + offset < length) {
        order.arrange(items[mirrored ? middle - 1 - offset : middle - half + offset], items[middle + offset]);
      }
    }
    __syncthreads();
  });
  for (Index column = thread; column < length; column += threads) {
    result[column] = static_cast<Int64>(order.column_of(items[column]));
  }
}

/// One thread's share of a line of `steps` elements, in which equal positions are side by side. Of those, the
/// last one's thread replaces, or the first one's thread combines them all, in order.
template <bool kCombines, class Index, class Position, class Send>
void scatter_step(Index step, Index steps, Position position, Send send) {
  const Int64 own = position(step);
  if constexpr (!kCombines) {
    if (step + 1 == steps || position(step + 1) != own) {
      send(step);
    }
  } else if (step == 0 || position(step - 1) != own) {
    for (; step < steps && position(step) == own; ++step) {
      send(step);
    }
  }
}
