// The counting in a stable counting sort. See import/fused/slots.h.
#pragma once

#include "codegen/routines/team.h"

/// For one chunk of `keys`: how often each key occurs in it, and how many equals come before each element.
template <class Call>
void count_keys(const Call& call, Int64 chunk) {
  share_out(0, call.counts.sizes[1], [&](Int64 key) { *call.counts.address(chunk, key) = 0; });
  team_barrier();

  const Int64 chunk_length = divide_rounding_up(call.keys.sizes[0], call.counts.sizes[0]);
  const Int64 end = op::minimum((chunk + 1) * chunk_length, call.keys.sizes[0]);
  const auto key_at = [&](Int64 position) { return position < end ? call.keys.at(position) : -1; };
  Int32 next_key = key_at(chunk * chunk_length + team_lane());
  for (Int64 start = chunk * chunk_length; start < end; start += kTeamSize) {
    const Int64 position = start + team_lane();
    const Int32 key = next_key;
    next_key = key_at(position + kTeamSize);
    const auto earlier = key >= 0 ? call.counts.at(chunk, key) : 0;
    const Headcount equals = count_members_with(key);
    team_barrier();
    if (position < end) {
      *call.ranks.address(position) = earlier + equals.before;
    }
    if (key >= 0 && equals.before == 0) {
      *call.counts.address(chunk, key) = earlier + equals.all;
    }
    team_barrier();
  }
}
