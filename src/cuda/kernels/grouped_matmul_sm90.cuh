// A grouped matmul on the mainloop of matmul_sm90.cuh. grouped_tiles.cuh says what a Config has.
//
// A transposed operand is contiguous along m or n. Its tile is a row of panels, each 64 of those wide and 64
// of k deep.
#pragma once

#include "cuda/kernels/grouped_epilogue.cuh"
#include "cuda/kernels/grouped_schedule_sm90.cuh"

constexpr int kPanelWidth = kTileRowBytes / 2;
constexpr int kStepDepth = kTileRowBytes / 2;

/// Starts copying some lines of one step of a tile: rows of a, or of b, from `first` on.
template <class Config, bool kIsA, class Copy>
void copy_lines(const Copy& copy, const GroupedTile& tile, int k, int first) {
  if constexpr (!Config::kCutsRows) {
    // The map has a window of 64 rows at every k. A group's last step starts above its window by as many rows
    // as it lacks. Those arrive as zeros, and nothing of the next group is read.
    copy.rows(first, op::minimum(tile.depth - k - kStepDepth, 0), tile.first_k + k);
  } else if constexpr (kIsA) {
    copy.rows(k, first, 0);
  } else if constexpr (Config::B::kIsTransposed) {
    copy.rows(first, k, tile.group);
  } else {
    copy.reordered_rows(k, natural_div(first, Config::kLanes), tile.group);
  }
}

inline int steps_of(const GroupedTile& tile) {
  return natural_div(tile.depth + kStepDepth - 1, kStepDepth);
}

// When the producer of a claims the next tile, and when it announces it.
constexpr int kStepsLeftAtClaim = 5;
constexpr int kStepsLeftAtAnnouncement = 2;

/// Run by one thread.
template <class Config, bool kIsA, class Queue>
__forceinline__ void produce_grouped(Queue queue, const TensorMap& map, TileSchedule<Config> tiles) {
  using Operand = typename Choice<kIsA, typename Config::A, typename Config::B>::Type;
  constexpr int kLines = kIsA ? Config::kTileRows : Config::kTileColumns;
  constexpr int kCopiedLines = kIsA || Operand::kIsTransposed ? kPanelWidth : 4 * Config::kLanes;
  const int own_share = GroupedTiles<Config>::rank() % Operand::kSharers;
  const bool claims = kIsA && tiles.claims();

  wait_for_previous_kernel();
  while (tiles.template advance</*kIsWholeWarp=*/false>()) {
    const GroupedTile tile = tiles.tile();
    // Slabs of a that lie beyond the group are left out.
    const int lines = kIsA && Config::kCutsRows ? rounded_up(tile.rows, kSlabRows) : kLines;
    // The loop also counts the steps that a short tile lacks, so that it always comes to those two.
    const int steps = steps_of(tile);
#pragma unroll 1
    for (int left = op::maximum(steps, kStepsLeftAtClaim); left > 0; --left) {
      if (claims && left == kStepsLeftAtClaim) {
        tiles.claim();
      } else if (claims && left == kStepsLeftAtAnnouncement) {
        tiles.announce();
      }
      if (left > steps) {
        continue;
      }
      const int k = (steps - left) * kStepDepth;
      queue.claim(lines * kTileRowBytes);
#pragma unroll
      for (int line = 0; line < kLines; line += kCopiedLines) {
        if (line < lines && line / kCopiedLines % Operand::kSharers == own_share) {
          const TensorCopy<Operand::kSharers> copy{queue.tile() + line * kTileRowBytes, map, queue.filled()};
          copy_lines<Config, kIsA>(copy, tile, k, kIsA ? tile.row + line : row_of_b<Config>(tile, line));
        }
      }
      queue.advance();
    }
  }
  if (claims) {
    tiles.close();
  }
  outlive_sharers<Operand>(queue);
}

/// The mainloop, over only those slabs that hold some of its `rows`.
template <class Config, int kSlabs = Config::kSlabs, class... Arguments>
__forceinline__ void multiply_real_slabs(int rows, TileSums<Config>& sums, Arguments&&... arguments) {
  if constexpr (Config::kCutsRows && kSlabs > 1) {
    if (rows <= (kSlabs - 1) * kSlabRows) {
      multiply_real_slabs<Config, kSlabs - 1>(rows, sums, arguments...);
      return;
    }
  }
  multiply_tiles<Config, kSlabs>(sums, arguments...);
}

/// The two warpgroups take turns.
template <class Config, class QueueA, class QueueB, class Epilogue>
__forceinline__ void consume_grouped(QueueA a, QueueB b, int warp, TileSchedule<Config> tiles,
                                     const GroupedSizes& sizes, const Epilogue& epilogue) {
  const int warpgroup = natural_div(warp, kWarpsInGroup);
  const int warp_row = natural_mod(warp, kWarpsInGroup) * (kSlabRows / kWarpsInGroup);
  const Turns turns{warpgroup};

  wait_for_previous_kernel();
  for (int turn = 0; tiles.advance(); ++turn) {
    const GroupedTile tile = tiles.tile();
    const int steps = steps_of(tile);
    if (turn % 2 != warpgroup) {
      a.skip(steps);
      b.skip(steps);
      continue;
    }
    TileSums<Config> sums = {};
    const auto multiply = [&] {
      if (turn > 0) {
        turns.wait();
      }
      if (steps == 0) {
        turns.pass();
      } else {
        multiply_real_slabs<Config>(tile.rows, sums, a, b, /*own_row=*/0, steps, [&] { turns.pass(); });
      }
    };
    finish_tile<Config, Config::B::kIsTransposed>(sums, tile, warp_row, sizes, multiply, epilogue);
  }
}

template <class Config, class Epilogue>
__forceinline__ void grouped_matmul(const TensorMap& map_a, const TensorMap& map_b, UInt32* counter,
                                    const Int64* ends, GroupedSizes sizes, const Epilogue& epilogue) {
  using QueueA = TileQueue<Config::kTileRows, Config::A::kStages>;
  using QueueB = TileQueue<Config::kTileColumns, Config::B::kStages>;
  constexpr int kQueueBytes = QueueA::kBytes + QueueA::kBarrierBytes + QueueB::kBytes + QueueB::kBarrierBytes;
  extern __shared__ __align__(1024) char shared[];
  const TileSchedule<Config> tiles({ends, sizes}, counter, shared_address(shared) + kQueueBytes);
  if (uniform_warp() == 0) {
    tiles.initialize();
  }
  run_warps<Config>(
      map_a, map_b, [&](auto a) { produce_grouped<Config, true>(a, map_a, tiles); },
      [&](auto b) { produce_grouped<Config, false>(b, map_b, tiles); },
      [&](auto a, auto b, int warp) { consume_grouped<Config>(a, b, warp, tiles, sizes, epilogue); });
}
