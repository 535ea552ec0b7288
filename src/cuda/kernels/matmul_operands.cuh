// The matmul's producers, which copy tiles of each operand to shared memory.
#pragma once

#include "cuda/kernels/matmul_tiles.cuh"

template <int kStageCount, bool kWeight, bool kBatched = true, int kSharingBlocks = 1, bool kStaying = false,
          bool kTransposed = false>
struct OperandConfig {
  static constexpr int kStages = kStageCount;
  static constexpr bool kIsWeight = kWeight;
  static constexpr bool kHasBatch = kBatched;
  /// So many blocks of a cluster need the same tiles. Each fetches a share, and sends it to them all.
  static constexpr int kSharers = kSharingBlocks;
  /// Every tile of the result needs the same ones, and they all fit: so they are fetched once.
  static constexpr bool kStays = kStaying;
  /// It is contiguous along m or n. Only a grouped matmul's can be.
  static constexpr bool kIsTransposed = kTransposed;
};

template <int kTapCount, int kStep, int kTapDistance, int kPadBefore>
struct WindowAxis {
  static constexpr int kTaps = kTapCount;

  static int start(int place) { return place * kStep - kPadBefore; }
  static UInt16 offset(int tap) { return static_cast<UInt16>(tap * kTapDistance); }
};

/// Makes the matmul a convolution: each row of a is a window of an image, and b has a matrix for each tap.
template <class DownAxis, class AcrossAxis>
struct ConvolutionWindow {
  using Down = DownAxis;
  using Across = AcrossAxis;
  static constexpr int kTaps = Down::kTaps * Across::kTaps;
};

struct NoWindow {
  static constexpr int kTaps = 1;
};

/// Starts copies to one place in the shared memory of each of kSharers blocks. Coordinates run from the
/// innermost axis.
template <int kSharers>
struct TensorCopy {
  UInt32 destination;
  const TensorMap& map;
  Barrier arrived;

#define CASTIRON_COPY(rank, mode, coordinates, offsets, ...)                                    \
  if constexpr (kSharers == 1) {                                                                \
    asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global" mode                    \
                 ".mbarrier::complete_tx::bytes [%0], [%1, " coordinates "], [%2]" offsets      \
                 ";" ::"r"(destination),                                                        \
                 "l"(&map), "r"(arrived.address), "n"(0), __VA_ARGS__                           \
                 : "memory");                                                                   \
  } else {                                                                                      \
    asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global" mode                    \
                 ".mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, " coordinates     \
                 "], [%2]" offsets ", %3;" ::"r"(destination),                                  \
                 "l"(&map), "r"(arrived.address), "h"(UInt16{(1 << kSharers) - 1}), __VA_ARGS__ \
                 : "memory");                                                                   \
  }

  void rows(int k, int row, int matrix) const {
    CASTIRON_COPY("3d", "", "{%4, %5, %6}", "", "r"(k), "r"(row), "r"(matrix))
  }

  /// The map's three middle axes reorder the rows of four chunks: see matmul_epilogue.cuh.
  void reordered_rows(int k, int chunk, int matrix) const {
    CASTIRON_COPY("5d", "", "{%4, %5, %6, %5, %7}", "", "r"(k), "r"(0), "r"(chunk), "r"(matrix))
  }

  /// One tap of successive windows, the first of which starts at (x, y).
  void windows(int channel, int x, int y, int image, UInt16 tap_x, UInt16 tap_y) const {
    CASTIRON_COPY("4d", ".im2col", "{%4, %5, %6, %7}", ", {%8, %9}", "r"(channel), "r"(x), "r"(y), "r"(image),
                  "h"(tap_x), "h"(tap_y))
  }
#undef CASTIRON_COPY
};

template <class Config>
struct CopierOfA {
  using Operand = typename Config::A;
  using Window = typename Config::Window;

  const TensorMap& map;
  MatmulSizes sizes;

  /// A matrix's box has no more rows than it has.
  int step_bytes() const {
    constexpr bool kShrinks = kSame<Window, NoWindow> && !Config::kFillsRows;
    return (kShrinks ? op::minimum<int>(Config::kCopiedRows, sizes.m) : Config::kCopiedRows) * kTileRowBytes;
  }

  /// Returns what starts the copies of each of a tile's steps.
  auto for_tile(const MatmulTile& tile) const {
    return [*this, row = tile.row, batch = tile.batch](UInt32 stage, Barrier arrived, int tap, int k) {
      const TensorCopy<1> copy{stage, map, arrived};
      if constexpr (kSame<Window, NoWindow>) {
        copy.rows(k, row, Operand::kHasBatch ? batch : 0);
      } else {
        const int line = natural_div(row, sizes.width);
        copy.windows(k, Window::Across::start(natural_mod(row, sizes.width)),
                     Window::Down::start(natural_mod(line, sizes.height)), natural_div(line, sizes.height),
                     Window::Across::offset(natural_mod(tap, Window::Across::kTaps)),
                     Window::Down::offset(natural_div(tap, Window::Across::kTaps)));
      }
    };
  }
};

/// With pairs, the first half of a tile comes from the first half of b, and the second from the second.
template <class Config>
struct CopierOfB {
  using Operand = typename Config::B;
  static constexpr bool kReorders = Config::kLanes > 2;
  static constexpr int kPartRows = MatmulTiles<Config>::kColumns;
  static constexpr int kCopyRows = kReorders ? 4 * Config::kLanes : kPartRows;

  const TensorMap& map;
  MatmulSizes sizes;

  static int step_bytes() { return Config::kTileColumns * kTileRowBytes; }

  auto for_tile(const MatmulTile& tile) const {
    return [*this, tile](UInt32 stage, Barrier arrived, int tap, int k) {
      const int matrix = Operand::kHasBatch ? tile.batch + tap : 0;  // One of the two is zero.
#pragma unroll(kIsFrugal ? 1 : Config::kTileColumns)
      for (int start = 0; start < Config::kTileColumns; start += kCopyRows) {
        if (start / kCopyRows % Operand::kSharers != MatmulTiles<Config>::rank()) {
          continue;
        }
        const TensorCopy<Operand::kSharers> copy{stage + start * kTileRowBytes, map, arrived};
        const int row = start / kPartRows * sizes.n + start % kPartRows;
        if constexpr (kReorders) {
          copy.reordered_rows(k, natural_div(tile.column, Config::kLanes) + row / Config::kLanes, matrix);
        } else {
          copy.rows(k, tile.column + row, matrix);
        }
      }
    };
  }
};

/// A block must outlive the other blocks' arrivals at its barriers.
template <class Operand, class Queue>
__forceinline__ void outlive_sharers(Queue queue) {
  if constexpr (Operand::kSharers > 1) {
#pragma unroll 1
    for (int stage = 0; stage < Operand::kStages; ++stage, queue.advance()) {
      queue.emptied().wait(queue.parity ^ 1);
    }
  }
}

/// Run by one thread.
template <class Config, class Queue, class Copier>
__forceinline__ void produce(Queue queue, const Copier& copier, const MatmulTiles<Config>& tiles) {
  MatmulTile tile = tiles.at(tiles.first());
  if constexpr (!Copier::Operand::kIsWeight) {
    wait_for_previous_kernel();
  }
  for (int number = tiles.first(); number < tiles.count();
       number += tiles.stride(), tile = tiles.at(number)) {
    const auto copy_step = copier.for_tile(tile);
#pragma unroll 1
    for (int tap = 0; tap < Config::Window::kTaps; ++tap) {
#pragma unroll 1
      for (int k = 0; k < tiles.sizes.k; k += MatmulTiles<Config>::kDepth) {
        queue.claim(copier.step_bytes());
        copy_step(queue.tile(), queue.filled(), tap, k);
        queue.advance();
      }
    }
    if constexpr (Copier::Operand::kStays) {
      break;
    }
  }
  outlive_sharers<typename Copier::Operand>(queue);
}
