// Reductions down the columns of a matrix, in which a thread's lanes are neighbouring columns.
#pragma once

#include "cuda/kernels/prelude.cuh"

template <class T, int kLanes>
struct Lanes {
  static constexpr int kCount = kLanes;
  T elements[kLanes];
};

/// Combines, in a fixed order, the values of the kDown threads that are kAcross apart. All get the result.
template <int kAcross, int kDown, class T, int kLanes, class Combine>
__forceinline__ void combine_threads_below(Lanes<T, kLanes>& own, const Combine& combine) {
  extern __shared__ UInt64 shared_words[];
  auto* const by_lane = reinterpret_cast<T(*)[kAcross * kDown]>(shared_words);
  const auto thread = static_cast<int>(threadIdx.x);
  __syncthreads();  // An earlier reduction may still be read.
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    by_lane[lane][thread] = own.elements[lane];
  }
#pragma unroll
  for (int distance = kAcross * kDown / 2; distance >= kAcross; distance /= 2) {
    __syncthreads();
    if (thread < distance) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        by_lane[lane][thread] = combine(by_lane[lane][thread], by_lane[lane][thread + distance]);
      }
    }
  }
  __syncthreads();
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    own.elements[lane] = by_lane[lane][thread % kAcross];
  }
}

/// Combines the Lanes that `terms_at(step)` gives for each step below `length`. The whole block must call.
/// Each thread keeps its running result as a Total.
template <int kAcross, int kDown, class Total, class Index, class T, class Terms, class Combine>
__forceinline__ auto reduce_columns(Index length, T identity, const Terms& terms_at, const Combine& combine) {
  constexpr int kStepsAtOnce = 4;
  using Values = decltype(terms_at(length));
  Total totals[Values::kCount];
#pragma unroll
  for (Total& total : totals) {
    total = identity;
  }

#pragma unroll 1
  for (auto first = static_cast<Index>(threadIdx.x / kAcross); first < length;
       first += kStepsAtOnce * kDown) {
    Values part = terms_at(first);
#pragma unroll
    for (int later = 1; later < kStepsAtOnce; ++later) {
      // With no branch around them, all the loads are in flight together.
      const Index step = first + later * kDown;
      const Values terms = terms_at(step < length ? step : first);
#pragma unroll
      for (int lane = 0; lane < Values::kCount; ++lane) {
        part.elements[lane] = combine(part.elements[lane], step < length ? terms.elements[lane] : identity);
      }
    }
#pragma unroll
    for (int lane = 0; lane < Values::kCount; ++lane) {
      totals[lane] = combine(totals[lane], static_cast<Total>(part.elements[lane]));
    }
  }

  Values result;
#pragma unroll
  for (int lane = 0; lane < Values::kCount; ++lane) {
    result.elements[lane] = static_cast<T>(totals[lane]);
  }
  combine_threads_below<kAcross, kDown>(result, combine);
  return result;
}
