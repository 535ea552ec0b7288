// What the sm_90 kernels of routines share.
#pragma once

#include "codegen/routines/team.h"
#include "cuda/kernels/attention_sm90_tiles.cuh"

constexpr int kWarpgroupWarps = kWarpgroupSize / kWarpSize;
constexpr int kWarpgroupRows = kWarpgroupWarps * kWarpRows;

/// The generator defines those that a kernel needs, with `of_tiles` and `of_fragments`: see wgmma_text.h.
template <class T, int kColumns>
struct Wgmma;

/// Starts sums = a . b, where a is 64 rows of a tile from `first_row` on, and b is all the rows of another.
template <class T, int kDepth, int kCount, class A, class B>
__forceinline__ void start_products(float (&sums)[kCount], const A& a, int first_row, const B& b) {
  begin_wgmma();
#pragma unroll
  for (int column = 0; column < kDepth; column += 16) {
    Wgmma<T, 2 * kCount>::of_tiles(sums, a.by_rows(first_row, column), b.by_rows(0, column), column > 0);
  }
  commit_wgmma();
}

/// Starts adding, to each row of sums, the rows of a tile times that row's weights for them.
template <class T, int kCount, int kWeights, class Rows>
__forceinline__ void start_mixing(float (&sums)[kCount], const UInt32 (&weights)[kWeights], const Rows& rows,
                                  int first_column = 0) {
  const int skipped = first_column / kPanelColumns * Rows::kPanelBytes / 16;
  hold_registers(sums);
  begin_wgmma();
#pragma unroll
  for (int row = 0; row < 4 * kWeights; row += 16) {
    Wgmma<T, 2 * kCount>::of_fragments(sums, weights + row / 4, rows.by_columns(row) + skipped);
  }
  commit_wgmma();
}

template <class T, int kCount>
__forceinline__ void pack_weights(const float (&weights)[kCount], UInt32 (&packed)[kCount / 2]) {
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    packed[i] = pack_pair<T>(weights[2 * i], weights[2 * i + 1]);
    hide_from_compiler(packed[i]);
  }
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

constexpr int kSharedBytesOfOneBlock = 227 * 1024;
constexpr int kSharedBytesOfTwoBlocks = 113 * 1024;

/// The block has consumer warpgroups, and then a producer that hands most of its registers to them. With one
/// consumer, two blocks share a multiprocessor. `work` has `initialize`, for one warp, and `produce` and
/// `consume`, which get the warp's number within their role.
template <int kConsumers, class Work>
__forceinline__ void run_roles(Work work) {
  constexpr int kConsumerWarps = kConsumers * kWarpgroupWarps;
  const int warp = uniform_warp();
  if (warp == kConsumerWarps) {
    work.initialize();
  }
  __syncthreads();
  wait_for_previous_kernel();
  if (warp >= kConsumerWarps) {
    shrink_registers<kConsumers == 1 ? 32 : 40>();
    work.produce(warp - kConsumerWarps);
  } else {
    grow_registers<kConsumers == 1 ? 224 : 232>();
    work.consume(warp);
  }
}
