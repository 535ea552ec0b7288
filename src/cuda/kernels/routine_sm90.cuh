// What the sm_90 kernels of routines share.
#pragma once

#include "cuda/kernels/attention_sm90_tiles.cuh"
#include "cuda/kernels/routine_fragments.cuh"

constexpr int kWarpgroupWarps = kWarpgroupSize / kWarpSize;
constexpr int kWarpgroupRows = kWarpgroupWarps * kWarpRows;

/// The generator defines those that a kernel needs, with `of_tiles`, `of_transposed_tiles` and
/// `of_fragments`: see wgmma_text.h.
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

/// As `by_columns`, but from the start of any panel.
template <class Rows>
__forceinline__ UInt64 columns_from(const Rows& rows, int row, int first_column) {
  return rows.by_columns(row) + first_column / kPanelColumns * Rows::kPanelBytes / 16;
}

/// Starts adding, to each row of sums, the rows of a tile times that row's weights for them.
template <class T, int kCount, int kWeights, class Rows>
__forceinline__ void start_mixing(float (&sums)[kCount], const UInt32 (&weights)[kWeights], const Rows& rows,
                                  int first_column = 0) {
  hold_registers(sums);
  begin_wgmma();
#pragma unroll
  for (int row = 0; row < 4 * kWeights; row += 16) {
    Wgmma<T, 2 * kCount>::of_fragments(sums, weights + row / 4, columns_from(rows, row, first_column));
  }
  commit_wgmma();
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
