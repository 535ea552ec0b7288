// Persistent, warp-specialised matmul: sums[batch, m, n] = a[batch, m, :] . b[batch, n, :], then an epilogue.
// With a window, a's rows are the windows of images, and this is a convolution.
//
// Each operand has its own queue and its own producer warp. So the producer of a weight does not wait for the
// previous kernel, and at small sizes the weights have all arrived by the time that the activations exist.
//
// A Config has:
//   Element: a half type, or float for TF32
//   kWarpgroups: the consumers, each of which multiplies kSlabs times 64 rows by kTileColumns
//   kTakesTurns: two consumers have a tile each, and one multiplies while the other runs its epilogue;
//     otherwise they share each tile of kTileRows
//   kConsumerRegisters, kProducerRegisters: what each has once they have traded, or 0 if they do not
//   A and B, each an OperandConfig; only B can be shared or stay
//   Window, a ConvolutionWindow or NoWindow
//   kDepthBytes: how much of a tile's row can be other than zero, as a multiple of 32
//   kParts: 2 if the epilogue pairs each column in b's first half with one in its second, and otherwise 1
//   kLanes: the epilogue takes this many neighbouring columns at once; it divides both 8 and n
//   kWholeRows, kWholeColumns: the tiles divide the result that way
//   kFillsRows, kFillsColumns: the result is at least as large as a tile that way
//   kCopiedRows: of a's tile; fewer than kTileRows if a never has as many
//   kStripsAhead, kStripsGained: how far ahead the epilogue loads at first, and how much more at each strip
//   multiply(sums, a, b, accumulate): one wgmma, 32 bytes deep
#pragma once

#include "cuda/kernels/matmul_epilogue.cuh"
#include "cuda/kernels/matmul_float32.cuh"
#include "cuda/kernels/matmul_math.cuh"
#include "cuda/kernels/matmul_operands.cuh"
#include "cuda/kernels/matmul_prefetch.cuh"

constexpr int kWarpsInGroup = kWarpgroupSize / kWarpSize;

/// Called by each consumer warp, once it has read a stage.
template <class Operand>
void release(Barrier emptied) {
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  if (!Operand::kStays && lane < Operand::kSharers) {
    if constexpr (Operand::kSharers == 1) {
      emptied.arrive();
    } else {
      emptied.arrive_in_block(lane);
    }
  }
}

constexpr int kUnitBytes = 16;  // What a descriptor counts in.
constexpr int kSlabUnits = kSlabRows * kTileRowBytes / kUnitBytes;

/// Describes a tile from so many units of k on. A transposed one has a row for each k, in panels of a slab's
/// size.
template <class Operand>
UInt64 descriptor_from(UInt32 tile, int units) {
  constexpr int kElementsInUnit = 8;
  return Operand::kIsTransposed ? panels_descriptor(tile, kSlabRows * kTileRowBytes) +
                                      units * kElementsInUnit * kTileRowBytes / kUnitBytes
                                : tile_descriptor(tile) + units;
}

template <class Config, int kSlabs>
__forceinline__ void multiply_step(TileSums<Config>& sums, UInt32 a, UInt32 b, bool is_first) {
  constexpr int kWgmmaUnits = 2;
  begin_wgmma();
#pragma unroll
  for (int k = 0; k < Config::kDepthBytes / kUnitBytes; k += kWgmmaUnits) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      Config::multiply(sums[slab], descriptor_from<typename Config::A>(a, k) + slab * kSlabUnits,
                       descriptor_from<typename Config::B>(b, k), !is_first || k > 0);
    }
  }
  commit_wgmma();
}

/// The mainloop, over a consumer's first kSlabs. A pair of tiles is released once the wgmma after theirs has
/// been issued.
template <class Config, int kSlabs = Config::kSlabs, class QueueA, class QueueB, class AllIssued>
__forceinline__ void multiply_tiles(TileSums<Config>& sums, QueueA& a, QueueB& b, int own_row, int steps,
                                    const AllIssued& all_issued) {
  Barrier used_a = a.emptied();
  Barrier used_b = b.emptied();
  const auto release_used = [&] {
    release<typename Config::A>(used_a);
    release<typename Config::B>(used_b);
  };

#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    b.filled().wait(b.parity);
    a.filled().wait(a.parity);
    multiply_step<Config, kSlabs>(sums, a.tile() + own_row * kTileRowBytes, b.tile(), step == 0);
    wait_for_wgmma<1>();
    if (step > 0) {
      release_used();
    }
    used_a = a.emptied();
    used_b = b.emptied();
    a.advance();
    b.advance();
  }
  all_issued();
  wait_for_wgmma<0>();
  keep_order();  // Or ptxas lifts predicated conversions above the wait, and then runs each wgmma alone.
#pragma unroll
  for (auto& slab : sums) {
    hold_registers(slab);
  }
  release_used();
}

template <class Config, class QueueA, class QueueB>
__forceinline__ void multiply_tiles_exactly(TileSums<Config>& sums, QueueA& a, QueueB& b, int own_row,
                                            int steps) {
#pragma unroll 1
  for (int step = 0; step < steps; ++step, a.advance(), b.advance()) {
    b.filled().wait(b.parity);
    a.filled().wait(a.parity);
    multiply_step_exactly<Config>(sums, a.tile() + own_row * kTileRowBytes, b.tile());
    release<typename Config::A>(a.emptied());
    release<typename Config::B>(b.emptied());
  }
}

template <class Config, class QueueA, class QueueB, class Epilogue>
__forceinline__ void consume(QueueA a, QueueB b, int warp, const MatmulTiles<Config>& tiles, bool bans_tf32,
                             const Epilogue& epilogue) {
  const int warpgroup = natural_div(warp, kWarpsInGroup);
  const int own_row = Config::kTakesTurns ? 0 : warpgroup * Config::kSlabs * kSlabRows;
  const int first = tiles.first() + (Config::kTakesTurns ? warpgroup * tiles.stride() : 0);
  const int stride = tiles.stride() * (Config::kTakesTurns ? 2 : 1);
  const Turns turns{warpgroup};

  MatmulTile tile = tiles.at(first);
  wait_for_previous_kernel();
  for (int number = first; number < tiles.count(); number += stride, tile = tiles.at(number)) {
    TileSums<Config> sums = {};
    const auto multiply = [&] {
      if (Config::kTakesTurns && number != tiles.first()) {
        a.skip(tiles.steps());
        b.skip(tiles.steps());
        turns.wait();
      }
      if constexpr (Config::B::kStays) {
        b = {b.tiles, b.barriers};
      }
      const auto pass_turn = [&] {
        if (Config::kTakesTurns && number + tiles.stride() < tiles.count()) {
          turns.pass();
        }
      };
      if constexpr (kSame<typename Config::Element, float>) {
        if (bans_tf32) {
          multiply_tiles_exactly<Config>(sums, a, b, own_row, tiles.steps());
          pass_turn();
          return;
        }
      }
      multiply_tiles<Config>(sums, a, b, own_row, tiles.steps(), pass_turn);
    };
    const int warp_row = own_row + natural_mod(warp, kWarpsInGroup) * (kSlabRows / kWarpsInGroup);
    TileFinisher<Config, Epilogue>(epilogue, tile, warp_row, tiles.sizes).run(sums, multiply);
  }
}

/// The consumer warpgroups come first in the block, then the producers of a and of b.
/// Each is given the queues that it works on.
template <class Config, class ProduceA, class ProduceB, class Consume>
__forceinline__ void run_warps(const TensorMap& map_a, const TensorMap& map_b, const ProduceA& produce_a,
                               const ProduceB& produce_b, const Consume& consume_both) {
  using QueueA = TileQueue<Config::kTileRows, Config::A::kStages>;
  using QueueB = TileQueue<Config::kTileColumns, Config::B::kStages>;
  constexpr int kConsumerWarps = Config::kWarpgroups * kWarpsInGroup;
  constexpr int kWarpsOnTile = Config::kTakesTurns ? kWarpsInGroup : kConsumerWarps;

  extern __shared__ __align__(1024) char shared[];
  const UInt32 barriers = shared_address(shared) + QueueA::kBytes + QueueB::kBytes;
  const QueueA a{shared_address(shared), barriers};
  const QueueB b{shared_address(shared) + QueueA::kBytes, barriers + QueueA::kBarrierBytes};

  const int warp = uniform_warp();
  if (warp == kConsumerWarps) {
    prefetch(map_a);
    a.initialize(kWarpsOnTile * Config::A::kSharers);
  } else if (warp == kConsumerWarps + 1) {
    prefetch(map_b);
    b.initialize(kWarpsOnTile * Config::B::kSharers);
  }
  __syncthreads();
  if constexpr (Config::A::kSharers * Config::B::kSharers > 1) {
    synchronize_cluster();
  }

  if (warp >= kConsumerWarps) {
    if constexpr (Config::kProducerRegisters > 0) {
      shrink_registers<Config::kProducerRegisters>();
    }
    if (warp == kConsumerWarps && is_elected()) {
      produce_a(a);
    }
    if (warp == kConsumerWarps + 1 && is_elected()) {
      produce_b(b);
    }
  } else {
    if constexpr (Config::kConsumerRegisters > 0) {
      grow_registers<Config::kConsumerRegisters>();
    }
    consume_both(a, b, warp);
  }
}

template <class Config, class Epilogue>
__forceinline__ void matmul(const TensorMap& map_a, const TensorMap& map_b, MatmulSizes sizes,
                            bool runs_backwards, bool bans_tf32, const NextWeight& next_weight,
                            const Epilogue& epilogue) {
  const MatmulTiles<Config> tiles{sizes, runs_backwards};
  run_warps<Config>(
      map_a, map_b,
      [&](auto a) {
        produce(a, CopierOfA<Config>{map_a, sizes}, tiles);
        next_weight.prefetch();
      },
      [&](auto b) { produce(b, CopierOfB<Config>{map_b, sizes}, tiles); },
      [&](auto a, auto b, int warp) { consume<Config>(a, b, warp, tiles, bans_tf32, epilogue); });
}
