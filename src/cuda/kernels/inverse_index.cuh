// Counts keys in shared memory, because each step reads what the one before it has stored.
#pragma once

#include "codegen/routines/inverse_index.h"

/// A block is one warp, and takes a chunk. It goes over that once for each window of keys.
template <int kWindow, class Call>
__forceinline__ void count_keys_in_windows(const Call& call) {
  constexpr int kMostWindows = 8;
  using Count = typename decltype(Call::counts)::Element;
  extern __shared__ __align__(16) char count_memory[];
  auto* const counts = reinterpret_cast<Count*>(count_memory);
  const Int64 keys = call.counts.sizes[1];
  wait_for_previous_kernel();
  if (keys > Int64{kMostWindows} * kWindow) {
    count_keys(call, blockIdx.x);
    return;
  }
  for (int first = 0; first < keys; first += kWindow) {
    const int window = op::minimum<int>(keys - first, kWindow);
    count_keys_within(call, blockIdx.x, first, window, counts);
    share_out(0, window, [&](Int64 key) { *call.counts.address(blockIdx.x, first + key) = counts[key]; });
  }
}
