// A matmul with few rows, as in decoding, where all the time goes into reading b once.
//
// A block takes 16 rows of b, and its warps share k between them. They load b straight into registers, and
// if it is a weight they do so before the previous kernel has finished. b is mma's 16-row operand and a its
// 8-row one. A sum may take k in any order, so a thread loads 16 neighbouring bytes of each.
//
// A Config has:
//   Element, kWarps, kLoadsAhead (of each row of b, by each thread)
//   kRowGroups: a block takes this many times 8 rows of a
//   kParts: see matmul_sm90.cuh
//   kIsWeight: of b
// The epilogue is as in matmul_epilogue.cuh, with one lane.
#pragma once

#include "cuda/kernels/ampere.cuh"
#include "cuda/kernels/matmul_math.cuh"
#include "cuda/kernels/matmul_prefetch.cuh"
#include "cuda/kernels/matmul_tiles.cuh"

template <class Element>
struct StridedMatrices {
  const Element* start;
  Int64 batch_stride;
  Int64 row_stride;

  const Element* row(int batch, int row) const { return start + batch * batch_stride + row * row_stride; }
};

/// For what is read only once: it should not push anything else out of the caches.
inline uint4 load_once(const void* from, bool exists) {
  uint4 loaded{};
  asm volatile(
      "{\n"
      ".reg .pred exists;\n"
      ".reg .b64 policy;\n"
      "setp.ne.b32 exists, %5, 0;\n"
      "createpolicy.fractional.L2::evict_first.b64 policy;\n"
      "@exists ld.global.L1::no_allocate.L2::cache_hint.L2::128B.v4.b32 {%0, %1, %2, %3}, [%4], policy;\n"
      "}"
      : "+r"(loaded.x), "+r"(loaded.y), "+r"(loaded.z), "+r"(loaded.w)
      : "l"(from), "r"(static_cast<int>(exists))
      : "memory");
  return loaded;
}

template <class Config>
class FewRowsBlock {
 public:
  using Element = typename Config::Element;
  static constexpr int kRowsOfB = 16;
  static constexpr int kRows = 8 * Config::kRowGroups;
  static constexpr int kColumns = kRowsOfB / Config::kParts;
  using WarpSums = float[kRows][kRowsOfB];

  FewRowsBlock(const StridedMatrices<Element>& a, const StridedMatrices<Element>& b, const MatmulSizes& sizes)
      : depth_(sizes.k) {
    const int down = natural_div(sizes.m + kRows - 1, kRows);
    const int across = natural_div(sizes.n + kColumns - 1, kColumns);
    const auto block = static_cast<int>(blockIdx.x);
    tile_ = {natural_div(block, down * across), natural_mod(block, down) * kRows,
             natural_mod(natural_div(block, down), across) * kColumns};

    // Beyond the end, a row is repeated.
    const int upper = op::minimum(tile_.column + own_row(), sizes.n - 1);
    const int lower = Config::kParts == 2 ? upper + sizes.n : op::minimum(upper + 8, sizes.n - 1);
    b_[0] = b.row(tile_.batch, upper) + own_start();
    b_[1] = b.row(tile_.batch, lower) + own_start();
#pragma unroll
    for (int group = 0; group < Config::kRowGroups; ++group) {
      a_[group] =
          a.row(tile_.batch, op::minimum(tile_.row + 8 * group + own_row(), sizes.m - 1)) + own_start();
    }
  }

  const MatmulTile& tile() const { return tile_; }

  __forceinline__ void start_loading() {
#pragma unroll
    for (int slot = 0; slot < Config::kLoadsAhead; ++slot) {
      load_b(0, slot);
    }
  }

  /// Leaves this warp's share of the sums in `result`.
  __forceinline__ void multiply(WarpSums& result) {
    float sums[Config::kRowGroups][4] = {};
#pragma unroll 1
    for (int round = 0; round < depth_; round += kRoundDepth) {
      uint4 a[Config::kLoadsAhead][Config::kRowGroups];
#pragma unroll
      for (int slot = 0; slot < Config::kLoadsAhead; ++slot) {
        load_a(a[slot], round, slot);
      }
#pragma unroll
      for (int slot = 0; slot < Config::kLoadsAhead; ++slot) {
        multiply_slot(sums, a[slot], slot);
        load_b(round + kRoundDepth, slot);
      }
    }
#pragma unroll
    for (int sum = 0; sum < 4 * Config::kRowGroups; ++sum) {
      result[sum / 4 * 8 + threadIdx.x % 4 * 2 + sum % 2][own_row() + sum / 2 % 2 * 8] =
          sums[sum / 4][sum % 4];
    }
  }

 private:
  static constexpr int kSlotDepth = 32;  // Four threads' 16 bytes.
  static constexpr int kRoundDepth = Config::kWarps * Config::kLoadsAhead * kSlotDepth;

  static int own_row() { return static_cast<int>(threadIdx.x % kWarpSize / 4); }

  /// Each k below counts from here.
  static int own_start() {
    return static_cast<int>(threadIdx.x / kWarpSize * Config::kLoadsAhead * kSlotDepth + threadIdx.x % 4 * 8);
  }

  bool exists(int round, int slot) const {
    return depth_ % kRoundDepth == 0 ? round < depth_ : round + slot * kSlotDepth + own_start() < depth_;
  }

  __forceinline__ void load_b(int round, int slot) {
    const int k = round + slot * kSlotDepth;
    loaded_[slot][0] = load_once(b_[0] + k, exists(round, slot));
    loaded_[slot][1] = load_once(b_[1] + k, exists(round, slot));
  }

  __forceinline__ void load_a(uint4 (&a)[Config::kRowGroups], int round, int slot) const {
    const int k = round + slot * kSlotDepth;
#pragma unroll
    for (int group = 0; group < Config::kRowGroups; ++group) {
      a[group] = exists(round, slot) ? *reinterpret_cast<const uint4*>(a_[group] + k) : uint4{};
    }
  }

  __forceinline__ void multiply_slot(float (&sums)[Config::kRowGroups][4], const uint4* a, int slot) const {
    const uint4 upper = loaded_[slot][0];
    const uint4 lower = loaded_[slot][1];
#pragma unroll
    for (int group = 0; group < Config::kRowGroups; ++group) {
      const UInt32 words[] = {a[group].x, a[group].y, a[group].z, a[group].w};
      multiply_add<Element>(sums[group], {{upper.x, lower.x, upper.y, lower.y}}, words);
      multiply_add<Element>(sums[group], {{upper.z, lower.z, upper.w, lower.w}}, words + 2);
    }
  }

  int depth_;
  MatmulTile tile_{};
  const Element* a_[Config::kRowGroups]{};
  const Element* b_[2]{};
  uint4 loaded_[Config::kLoadsAhead][2]{};
};

/// The block has a thread for each of its results, at least.
template <class Config, class Epilogue>
__forceinline__ void matmul_few_rows(const StridedMatrices<typename Config::Element>& a,
                                     const StridedMatrices<typename Config::Element>& b, MatmulSizes sizes,
                                     const LaterWeights& later_weights, const Epilogue& epilogue) {
  using Block = FewRowsBlock<Config>;
  __shared__ typename Block::WarpSums by_warp[Config::kWarps];

  Block block(a, b, sizes);
  if constexpr (!Config::kIsWeight) {
    wait_for_previous_kernel();
  }
  block.start_loading();
  if constexpr (Config::kIsWeight) {
    wait_for_previous_kernel();
  }

  const auto own_row = static_cast<int>(threadIdx.x / Block::kColumns);
  const auto own_column = static_cast<int>(threadIdx.x % Block::kColumns);
  const int row = block.tile().row + own_row;
  const int column = block.tile().column + own_column;
  const auto finish =
      epilogue(block.tile().batch, op::minimum(row, sizes.m - 1), op::minimum(column, sizes.n - 1))();

  block.multiply(by_warp[threadIdx.x / kWarpSize]);
  __syncthreads();
  if (threadIdx.x == blockDim.x - 1) {
    later_weights.prefetch();
  }
  if (own_row < Block::kRows && row < sizes.m) {
    float sums[Config::kParts][1] = {};
#pragma unroll
    for (int term = 0; term < Config::kWarps * Config::kParts; ++term) {
      const int part = term % Config::kParts;
      sums[part][0] += by_warp[term / Config::kParts][own_row][part * Block::kColumns + own_column];
    }
    finish(sums, column < sizes.n);
  }
}
