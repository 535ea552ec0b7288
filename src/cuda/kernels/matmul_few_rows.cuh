// A persistent matmul for few rows, as in decoding, where all the time goes into reading b once.
//
// A tile is 16 rows of b, streamed through shared memory in long contiguous pieces; the consumer warps share
// each piece's k between them. Two blocks fit on a multiprocessor, so a weight starts to arrive while the
// previous kernel runs. b is mma's 16-row operand and a its 8-row one. A sum may take k in any order, so a
// thread reads 16 neighbouring bytes of each.
//
// A Config has:
//   Element; A and B, each an OperandConfig
//   kRows: of a in a tile, up to 16
//   kParts: see matmul_sm90.cuh
// The epilogue is as in matmul_epilogue.cuh, with one lane.
#pragma once

#include "cuda/kernels/ampere.cuh"
#include "cuda/kernels/matmul_math.cuh"
#include "cuda/kernels/matmul_operands.cuh"
#include "cuda/kernels/matmul_prefetch.cuh"

template <class Element>
struct StridedMatrices {
  const Element* start;
  Int64 batch_stride;
  Int64 row_stride;

  const Element* row(int batch, int row) const { return start + batch * batch_stride + row * row_stride; }
};

/// What is read only once should not push anything else out of L2.
template <bool kIsReadOnce>
void copy_bytes(UInt32 destination, const void* source, int bytes, Barrier arrived) {
  UInt64 policy = 0;
  if constexpr (kIsReadOnce) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, "
      "[%3], "
      "%4;" ::"r"(destination),
      "l"(source), "r"(bytes), "r"(arrived.address), "l"(policy)
      : "memory");
}

inline uint4 load_shared(UInt32 address) {
  uint4 loaded{};
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(loaded.x), "=r"(loaded.y), "=r"(loaded.z), "=r"(loaded.w)
               : "r"(address)
               : "memory");
  return loaded;
}

template <class Config>
class FewRows {
 public:
  using Element = typename Config::Element;
  using Matrices = StridedMatrices<Element>;

  static constexpr int kWarps = 8;
  static constexpr int kRowsOfB = 16;
  static constexpr int kColumns = kRowsOfB / Config::kParts;
  static constexpr int kStepDepth = 512;
  static constexpr int kPitch = kStepDepth * 2 + 64;  // So that two rows' 64 bytes lie in different banks.

  template <int kRows, class Operand>
  using Queue = TileQueue<(kRows * kPitch + kTileRowBytes - 1) / kTileRowBytes, Operand::kStages>;
  using QueueA = Queue<Config::kRows, typename Config::A>;
  using QueueB = Queue<kRowsOfB, typename Config::B>;

  explicit FewRows(const MatmulSizes& sizes) : sizes_(sizes) {}

  __forceinline__ void produce_a(QueueA queue, const Matrices& a) const {
    produce<typename Config::A, Config::kRows, false>(
        queue, [&](const MatmulTile& tile, int row) { return a.row(tile.batch, tile.row + row); });
  }

  __forceinline__ void produce_b(QueueB queue, const Matrices& b) const {
    produce<typename Config::B, kRowsOfB, true>(queue, [&](const MatmulTile& tile, int row) {
      return b.row(tile.batch,
                   row / kColumns * sizes_.n + op::minimum(tile.column + row % kColumns, sizes_.n - 1));
    });
  }

  template <class Epilogue>
  __forceinline__ void consume(QueueA a, QueueB b, const Epilogue& epilogue) const {
    __shared__ WarpSums by_warp[kWarps];
    const auto own_row = static_cast<int>(threadIdx.x / kColumns);
    const auto own_column = static_cast<int>(threadIdx.x % kColumns);

    wait_for_previous_kernel();
    for (int number = blockIdx.x; number < count(); number += gridDim.x) {
      const MatmulTile tile = at(number);
      const int row = tile.row + own_row;
      const int column = tile.column + own_column;
      const auto finish =
          epilogue(tile.batch, op::minimum(row, sizes_.m - 1), op::minimum(column, sizes_.n - 1));

      float sums[kRowGroups][4] = {};
      multiply(sums, a, b);
      synchronize_consumers();  // The last tile's sums have been read.
      publish(sums, by_warp[threadIdx.x / kWarpSize]);
      synchronize_consumers();
      if (own_row < Config::kRows && row < sizes_.m) {
        float totals[Config::kParts][1] = {};
#pragma unroll
        for (int term = 0; term < kWarps * Config::kParts; ++term) {
          const int part = term % Config::kParts;
          totals[part][0] += by_warp[term / Config::kParts][own_row][part * kColumns + own_column];
        }
        finish(totals, column < sizes_.n);
      }
    }
  }

 private:
  static constexpr int kRowGroups = (Config::kRows + 7) / 8;
  using WarpSums = float[8 * kRowGroups][kRowsOfB];

  static int fragment_row() { return static_cast<int>(threadIdx.x % kWarpSize / 4); }
  static void synchronize_consumers() {
    asm volatile("bar.sync 1, %0;" ::"n"(kWarps * kWarpSize) : "memory");
  }

  int down() const { return natural_div(sizes_.m + Config::kRows - 1, Config::kRows); }
  int across() const { return natural_div(sizes_.n + kColumns - 1, kColumns); }
  int count() const { return sizes_.batch * down() * across(); }

  MatmulTile at(int number) const {
    return {natural_div(number, down() * across()), natural_mod(number, down()) * Config::kRows,
            natural_mod(natural_div(number, down()), across()) * kColumns};
  }

  /// Run by one thread. Beyond its end, b repeats its last row, and a leaves stale ones whose sums are never
  /// stored.
  template <class Operand, int kRows, bool kIsB, class OperandQueue, class RowAt>
  __forceinline__ void produce(OperandQueue queue, const RowAt& row_at) const {
    if constexpr (!Operand::kIsWeight) {
      wait_for_previous_kernel();
    }
    for (int number = blockIdx.x; number < count(); number += gridDim.x) {
      const MatmulTile tile = at(number);
      const int rows = kIsB ? kRows : op::minimum(kRows, sizes_.m - tile.row);
#pragma unroll 1
      for (int k = 0; k < sizes_.k; k += kStepDepth, queue.advance()) {
        const int bytes = op::minimum(sizes_.k - k, kStepDepth) * 2;
        queue.claim(rows * bytes);
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          if (row < rows) {
            copy_bytes<kIsB>(queue.tile() + row * kPitch, row_at(tile, row) + k, bytes, queue.filled());
          }
        }
      }
    }
  }

  __forceinline__ void multiply(float (&sums)[kRowGroups][4], QueueA& a, QueueB& b) const {
    constexpr int kWarpDepth = kStepDepth / kWarps;
    constexpr int kSlotDepth = 32;  // Four threads' 16 bytes.
    const auto own_k = static_cast<int>(threadIdx.x / kWarpSize * kWarpDepth + threadIdx.x % 4 * 8);
#pragma unroll 1
    for (int k = 0; k < sizes_.k; k += kStepDepth, a.advance(), b.advance()) {
      b.filled().wait(b.parity);
      a.filled().wait(a.parity);
#pragma unroll
      for (int slot = 0; slot < kWarpDepth; slot += kSlotDepth) {
        const bool exists = sizes_.k % kStepDepth == 0 || k + own_k + slot < sizes_.k;
        multiply_slot(sums, a.tile() + (own_k + slot) * 2, b.tile() + (own_k + slot) * 2, exists);
      }
      __syncwarp();
      if (threadIdx.x % kWarpSize == 0) {
        a.emptied().arrive();
        b.emptied().arrive();
      }
    }
  }

  static __forceinline__ void multiply_slot(float (&sums)[kRowGroups][4], UInt32 a, UInt32 b, bool exists) {
    const auto load = [&](UInt32 start, int row) {
      return exists ? load_shared(start + row * kPitch) : uint4{};
    };
    const uint4 upper = load(b, fragment_row());
    const uint4 lower = load(b, fragment_row() + 8);
#pragma unroll
    for (int group = 0; group < kRowGroups; ++group) {
      const uint4 row = load(a, op::minimum(8 * group + fragment_row(), Config::kRows - 1));
      const UInt32 words[] = {row.x, row.y, row.z, row.w};
      multiply_add<Element>(sums[group], {{upper.x, lower.x, upper.y, lower.y}}, words);
      multiply_add<Element>(sums[group], {{upper.z, lower.z, upper.w, lower.w}}, words + 2);
    }
  }

  static __forceinline__ void publish(const float (&sums)[kRowGroups][4], WarpSums& shared) {
#pragma unroll
    for (int sum = 0; sum < 4 * kRowGroups; ++sum) {
      const int row = sum / 4 * 8 + static_cast<int>(threadIdx.x % 4) * 2 + sum % 2;
      shared[row][fragment_row() + sum / 2 % 2 * 8] = sums[sum / 4][sum % 4];
    }
  }

  MatmulSizes sizes_;
};

/// The consumer warps come first in the block, then the producers of a and of b.
template <class Config, class Epilogue>
__forceinline__ void matmul_few_rows(const typename FewRows<Config>::Matrices& matrices_a,
                                     const typename FewRows<Config>::Matrices& matrices_b, MatmulSizes sizes,
                                     const NextWeight& next_weight, const Epilogue& epilogue) {
  using Kernel = FewRows<Config>;
  using QueueA = typename Kernel::QueueA;
  using QueueB = typename Kernel::QueueB;

  extern __shared__ __align__(128) char shared[];
  const UInt32 barriers = shared_address(shared) + QueueA::kBytes + QueueB::kBytes;
  const QueueA a{shared_address(shared), barriers};
  const QueueB b{shared_address(shared) + QueueA::kBytes, barriers + QueueA::kBarrierBytes};
  const Kernel kernel(sizes);

  const int warp = uniform_warp();
  if (warp == Kernel::kWarps) {
    a.initialize(Kernel::kWarps);
  } else if (warp == Kernel::kWarps + 1) {
    b.initialize(Kernel::kWarps);
  }
  __syncthreads();

  if (warp < Kernel::kWarps) {
    kernel.consume(a, b, epilogue);
  }
  if (warp == Kernel::kWarps && is_elected()) {
    kernel.produce_a(a, matrices_a);
    next_weight.prefetch();
  }
  if (warp == Kernel::kWarps + 1 && is_elected()) {
    kernel.produce_b(b, matrices_b);
  }
}
