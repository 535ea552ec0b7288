// The counting in a stable counting sort. See import/fused/slots.h.
#pragma once

#include "codegen/routines/team.h"

/// For one chunk of `keys`, and `window` keys from `first_key` on: how often each occurs, and the `ranks`,
/// which is how many equals come before each element.
template <class Call, class Count>
void count_keys_within(const Call& call, Int64 chunk, Int32 first_key, Int32 window, Count* counts) {
  constexpr int kStepsAtOnce = 8;
  share_out(0, window, [&](Int64 key) { counts[key] = 0; });
  team_barrier();

  const Int64 chunk_length = divide_rounding_up(call.keys.sizes[0], call.counts.sizes[0]);
  const Int64 end = op::minimum((chunk + 1) * chunk_length, call.keys.sizes[0]);
  for (Int64 start = chunk * chunk_length; start < end; start += Int64{kStepsAtOnce} * kTeamSize) {
    const auto position_at = [&](Int64 step) { return start + step * kTeamSize + team_lane(); };
    Int32 keys[kStepsAtOnce];
#pragma unroll
    for (int step = 0; step < kStepsAtOnce; ++step) {
      keys[step] = position_at(step) < end ? call.keys.at(position_at(step)) - first_key : -1;
    }
#pragma unroll
    for (int step = 0; step < kStepsAtOnce; ++step) {
      const Int32 key = keys[step] < window ? op::maximum(keys[step], -1) : -1;
      const Count earlier = key >= 0 ? counts[key] : 0;
      const Headcount equals = count_members_with(key);
      team_barrier();
      if (key >= 0) {
        *call.ranks.address(position_at(step)) = earlier + equals.before;
        if (equals.before == 0) {
          counts[key] = earlier + equals.all;
        }
      }
      team_barrier();
    }
  }
}

/// An empty slot gets no rank.
template <class Call>
void count_keys(const Call& call, Int64 chunk) {
  count_keys_within(call, chunk, 0, static_cast<Int32>(call.counts.sizes[1]), call.counts.address(chunk));
}
