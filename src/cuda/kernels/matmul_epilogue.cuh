// Runs a generated epilogue on the sums that wgmma leaves in a warpgroup's registers.
//
// wgmma gives each of four neighbouring threads two columns out of every eight, in two rows of each 64. The
// rows of b are reordered on their way to shared memory, so that a thread's columns in a *strip* of
// 4 * kLanes are really kLanes neighbours, a *chunk*. So it loads and stores whole vectors, and exchanges
// nothing.
//
// An epilogue finishes one chunk of one row in three calls, so that loads can be issued long before their
// use:
//   epilogue(batch, row, chunk)   loads what depends on the row, which comes from far away
//   its result()                  loads the rest, such as a bias, which the compiler shares between rows
//   that one's result(sums, is_inside)   computes, and stores if is_inside; sums[part][lane]
#pragma once

#include "cuda/kernels/matmul_tiles.cuh"

constexpr int kSlabRows = 64;  // Of one wgmma.

template <class Config>
using TileSums = float[Config::kSlabs][Config::kTileColumns / 2];

template <class T, int kCount>
struct ForRows {
  T each[kCount];
};

template <class Config, class Epilogue>
class TileFinisher {
 public:
  /// `tile` starts at this warp's first row.
  TileFinisher(const Epilogue& epilogue, const MatmulTile& tile, const MatmulSizes& sizes)
      : epilogue_(epilogue), tile_(tile), sizes_(sizes) {}

  /// Issues the first loads, calls `multiply` to fill `sums`, and finishes them.
  template <class Multiply>
  __forceinline__ void run(const TileSums<Config>& sums, const Multiply& multiply) const {
    look_ahead<0>(sums, multiply, load_columns(load_rows(0)));
  }

 private:
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kRows = 2 * Config::kSlabs;
  static constexpr int kPartColumns = MatmulTiles<Config>::kColumns;
  static constexpr int kStrips = kPartColumns / (4 * kLanes);

  template <class Make>
  static __forceinline__ auto for_rows(const Make& make) {
    if constexpr (kRows == 2) {
      return ForRows<decltype(make(0)), 2>{{make(0), make(1)}};
    } else {
      return ForRows<decltype(make(0)), 4>{{make(0), make(1), make(2), make(3)}};
    }
  }

  int row_at(int own_row) const {
    return tile_.row + static_cast<int>(threadIdx.x % kWarpSize / 4) + own_row % 2 * 8 +
           own_row / 2 * kSlabRows;
  }

  int chunk_at(int strip) const {
    const int first = natural_div(tile_.column, kLanes);
    const auto thread = static_cast<int>(threadIdx.x % 4);
    return kLanes == 1 ? first + 2 * thread + strip / 2 * 8 + strip % 2 : first + thread + 4 * strip;
  }

  int chunks() const { return natural_div(sizes_.n, kLanes); }

  __forceinline__ auto load_rows(int strip) const {
    const int chunk = Config::kWholeColumns ? chunk_at(strip) : op::minimum(chunk_at(strip), chunks() - 1);
    return for_rows([&](int own_row) {
      const int row = Config::kWholeRows ? row_at(own_row) : op::minimum(row_at(own_row), sizes_.m - 1);
      return epilogue_(tile_.batch, row, chunk);
    });
  }

  template <class Started>
  static __forceinline__ auto load_columns(const Started& started) {
    return for_rows([&](int own_row) { return started.each[own_row](); });
  }

  template <int kStrip, class Ready>
  __forceinline__ void finish(const TileSums<Config>& sums, const Ready& ready) const {
#pragma unroll
    for (int own_row = 0; own_row < kRows; ++own_row) {
      float values[Config::kParts][kLanes];
#pragma unroll
      for (int value = 0; value < Config::kParts * kLanes; ++value) {
        const int own_column = value / kLanes * (kPartColumns / 4) + kStrip * kLanes + value % kLanes;
        values[value / kLanes][value % kLanes] =
            sums[own_row / 2][own_column / 2 * 4 + own_row % 2 * 2 + own_column % 2];
      }
      ready.each[own_row](values, (Config::kWholeRows || row_at(own_row) < sizes_.m) &&
                                      (Config::kWholeColumns || chunk_at(kStrip) < chunks()));
    }
  }

  /// Strip kStrip is `ready`, and those after it have `started`. More start while there are registers for
  /// their loads: each finished strip frees some.
  template <int kStrip, class Multiply, class Ready, class... Started>
  __forceinline__ void look_ahead(const TileSums<Config>& sums, const Multiply& multiply, const Ready& ready,
                                  const Started&... started) const {
    constexpr int kAhead = sizeof...(Started);
    constexpr int kNext = kStrip + 1 + kAhead;
    if constexpr (kNext < kStrips && kAhead < Config::kStripsAhead + kStrip * Config::kStripsGained) {
      look_ahead<kStrip>(sums, multiply, ready, started..., load_rows(kNext));
    } else {
      if constexpr (kStrip == 0) {
        multiply();
      }
      advance<kStrip>(sums, multiply, ready, started...);
    }
  }

  template <int kStrip, class Multiply, class Ready, class Next, class... Later>
  __forceinline__ void advance(const TileSums<Config>& sums, const Multiply& multiply, const Ready& ready,
                               const Next& next, const Later&... later) const {
    const auto next_ready = load_columns(next);
    finish<kStrip>(sums, ready);
    look_ahead<kStrip + 1>(sums, multiply, next_ready, later...);
  }

  template <int kStrip, class Multiply, class Ready>
  __forceinline__ void advance(const TileSums<Config>& sums, const Multiply& multiply,
                               const Ready& ready) const {
    finish<kStrip>(sums, ready);
    if constexpr (kStrip + 1 < kStrips) {
      look_ahead<kStrip + 1>(sums, multiply, load_columns(load_rows(kStrip + 1)));
    }
  }

  const Epilogue& epilogue_;
  MatmulTile tile_;
  MatmulSizes sizes_;
};
