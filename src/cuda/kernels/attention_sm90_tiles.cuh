// Moves the rows of one attention head between global and shared memory, with the copy engine.
//
// In shared memory a tile is cut into panels of 64 columns, each laid out as hopper.cuh says.
#pragma once

#include "cuda/kernels/ampere.cuh"
#include "cuda/kernels/attention_softmax.cuh"
#include "cuda/kernels/hopper.cuh"

constexpr int kPanelColumns = kTileRowBytes / 2;

constexpr int panels_for(int width) {
  return (width + kPanelColumns - 1) / kPanelColumns;
}

/// A map of [batch, tokens, heads, width], whose box is one panel. It leaves out a broadcast axis.
struct HeadsMap {
  const TensorMap& map;
  bool has_batch;
  bool has_heads;
};

/// A queue of tiles of kRows tokens. Whole warps call its functions.
template <int kRows, int kWidth, int kStages>
struct HeadQueue : TileQueue<kRows * panels_for(kWidth), kStages> {
  static constexpr int kPanelBytes = kRows * kTileRowBytes;

  /// Beyond the tensor, the tile is zero.
  __forceinline__ void start_loading(const HeadsMap& from, Place first) const {
    this->emptied().wait(this->parity ^ 1);
    if (is_elected()) {
#pragma unroll
      for (int panel = 0; panel < panels_for(kWidth); ++panel) {
        asm volatile(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
            "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(this->tile() + panel * kPanelBytes),
            "l"(&from.map), "r"(panel * kPanelColumns), "r"(from.has_heads ? first.head : 0),
            "r"(first.token), "r"(from.has_batch ? first.batch : 0), "r"(this->filled().address)
            : "memory");
      }
    }
  }

  /// Consumers get the tile once it has arrived, and with it what the warp has stored so far.
  void publish() {
    __syncwarp();
    if (is_elected()) {
      this->filled().arrive_and_expect(this->kTileBytes);
    }
    this->advance();
  }

  void wait() const { this->filled().wait(this->parity); }

  void release() {
    if (threadIdx.x % kWarpSize == 0) {
      this->emptied().arrive();
    }
    this->advance();
  }

  /// For a wgmma that sums along 16 columns.
  UInt64 by_rows(int row, int column) const {
    const int bytes = column / kPanelColumns * kPanelBytes + column % kPanelColumns * 2;
    return tile_descriptor(this->tile() + row * kTileRowBytes) + bytes / 16;
  }

  /// For a wgmma that sums along 16 rows.
  UInt64 by_columns(int row) const {
    return panels_descriptor(this->tile(), kPanelBytes) + row * kTileRowBytes / 16;
  }
};

/// Writes a warp's 16 rows of sums through shared memory of its own. What lies beyond the tensor is dropped.
template <class T, int kWidth>
struct RowWriter {
  static constexpr int kColumns = (kWidth + 15) / 16 * 16;
  static constexpr int kPanelBytes = kWarpRows * kTileRowBytes;
  static constexpr int kPanelsAtOnce = panels_for(kWidth) < 2 ? 1 : 2;
  static constexpr int kColumnsAtOnce = kPanelsAtOnce * kPanelColumns;
  static constexpr int kBytes = kPanelsAtOnce * kPanelBytes;

  UInt32 staging;

  /// Each row is multiplied by its factor.
  __forceinline__ void write(const TensorMap& map, Place first, const float (&sums)[kColumns / 2],
                             const float (&factors)[2]) const {
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      const int in_staging = column % kColumnsAtOnce;
      if (in_staging == 0) {
        wait_until_read();
      }
      stage(in_staging, sums + column / 2, factors);
      if (in_staging + 16 == kColumnsAtOnce || column + 16 == kColumns) {
        send(map, first, column - in_staging);
      }
    }
  }

  __forceinline__ void send(const TensorMap& map, Place first, int first_column) const {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncwarp();
    if (threadIdx.x % kWarpSize == 0) {
#pragma unroll
      for (int panel = 0; panel < kPanelsAtOnce; ++panel) {
        const int column = first_column + panel * kPanelColumns;
        if (column < kWidth) {
          asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
                       :
                       : "l"(&map), "r"(column), "r"(first.head), "r"(first.token), "r"(first.batch),
                         "r"(staging + panel * kPanelBytes)
                       : "memory");
        }
      }
      asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    }
  }

  /// Waits until the copy engine is done with the warp's shared memory.
  static void wait_until_read() {
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    __syncwarp();
  }

  /// Stores 16 columns.
  __forceinline__ void stage(int column, const float* sums, const float (&factors)[2]) const {
    UInt32 pairs[4];
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
      pairs[i / 2] = pack_pair<T>(sums[i] * factors[half_of(i)], sums[i + 1] * factors[half_of(i)]);
    }
    const int row = threadIdx.x % kWarpRows;
    const int chunk = column % kPanelColumns / 8 + threadIdx.x % kWarpSize / kWarpRows;
    const UInt32 address =
        staging + column / kPanelColumns * kPanelBytes + row * kTileRowBytes + (chunk ^ row % 8) * 16;
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
  }
};
