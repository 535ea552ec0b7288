// Persistent, warp-specialised matmul: sums[batch, m, n] = a[batch, m, :] . b[batch, n, :], then an epilogue.
//
// Each operand has its own queue and its own producer warp. So the producer of a weight does not wait for the
// previous kernel, and at small sizes the weights have all arrived by the time that the activations exist.
//
// A Config has:
//   kTileRows (64 for each consumer warpgroup), kTileColumns (a multiple of 16)
//   A and B, each an OperandConfig
//   kLanes: the epilogue takes this many neighbouring columns at once; it divides both 8 and n
//   kTradesRegisters: the producers hand their registers to the consumers
//   multiply(sums, a, b, accumulate): one wgmma, 16 deep
#pragma once

#include "cuda/kernels/hopper.cuh"

template <int kStageCount, bool kWeight, bool kBatched>
struct OperandConfig {
  static constexpr int kStages = kStageCount;
  static constexpr bool kIsWeight = kWeight;
  static constexpr bool kHasBatch = kBatched;
};

struct MatmulSizes {
  int batch;
  int m;
  int n;
  int k;
};

constexpr int kMatmulDepth = kTileRowBytes / 2;  // Elements of k in one tile.
constexpr int kWgmmaRows = 64;
constexpr int kWgmmaDepthBytes = 32;

template <class Config>
struct MatmulTiles {
  struct Tile {
    int batch;
    int row;
    int column;
  };

  MatmulSizes sizes;

  int down() const { return (sizes.m + Config::kTileRows - 1) / Config::kTileRows; }
  int across() const { return (sizes.n + Config::kTileColumns - 1) / Config::kTileColumns; }
  int count() const { return sizes.batch * down() * across(); }
  int steps() const { return (sizes.k + kMatmulDepth - 1) / kMatmulDepth; }

  /// Tiles run down a band and then across it, so that those in flight share their operands in L2.
  Tile at(int number) const {
    constexpr int kBandTiles = 8;
    const int in_matrix = natural_mod(number, down() * across());
    const int band_start = natural_div(in_matrix, kBandTiles * across()) * kBandTiles;
    const int in_band = in_matrix - band_start * across();
    const int band_tiles = op::minimum(down() - band_start, kBandTiles);
    return {natural_div(number, down() * across()),
            (band_start + natural_mod(in_band, band_tiles)) * Config::kTileRows,
            natural_div(in_band, band_tiles) * Config::kTileColumns};
  }
};

template <class Operand, bool kIsLeft, class Queue, class Tiles>
__forceinline__ void produce(Queue queue, const TensorMap& map, const Tiles& tiles) {
  auto tile = tiles.at(blockIdx.x);
  if constexpr (!Operand::kIsWeight) {
    wait_for_previous_kernel();
  }
  for (int number = blockIdx.x; number < tiles.count(); number += gridDim.x, tile = tiles.at(number)) {
#pragma unroll 1
    for (int step = 0; step < tiles.steps(); ++step) {
      queue.push(map, step * kMatmulDepth, kIsLeft ? tile.row : tile.column,
                 Operand::kHasBatch ? tile.batch : 0);
    }
  }
}

/// The mainloop. A pair of tiles is released once the wgmma after theirs has been issued.
template <class Config, class QueueA, class QueueB>
__forceinline__ void multiply_tiles(float (&sums)[Config::kTileColumns / 2], QueueA& a, QueueB& b,
                                    int steps) {
  const UInt32 own_rows = threadIdx.x / kWarpgroupSize * kWgmmaRows * kTileRowBytes;
  Barrier used_a = a.emptied();
  Barrier used_b = b.emptied();
  const auto release = [&] {
    if (threadIdx.x % kWarpSize == 0) {
      used_a.arrive();
      used_b.arrive();
    }
  };

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    b.filled().wait(b.parity);
    a.filled().wait(a.parity);
    begin_wgmma();
#pragma unroll
    for (int offset = 0; offset < kTileRowBytes; offset += kWgmmaDepthBytes) {
      Config::multiply(sums, tile_descriptor(a.tile() + own_rows) + offset / 16,
                       tile_descriptor(b.tile()) + offset / 16, step > 0 || offset > 0);
    }
    commit_wgmma();
    wait_for_wgmma<1>();
    if (step > 0) {
      release();
    }
    used_a = a.emptied();
    used_b = b.emptied();
    a.advance();
    b.advance();
  }
  wait_for_wgmma<0>();
  hold_registers(sums);
  release();
}

/// In a strip of 16 columns, each of four neighbouring threads holds two columns of four runs of eight: two
/// runs in each of two rows. This trades them so that each thread holds one whole run, and can store 16
/// bytes.
__forceinline__ void gather_run(float* values) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool is_upper = (threadIdx.x & bit) != 0;
#pragma unroll
    for (int low = 0; low < 8; ++low) {
      const int high = low | (2 * bit);
      if (low != high) {
        const float received = exchange_with_lane_xor(is_upper ? values[low] : values[high], bit);
        values[low] = is_upper ? received : values[low];
        values[high] = is_upper ? values[high] : received;
      }
    }
  }
}

/// Issues the loads of the epilogue's pieces kFirst up to kEnd, and returns what finishes them, given the
/// sums. `epilogue(batch, row, chunk)` does the same for one piece of kLanes columns.
template <class Config, int kFirst, int kEnd, class Tile, class Epilogue>
__forceinline__ auto begin_pieces(const Tile& tile, const MatmulSizes& sizes, const Epilogue& epilogue) {
  if constexpr (kFirst == kEnd) {
    return [](float*) {};
  } else {
    constexpr int kValue = kFirst * Config::kLanes;
    const int lane = threadIdx.x % kWarpSize;
    const int row = tile.row + threadIdx.x / kWarpSize * 16 + lane / 4 + lane % 2 * 8;
    const int column = tile.column + kValue / 8 * 16 + lane / 2 % 2 * 8 + kValue % 8;
    const bool is_inside = row < sizes.m && column < sizes.n;
    const auto finish = epilogue(tile.batch, op::minimum(row, sizes.m - 1),
                                 natural_div(op::minimum(column, sizes.n - 1), Config::kLanes));
    const auto finish_rest = begin_pieces<Config, kFirst + 1, kEnd>(tile, sizes, epilogue);
    return [=](float* sums) {
      if constexpr (kValue % 8 == 0) {
        gather_run(sums + kValue);
      }
      finish(sums + kValue, is_inside);
      finish_rest(sums);
    };
  }
}

/// Enough pieces at a time to hide the latency of their loads, and few enough to stay in registers.
constexpr int kPiecesAtOnce = 4;

template <class Config, int kFirst, class Tile, class Epilogue>
__forceinline__ void finish_from(float* sums, const Tile& tile, const MatmulSizes& sizes,
                                 const Epilogue& epilogue) {
  constexpr int kPieces = Config::kTileColumns / 2 / Config::kLanes;
  if constexpr (kFirst < kPieces) {
    constexpr int kEnd = kFirst + kPiecesAtOnce < kPieces ? kFirst + kPiecesAtOnce : kPieces;
    begin_pieces<Config, kFirst, kEnd>(tile, sizes, epilogue)(sums);
    finish_from<Config, kEnd>(sums, tile, sizes, epilogue);
  }
}

template <class Config, class QueueA, class QueueB, class Epilogue>
__forceinline__ void consume(QueueA a, QueueB b, const MatmulTiles<Config>& tiles, const Epilogue& epilogue) {
  // The first pieces load during the mainloop.
  constexpr int kPieces = Config::kTileColumns / 2 / Config::kLanes;
  constexpr int kEarlyPieces = kPieces < kPiecesAtOnce ? kPieces : kPiecesAtOnce;

  wait_for_previous_kernel();
  for (int number = blockIdx.x; number < tiles.count(); number += gridDim.x) {
    const auto tile = tiles.at(number);
    const auto finish_early_pieces = begin_pieces<Config, 0, kEarlyPieces>(tile, tiles.sizes, epilogue);
    float sums[Config::kTileColumns / 2];
    multiply_tiles<Config>(sums, a, b, tiles.steps());
    finish_early_pieces(sums);
    finish_from<Config, kEarlyPieces>(sums, tile, tiles.sizes, epilogue);
  }
}

/// The consumer warpgroups come first in the block, then the producers of a and of b.
template <class Config, class Epilogue>
__forceinline__ void matmul(const TensorMap& map_a, const TensorMap& map_b, MatmulSizes sizes,
                            const Epilogue& epilogue) {
  using QueueA = TileQueue<Config::kTileRows, Config::A::kStages>;
  using QueueB = TileQueue<Config::kTileColumns, Config::B::kStages>;
  constexpr int kConsumerWarps = Config::kTileRows / 16;
  constexpr int kProducerRegisters = 40;
  constexpr int kConsumerRegisters = 232;

  extern __shared__ __align__(1024) char shared[];
  const UInt32 barriers = shared_address(shared) + QueueA::kBytes + QueueB::kBytes;
  const QueueA a{shared_address(shared), barriers};
  const QueueB b{shared_address(shared) + QueueA::kBytes, barriers + QueueA::kBarrierBytes};
  const MatmulTiles<Config> tiles{sizes};

  const int warp =
      __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);  // Shows the compiler that it is uniform.
  const bool is_first_lane = threadIdx.x % kWarpSize == 0;
  if (warp == kConsumerWarps) {
    prefetch(map_a);
    a.initialize(kConsumerWarps);
  } else if (warp == kConsumerWarps + 1) {
    prefetch(map_b);
    b.initialize(kConsumerWarps);
  }
  __syncthreads();

  if (warp >= kConsumerWarps) {
    if constexpr (Config::kTradesRegisters) {
      shrink_registers<kProducerRegisters>();
    }
    if (warp == kConsumerWarps && is_first_lane) {
      produce<typename Config::A, true>(a, map_a, tiles);
    } else if (warp == kConsumerWarps + 1 && is_first_lane) {
      produce<typename Config::B, false>(b, map_b, tiles);
    }
  } else {
    if constexpr (Config::kTradesRegisters) {
      grow_registers<kConsumerRegisters>();
    }
    consume<Config>(a, b, tiles, epilogue);
  }
}
