// Runs a grouped matmul's generated epilogue, and has what that calls. grouped_tiles.cuh says what a Config
// has.
#pragma once

#include "cuda/kernels/ampere.cuh"
#include "cuda/kernels/grouped_tiles.cuh"
#include "cuda/kernels/matmul_math.cuh"

/// Where the rows of b could not be reordered, a thread has a pair of columns from each chunk of a strip. The
/// strip's four threads transpose their pairs, so that each has one chunk.
template <int kLanes>
__forceinline__ void exchange_pairs(float (&values)[kLanes]) {
#pragma unroll
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool is_upper = (threadIdx.x & distance) != 0;
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if ((lane / 2 & distance) == 0) {
        float& low = values[lane];
        float& high = values[lane + 2 * distance];
        const float received = exchange_with_lane_xor(is_upper ? low : high, distance);
        low = is_upper ? received : low;
        high = is_upper ? high : received;
      }
    }
  }
}

/// As `approximate`, but sparing the special function unit, which is what limits an activation.
namespace grouped_math {

using namespace approximate;  // NOLINT(google-build-using-namespace): this namespace stands in for that one.

/// A lone conversion would go to that unit, and one of a pair does not. The bits are the same.
template <class Stored, class T>
auto cast(T x) {
  if constexpr (kSame<Stored, BFloat16> && kSame<T, float>) {
    return same_bits<float>(pack_pair<BFloat16>(0, x));
  } else {
    return op::cast<Stored>(x);
  }
}

}  // namespace grouped_math

/// For an epilogue. A strip has only 64 bytes of a row, which DRAM serves slowly, so this also brings the
/// next strips' to L2.
template <class Loaded, class T>
Loaded load_and_fetch_on(const T* from) {
  if constexpr (Loaded::kBytes < 16) {
    return Loaded::load(from);
  } else {
    Loaded loaded;
#pragma unroll
    for (int i = 0; i < Loaded::kWords; ++i) {
      uint4& word = loaded.words[i];
      asm volatile("ld.global.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
                   : "l"(reinterpret_cast<const uint4*>(from) + i));
    }
    return loaded;
  }
}

/// For an epilogue: the sum of a value of each chunk in a strip.
inline float sum_over_strip(float value) {
  return reduce_threads<4>(value, [](float a, float b) { return a + b; });
}

inline bool leads_strip() {
  return threadIdx.x % 4 == 0;
}

/// Sums down the columns of a warp's 16 rows in a slab: a band, as ir/group_sums.h describes it. A thread
/// finishes its two rows of a band one right after the other.
class BandSums {
 public:
  static constexpr int kRows = 16;
  static constexpr int kLanes = 8;

  /// For an epilogue, in each row that is its own. `store` counts those of its stores that are summed.
  void add(int store, int lane, float term) { totals_[store][lane] += term; }

  /// For an epilogue, after every row. `write(slot, lane, total)` gets the sums.
  template <class Write>
  __forceinline__ void finish(int store, const Write& write) {
    if (!is_second_row_) {
      return;
    }
    float(&totals)[kLanes] = totals_[store];
    // Eight threads have the same columns. At each exchange they keep half of those, and end with one each.
    const auto own_lane = static_cast<int>(threadIdx.x % kWarpSize / 4);
#pragma unroll
    for (int kept = kLanes / 2; kept > 0; kept /= 2) {
      const bool is_upper = (own_lane & kept) != 0;
#pragma unroll
      for (int lane = 0; lane < kept; ++lane) {
        const float sent = is_upper ? totals[lane] : totals[lane + kept];
        totals[lane] =
            (is_upper ? totals[lane + kept] : totals[lane]) + exchange_with_lane_xor(sent, 4 * kept);
      }
    }
    if (__shfl_sync(kWholeWarp, first_row_is_own_, threadIdx.x % 4)) {
      write(slot_, own_lane, totals[0]);
    }
  }

  /// Called before the epilogue finishes each chunk. `row` counts from the tile's first.
  __forceinline__ void start_row(const GroupedTile& tile, int row, bool is_own) {
    if (is_second_row_) {
      *this = {};
      slot_ = tile.group + natural_div(tile.row, kRows) + natural_div(row, kRows);
      first_row_is_own_ = is_own;
    }
    is_second_row_ = !is_second_row_;
  }

 private:
  static constexpr int kMostStores = 2;

  float totals_[kMostStores][kLanes] = {};
  bool is_second_row_ = true;
  bool first_row_is_own_ = false;
  int slot_ = 0;
};

/// What an epilogue gets as `sums`: one chunk of one row, by part and lane.
template <class Config>
struct ChunkSums {
  static constexpr int kShortRun = Config::kParts == 1 ? Config::kPairedRun : 0;
  static constexpr int kParts = kShortRun > 0 ? 2 : Config::kParts;
  static constexpr int kLanes = Config::kLanes / (kShortRun > 0 ? 2 : 1);

  float values[kParts][kLanes];
  BandSums& bands;

  __forceinline__ ChunkSums(const float (&chunk)[Config::kParts][Config::kLanes], BandSums& bands)
      : bands(bands) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        if constexpr (kShortRun > 0) {
          values[part][lane] = chunk[0][column_of_pair<kShortRun>(lane, part)];
        } else {
          values[part][lane] = chunk[part][lane];
        }
      }
    }
  }

  const auto& operator[](int part) const { return values[part]; }
};

/// Calls `multiply` to fill `sums`, and runs the epilogue on them. Unlike a plain matmul's, a tile that
/// overhangs cannot move back, so the finisher sees each tile as a result of its own.
template <class Config, bool kExchanges, class Multiply, class Epilogue>
__forceinline__ void finish_tile(const TileSums<Config>& sums, const GroupedTile& tile, int warp_row,
                                 const GroupedSizes& sizes, const Multiply& multiply,
                                 const Epilogue& epilogue) {
  BandSums bands;
  const auto within_tile = [&](int /*batch*/, int row, int chunk) {
    const auto finish = epilogue(Config::kCutsRows ? 0 : tile.group, tile.row + row,
                                 natural_div(tile.column, Config::kLanes) + chunk);
    return [=, &tile, &bands](auto& values, bool is_own) {
      if constexpr (kExchanges) {
#pragma unroll
        for (auto& part : values) {
          exchange_pairs(part);
        }
      }
      bands.start_row(tile, row, is_own);
      finish(ChunkSums<Config>(values, bands), is_own);
    };
  };
  TileFinisher<Config, decltype(within_tile)>(within_tile, {0, 0, 0}, warp_row,
                                              {1, tile.rows, sizes.n - tile.column, tile.depth})
      .run(sums, multiply);
}
