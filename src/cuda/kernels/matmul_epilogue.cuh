// Runs a generated epilogue on the sums that wgmma leaves in a warpgroup's registers.
//
// wgmma gives each of four neighbouring threads two columns out of every eight, in two rows of each 64. The
// rows of b are reordered on their way to shared memory, so that a thread's columns in a *strip* of
// 4 * kLanes are really kLanes neighbours, a *chunk*. So it loads and stores whole vectors, and exchanges
// nothing.
//
// `epilogue(batch, row, chunk)` issues the loads for one chunk of one row, and returns what finishes it long
// afterwards: `finish(sums, is_own)` computes from sums[part][lane], and stores if is_own.
#pragma once

#include "cuda/kernels/matmul_tiles.cuh"

constexpr int kSlabRows = 64;  // Of one wgmma.

template <class Config>
using TileSums = float[Config::kSlabs][Config::kTileColumns / 2];

/// Signals a profiler event that nobody counts, because ptxas moves no instruction across one. Left alone, it
/// does all of an epilogue's arithmetic before the first store: then the two do not overlap, and values may
/// spill.
inline void keep_order() {
  asm volatile("pmevent 0;" ::: "memory");
}

template <class T, int kCount>
struct ForRows {
  T each[kCount];
};

template <class Config, class Epilogue>
class TileFinisher {
 public:
  /// This warp's rows start `warp_row` into the tile.
  TileFinisher(const Epilogue& epilogue, const MatmulTile& tile, int warp_row, const MatmulSizes& sizes)
      : epilogue_(epilogue), tile_(tile), warp_row_(warp_row), sizes_(sizes) {}

  /// Issues the first loads, calls `multiply` to fill `sums`, and finishes them.
  template <class Multiply>
  __forceinline__ void run(const TileSums<Config>& sums, const Multiply& multiply) const {
    finish_from<0>(sums, multiply, start(0));
  }

 private:
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kRows = 2 * Config::kSlabs;
  static constexpr int kPartColumns = MatmulTiles<Config>::kColumns;
  static constexpr int kValuesAtOnce = 16;
  static constexpr int kStrips = kPartColumns / (4 * kLanes);

  // Both count from the tile's corner.
  int row_at(int own_row) const {
    return warp_row_ + static_cast<int>(threadIdx.x % kWarpSize / 4) + own_row % 2 * 8 +
           own_row / 2 * kSlabRows;
  }

  static int chunk_at(int strip) {
    const auto thread = static_cast<int>(threadIdx.x % 4);
    return kLanes == 1 ? 2 * thread + strip / 2 * 8 + strip % 2 : thread + 4 * strip;
  }

  // Where tiles overlap, both store the same bits: that costs less than a test, and the planner never has an
  // epilogue write over what it reads. A result smaller than the tile has only that one.
  bool is_own(int own_row, int strip) const {
    return (Config::kFillsRows || row_at(own_row) < sizes_.m) &&
           (Config::kFillsColumns || chunk_at(strip) * kLanes < sizes_.n);
  }

  /// The compiler shares between the rows what does not depend on them, such as a bias.
  __forceinline__ auto start(int strip) const {
    const auto start_row = [&](int own_row) {
      const int row = tile_.row + row_at(own_row);
      const int chunk = natural_div(tile_.column, kLanes) + chunk_at(strip);
      return epilogue_(tile_.batch, Config::kFillsRows ? row : op::minimum(row, sizes_.m - 1),
                       Config::kFillsColumns ? chunk : op::minimum(chunk, natural_div(sizes_.n, kLanes) - 1));
    };
    using Started = ForRows<decltype(start_row(0)), kRows>;
    if constexpr (kRows == 2) {
      return Started{{start_row(0), start_row(1)}};
    } else if constexpr (kRows == 6) {
      return Started{{start_row(0), start_row(1), start_row(2), start_row(3), start_row(4), start_row(5)}};
    } else {
      return Started{{start_row(0), start_row(1), start_row(2), start_row(3)}};
    }
  }

  template <int kStrip, class Started>
  __forceinline__ void finish(const TileSums<Config>& sums, const Started& started) const {
#pragma unroll
    for (int own_row = 0; own_row < kRows; ++own_row) {
      float values[Config::kParts][kLanes];
#pragma unroll
      for (int value = 0; value < Config::kParts * kLanes; ++value) {
        const int own_column = value / kLanes * (kPartColumns / 4) + kStrip * kLanes + value % kLanes;
        values[value / kLanes][value % kLanes] =
            sums[own_row / 2][own_column / 2 * 4 + own_row % 2 * 2 + own_column % 2];
      }

      started.each[own_row](values, is_own(own_row, kStrip));
    }
  }

  /// Strip kStrip and some after it have started. More start while there are registers for their loads: each
  /// finished strip frees some.
  template <int kStrip, class Multiply, class Started, class... Later>
  __forceinline__ void finish_from(const TileSums<Config>& sums, const Multiply& multiply,
                                   const Started& first, const Later&... later) const {
    constexpr int kAhead = sizeof...(Later);
    constexpr int kNext = kStrip + 1 + kAhead;
    constexpr int kMostAhead = (Config::kStripsAhead + kStrip * Config::kStripsGained) / (kIsFrugal ? 3 : 1);
    if constexpr (kNext < kStrips && kAhead < kMostAhead) {
      finish_from<kStrip>(sums, multiply, first, later..., start(kNext));
    } else {
      if constexpr (kStrip == 0) {
        multiply();
      }
      finish<kStrip>(sums, first);
      if constexpr ((kStrip + 1) * kRows * kLanes % kValuesAtOnce == 0) {
        keep_order();
      }
      if constexpr (kAhead > 0) {
        finish_from<kStrip + 1>(sums, multiply, later...);
      } else if constexpr (kNext < kStrips) {
        finish_from<kNext>(sums, multiply, start(kNext));
      }
    }
  }

  const Epilogue& epilogue_;
  MatmulTile tile_;
  int warp_row_;
  MatmulSizes sizes_;
};
