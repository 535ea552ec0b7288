// What the two kernels for grouped matmuls share: which tiles each block works on, and how it finishes them.
//
// Besides what matmul_sm90.cuh lists, a Config has:
//   kCutsRows: the groups lie along the rows, and otherwise along k
//   kPairedRun: how many columns of a pair's first part alternate with as many of its second
#pragma once

#include "cuda/kernels/matmul_epilogue.cuh"
#include "cuda/kernels/matmul_math.cuh"
#include "cuda/kernels/matmul_operands.cuh"

struct GroupedSizes {
  int groups;
  int m;
  int n;  ///< A pair of columns counts as one.
  int k;
};

struct GroupedTile {
  int group;
  int row;
  int column;
  int rows;  ///< How many exist from `row` on. With groups along k, perhaps more than the tile has.
  int first_k;
  int depth;  ///< Zero for an empty group, and for the rows after the last.
};

/// Walks through the groups to each of this block's tiles. Their number is only known on the device.
/// The blocks of a cluster take tiles side by side if they share a, and otherwise one below the other.
template <class Config>
class GroupedTiles {
 public:
  GroupedTiles(const Int64* ends, const GroupedSizes& sizes) : ends_(ends), sizes_(sizes) {}

  /// Moves to the next tile, if there is one. A whole warp keeps its place in uniform registers.
  template <bool kIsWholeWarp = true>
  bool advance() {
    for (number_ += stride(); number_ >= count_; count_ = in_group().count()) {
      number_ -= count_;
      // The rows after the last group are one more.
      if (++group_ == sizes_.groups + (Config::kCutsRows ? 1 : 0)) {
        return false;
      }
      const Int64 length = Config::kCutsRows ? sizes_.m : sizes_.k;
      start_ = end_;
      end_ = static_cast<int>(group_ < sizes_.groups ? op::minimum(ends_[group_], length) : length);
      if constexpr (kIsWholeWarp) {
        end_ = __shfl_sync(kWholeWarp, end_, 0);
      }
    }
    return true;
  }

  GroupedTile tile() const {
    const MatmulTile own = in_group().at(number_);
    const int column = own.column * kAcross + rank() % kAcross * MatmulTiles<Config>::kColumns;
    if constexpr (Config::kCutsRows) {
      // The group's slabs are shared out evenly: a tile with a single one would mostly wait for b.
      const int slabs = natural_div(end_ - start_ + kSlabRows - 1, kSlabRows);
      const int down = in_group().down();
      const int place = natural_div(own.row, Config::kTileRows);
      const int fewest = natural_div(slabs, down);
      const int with_one_more = slabs - fewest * down;
      const int row = start_ + (place * fewest + op::minimum(place, with_one_more)) * kSlabRows;
      const int rows = op::minimum((fewest + (place < with_one_more ? 1 : 0)) * kSlabRows, end_ - row);
      return {group_, row, column, rows, 0, group_ < sizes_.groups ? sizes_.k : 0};
    } else {
      return {group_, own.row, column, sizes_.m - own.row, start_, end_ - start_};
    }
  }

  static int rank() { return blockIdx.x % kClusterBlocks; }

  static constexpr int kAcross = Config::A::kSharers;
  static constexpr int kClusterBlocks = kAcross * Config::B::kSharers;

 private:
  static int stride() { return gridDim.x / kClusterBlocks; }

  MatmulTiles<Config> in_group() const {
    const int rows = Config::kCutsRows ? end_ - start_ : sizes_.m;
    return {{1, rows, natural_div(sizes_.n + kAcross - 1, kAcross), sizes_.k}, false};
  }

  const Int64* ends_;
  GroupedSizes sizes_;
  int group_ = -1;
  int start_ = 0;
  int end_ = 0;
  int count_ = 0;                                        // Of the group's tiles.
  int number_ = blockIdx.x / kClusterBlocks - stride();  // Within the group.
};

/// The row of b that feeds a column of a tile. With pairs, the tile's first half has their first parts.
template <class Config>
int row_of_b(const GroupedTile& tile, int column) {
  if constexpr (Config::kParts == 1) {
    return tile.column + column;
  } else {
    constexpr int kPartColumns = MatmulTiles<Config>::kColumns;
    constexpr int kRun = Config::kPairedRun;
    const int pair = tile.column + natural_mod(column, kPartColumns);
    return pair + (natural_div(pair, kRun) + natural_div(column, kPartColumns)) * kRun;
  }
}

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

/// As `approximate`, with a shorter inverse for sigmoids. That takes a subnormal number for zero.
namespace approximate_inverses {

using namespace approximate;  // NOLINT(google-build-using-namespace): this namespace stands in for that one.

using approximate::erf;
using approximate::exp;

template <class... Operands>
auto div(Operands... operands) {
  return op::div(operands...);
}

inline float div(float a, float b) {
  float inverse = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(b));
  return a == 1 ? inverse : approximate::div(a, b);
}

}  // namespace approximate_inverses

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

/// Calls `multiply` to fill `sums`, and runs the epilogue on them. Unlike a plain matmul's, a tile that
/// overhangs cannot move back, so the finisher sees each tile as a result of its own.
template <class Config, bool kExchanges, class Multiply, class Epilogue>
__forceinline__ void finish_tile(const TileSums<Config>& sums, const GroupedTile& tile, int warp_row,
                                 const GroupedSizes& sizes, const Multiply& multiply,
                                 const Epilogue& epilogue) {
  const auto within_tile = [&](int /*batch*/, int row, int chunk) {
    const auto finish = epilogue(Config::kCutsRows ? 0 : tile.group, tile.row + row,
                                 natural_div(tile.column, Config::kLanes) + chunk);
    return [=](auto& values, bool is_own) {
      if constexpr (kExchanges) {
#pragma unroll
        for (auto& part : values) {
          exchange_pairs(part);
        }
      }
      finish(values, is_own);
    };
  };
  TileFinisher<Config, decltype(within_tile)>(within_tile, {0, 0, 0}, warp_row,
                                              {1, tile.rows, sizes.n - tile.column, tile.depth})
      .run(sums, multiply);
}
