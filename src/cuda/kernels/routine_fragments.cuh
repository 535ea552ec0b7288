// What all routines on tensor cores share. attention_softmax.cuh says how a warp holds its sums.
#pragma once

#include "codegen/routines/team.h"
#include "cuda/kernels/ampere.cuh"
#include "cuda/kernels/attention_softmax.cuh"

/// What the gradients of attention need of one row. By default every key has the weight 0, as padding must.
struct RowStatistics {
  float log2_total = infinity();
  float mean = 0;  ///< See codegen/routines/attention_row.h.

  float weight_of(float product, float scale) const {
    return fast_exp2(fmaf(product, scale * kLog2E, -log2_total));
  }
};

template <class T, int kCount>
__forceinline__ void pack_weights(const float (&weights)[kCount], UInt32 (&packed)[kCount / 2]) {
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    packed[i] = pack_pair<T>(weights[2 * i], weights[2 * i + 1]);
    hide_from_compiler(packed[i]);
  }
}

/// Number `i` of those that were packed in pairs.
template <class T>
__forceinline__ float unpack(const UInt32* pairs, int i) {
  return widen(T{static_cast<UInt16>(pairs[i / 2] >> i % 2 * 16)});
}

/// Stores one of a lane's two rows of sums, times `factor`. Pairs of lanes trade columns first, so that each
/// instruction fills whole sectors. The whole warp calls it.
template <class T, int kCount>
__forceinline__ void store_row(const float (&sums)[kCount], int half, float factor, T* row, bool exists) {
  const bool is_odd = threadIdx.x % 2 == 1;
  row += threadIdx.x % 4 / 2 * 4 + (is_odd ? 8 : 0);
#pragma unroll
  for (int i = 2 * half; i < kCount; i += 8) {
    const UInt32 left = pack_pair<T>(sums[i] * factor, sums[i + 1] * factor);
    const UInt32 right = pack_pair<T>(sums[i + 4] * factor, sums[i + 5] * factor);
    const UInt32 traded = __shfl_xor_sync(kWholeWarp, is_odd ? left : right, 1);
    if (exists) {
      *reinterpret_cast<uint2*>(row + i / 8 * 16) = {is_odd ? traded : left, is_odd ? right : traded};
    }
  }
}

/// The product of two rows in global memory, by the four lanes that share a row of sums.
template <int kWidth, class T>
__forceinline__ float dot_by_four_lanes(const T* a, const T* b) {
  constexpr int kLanes = 8;
  float sums[2] = {};
#pragma unroll
  for (int first = 0; first < kWidth; first += 4 * kLanes) {
    const int column = first + threadIdx.x % 4 * kLanes;
    if (kWidth % (4 * kLanes) == 0 || column < kWidth) {
      const auto left = Vector<T, kLanes>::load(a + column);
      const auto right = Vector<T, kLanes>::load(b + column);
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        sums[lane % 2] = fmaf(widen(left.elements[lane]), widen(right.elements[lane]), sums[lane % 2]);
      }
    }
  }
  return reduce_threads<4>(sums[0] + sums[1], [](float x, float y) { return x + y; });
}

/// The block's dynamic shared memory.
template <class Memory, int kBytes>
__forceinline__ Memory& shared_memory() {
  static_assert(sizeof(Memory) <= kBytes);
  extern __shared__ __align__(1024) char shared[];
  return *reinterpret_cast<Memory*>(shared);
}
