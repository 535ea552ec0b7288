// The numbers that sparse attention's kernels on tensor cores keep for each head of a query.
#pragma once

#include "cuda/kernels/routine_fragments.cuh"

/// Returns what a row's sums are to be multiplied by. With `stores`, it stores the row's statistics.
template <class Call>
__forceinline__ float finish_row(const Call& call, int query, int head, const OnlineSoftmax& softmax,
                                 int half, bool stores = true) {
  const float total = softmax.row_total(half);
  const float largest = softmax.largest[half];
  if (head >= call.q.sizes[1]) {
    return 0;
  }
  if (stores && threadIdx.x % 4 == 0) {
    *call.lse.address(query, head) = total == 0 ? infinity() : largest + __logf(total);
    *call.max_logits.address(query, head) = total == 0 ? -infinity() : largest;
  }
  return total == 0 ? 0 : normalizer(total + fast_exp2((call.sinks.at(head) - largest) * kLog2E));
}

template <class Call>
__forceinline__ float log2_total_of(const Call& call, int query, int head) {
  return head < call.q.sizes[1] ? call.log_totals.at(query, head) * kLog2E : infinity();
}

/// A head that only pads a tile reads the last.
template <class Call>
__forceinline__ int nearest_head(const Call& call, int head) {
  return op::minimum<int>(head, call.q.sizes[1] - 1);
}

/// From the product of a head's `grad_out` and `out`. Also stores it, in the round's `means`.
template <class Call>
__forceinline__ float finish_mean(const Call& call, int query, int head, float product) {
  const float mean = product + call.mean_offsets.at(query, nearest_head(call, head));
  if (head < call.q.sizes[1] && threadIdx.x % 4 == 0) {
    *call.means.address(query - call.first_query.at(0), head) = mean;
  }
  return mean;
}
