// Scores and selects on any GPU. Each of a block's warps scores a query, and then they select together.
#pragma once

#include "cuda/kernels/head_sums_warps.cuh"
#include "cuda/kernels/indexer_selection.cuh"

template <int kSharedBytes, int kWarps, int kCapacity, class Summer, class Call>
__forceinline__ void indexer_select_on_warps(const Call& call) {
  using RowSelector = Selector<float, kWarps * kWarpSize, kCapacity>;
  auto& memory = shared_memory<typename RowSelector::Memory, kSharedBytes>();
  const auto warp = static_cast<int>(threadIdx.x / kWarpSize);
  const Int64 first_row = Int64{blockIdx.x} * kWarps;
  const Int64 rows = op::minimum<Int64>(call.scores.sizes[0] - first_row, kWarps);
  wait_for_previous_kernel();
#pragma unroll 1
  for (Int64 first = first_row; first < call.q.sizes[0]; first += call.scores.sizes[0]) {
    const auto count = static_cast<int>(op::minimum(call.q.sizes[0] - first, rows));
    if (warp < count) {
      score_columns<Summer>(call, {first + warp, 0, call.key_counts.at(first + warp)}, first_row + warp);
    }
    select_rows<RowSelector>(call, memory, first, first_row, count);
  }
}
