// With few segments, each block of the compressor works out where their rows start. That saves a kernel, and
// the searches then run in shared memory.
#pragma once

#include "codegen/routines/team.h"

template <class Call>
struct WithStarts : Call {
  Tensor<const Int64, 1, -1> token_starts;
  Tensor<const Int64, 1, -1> row_starts;
};

/// The call has up to kMostBounds `bounds`, the prefix sums as they were given. The whole block calls this.
template <int kMostBounds, class Call>
__forceinline__ WithStarts<Call> find_starts(const Call& call, Status& status) {
  __shared__ Int64 token_starts[kMostBounds];
  __shared__ Int64 row_starts[kMostBounds];
  const auto count = static_cast<int>(call.bounds.sizes[0]);
  const auto bound_at = [&](int i) -> Int64 { return call.bounds.at(clamp(i, 0, count - 1)); };
  const auto within_tokens = [&](Int64 bound) { return clamp<Int64>(bound, 0, call.kv.sizes[0]); };

  Int64 earlier_rows = 0;
#pragma unroll 1
  for (int first = 0; first < count && threadIdx.x < kWarpSize; first += kWarpSize) {
    const int own = first + team_lane();
    const Int64 start = bound_at(own - 1);
    const Int64 end = bound_at(own);
    status.check(start <= end && end == within_tokens(end), Fault::IndexOutOfRange);
    const Int64 tokens = op::maximum<Int64>(within_tokens(end) - within_tokens(start), 0);
    const Int64 rows = earlier_rows + sum_up_to_lane(tokens / Call::kRatio);
    if (own < count) {
      token_starts[own] = within_tokens(end);
      row_starts[own] = rows;
    }
    earlier_rows = __shfl_sync(kWholeWarp, rows, kWarpSize - 1);
  }
  __syncthreads();
  return {call, {token_starts, {count}}, {row_starts, {count}}};
}
