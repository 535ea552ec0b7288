// On the CPU a routine's team is one thread. cuda/kernels/team.cuh says what these functions mean.
#pragma once

#include "cpu/kernels/prelude.h"

constexpr int kTeamSize = 1;

constexpr int team_lane() {
  return 0;
}

inline void team_barrier() {}

template <class T>
T team_sum(T value) {
  return value;
}

template <class Total, class Term>
Total own_sum(Int64 count, Term term) {
  return reduce_row(count, Total{0}, [](Total a, Total b) { return a + b; }, term);
}

struct Headcount {
  int before;
  int all;
};

inline Headcount count_members(bool counts) {
  return {0, counts ? 1 : 0};
}

inline Headcount count_members_with(Int32 /*value*/) {
  return {0, 1};
}
