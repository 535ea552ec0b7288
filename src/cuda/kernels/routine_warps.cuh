// What the routines' kernels on `mma.sync` share. Those serve every GPU, so a block has four warps and at
// most 99 KiB of shared memory.
#pragma once

#include "cuda/kernels/routine_fragments.cuh"

constexpr int kBlockWarps = 4;

inline int warp_in_block() {
  return static_cast<int>(threadIdx.x / kWarpSize);
}

/// Waits for all the copies that the block has started.
inline void wait_for_rows() {
  wait_for_copies<0>();
  __syncthreads();
}

/// Rows in shared memory, which the whole block loads. The padding keeps ldmatrix free of bank conflicts.
template <class T, int kRows, int kColumns>
struct SharedRows {
  using Element = T;
  static constexpr int kWidth = kColumns;
  static constexpr int kCopied = 16 / sizeof(T);

  alignas(16) T rows[kRows][kWidth + kCopied];

  /// A row starts `position_of(row)` strides after `first`. Where that is negative, it is zero.
  template <class PositionOf>
  __forceinline__ void start_gathering(const T* first, Int64 stride, PositionOf position_of) {
    constexpr int kRowThreads = 8;
    constexpr int kRowsAtOnce = kBlockWarps * kWarpSize / kRowThreads;
    const int own_column = threadIdx.x % kRowThreads * kCopied;
    int first_row = threadIdx.x / kRowThreads;
    hide_from_compiler(first_row);  // Or every address is kept in a register between steps.
    int positions[kRows / kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
      positions[i] = position_of(first_row + i * kRowsAtOnce);
    }
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
      const T* source = first + op::maximum(positions[i], 0) * stride + own_column;
#pragma unroll
      for (int column = 0; column < kWidth; column += kRowThreads * kCopied) {
        if (column + kRowThreads * kCopied <= kWidth || column + own_column < kWidth) {
          copy_16_bytes(&rows[first_row + i * kRowsAtOnce][own_column + column], source + column,
                        positions[i] >= 0);
        }
      }
    }
    commit_copies();
  }

  /// Beyond `count` rows it is zero.
  __forceinline__ void start_loading(const T* first, Int64 stride, int count) {
    start_gathering(first, stride, [&](int row) { return row < count ? row : -1; });
  }
};

constexpr int kAllSteps = 64;

/// Adds the products of kTiles times 16 rows of `a` with 2 * kCount rows of `b`, in steps of 16 columns.
template <int kUnrolled = kAllSteps, int kTiles, int kCount, class A, class B>
__forceinline__ void add_products(float (&sums)[kTiles][kCount], const A& a, int first_of_a, const B& b,
                                  int first_of_b) {
  const int lane = team_lane();
#pragma unroll kUnrolled
  for (int column = 0; column < A::kWidth; column += 16) {
    Fragments left[kTiles];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      left[tile] =
          load_fragments<false>(&a.rows[first_of_a + tile * kWarpRows + lane % 16][column + lane / 16 * 8]);
    }
#pragma unroll
    for (int i = 0; i < kCount; i += 8) {
      const int row = first_of_b + i * 2 + lane / 16 * 8 + lane % 8;
      const Fragments right = load_fragments<false>(&b.rows[row][column + lane / 8 % 2 * 8]);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        multiply_add<typename A::Element>(sums[tile] + i, left[tile], right.registers);
        multiply_add<typename A::Element>(sums[tile] + i + 4, left[tile], right.registers + 2);
      }
    }
  }
}

/// Adds, to each row of sums, some columns of 4 * kWeights `rows` times that row's weights for them.
template <int kTiles, int kCount, int kWeights, class Rows>
__forceinline__ void add_mixed(float (&sums)[kTiles][kCount], const UInt32 (&weights)[kTiles][kWeights],
                               const Rows& rows, int first_column = 0) {
  const int lane = team_lane();
#pragma unroll
  for (int step = 0; step < kWeights / 4; ++step) {
#pragma unroll
    for (int i = 0; i < kCount; i += 8) {
      const Fragments right =
          load_fragments<true>(&rows.rows[step * 16 + lane % 16][first_column + i * 2 + lane / 16 * 8]);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const UInt32* own = weights[tile] + step * 4;
        const Fragments left{{own[0], own[1], own[2], own[3]}};
        multiply_add<typename Rows::Element>(sums[tile] + i, left, right.registers);
        multiply_add<typename Rows::Element>(sums[tile] + i + 4, left, right.registers + 2);
      }
    }
  }
}
