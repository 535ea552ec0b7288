// On a GPU a routine's team is a warp. See codegen/routines/team.h.
#pragma once

#include "cuda/kernels/prelude.cuh"

constexpr int kTeamSize = kWarpSize;

inline int team_lane() {
  return static_cast<int>(threadIdx.x % kWarpSize);
}

/// After it, each member sees what the others have stored.
inline void team_barrier() {
  __syncwarp();
}

/// Every member gets the same bits.
template <class T>
T team_sum(T value) {
  return reduce_threads<kWarpSize>(value, [](T a, T b) { return a + b; });
}

/// Over this member and those before it.
template <class T>
__forceinline__ T sum_up_to_lane(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T earlier = __shfl_up_sync(kWholeWarp, value, distance);
    value += team_lane() >= distance ? earlier : 0;
  }
  return value;
}

/// term(0) + ... + term(count - 1), by one member.
template <class Total, class Term>
Total own_sum(Int64 count, Term term) {
  Total total = 0;
#pragma unroll
  for (Int64 position = 0; position < count; ++position) {
    total += term(position);
  }
  return total;
}

/// Of some of a team's members: how many come before this one, and how many there are.
struct Headcount {
  int before;
  int all;

  static Headcount of(UInt32 lanes) { return {__popc(lanes & ((1U << team_lane()) - 1)), __popc(lanes)}; }
};

inline Headcount count_members(bool counts) {
  return Headcount::of(__ballot_sync(kWholeWarp, counts));
}

/// Those that pass the same value as this one.
inline Headcount count_members_with(Int32 value) {
  return Headcount::of(__match_any_sync(kWholeWarp, value));
}
