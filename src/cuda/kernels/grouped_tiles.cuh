// Which tiles of a grouped matmul each block works on.
//
// Besides what matmul_sm90.cuh lists, a Config has:
//   kCutsRows: the groups lie along the rows, and otherwise along k
//   kPairedRun: how many columns of a pair's first part alternate with as many of its second, or 0. A run
//     shorter than a chunk leaves kParts at 1, since each thread has whole pairs anyway
#pragma once

#include "cuda/kernels/matmul_epilogue.cuh"
#include "cuda/kernels/matmul_operands.cuh"

inline int rounded_up(int size, int multiple) {
  return natural_div(size + multiple - 1, multiple) * multiple;
}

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

  /// Moves so many tiles on, if there are as many. The first call must go by `clusters()`. A whole warp keeps
  /// its place in uniform registers.
  template <bool kIsWholeWarp = true>
  bool advance(int distance = clusters()) {
    for (number_ += distance; number_ >= count_; count_ = in_group().count()) {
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

  /// Once `advance` has failed: 0 if that was at the number right after the last tile's.
  int beyond_last() const { return number_; }

  static int clusters() { return gridDim.x / kClusterBlocks; }
  static int cluster() { return blockIdx.x / kClusterBlocks; }
  static int rank() { return blockIdx.x % kClusterBlocks; }

  static constexpr int kAcross = Config::A::kSharers;
  static constexpr int kClusterBlocks = kAcross * Config::B::kSharers;

 private:
  MatmulTiles<Config> in_group() const {
    const int rows = Config::kCutsRows ? end_ - start_ : sizes_.m;
    return {{1, rows, natural_div(sizes_.n + kAcross - 1, kAcross), sizes_.k}, false};
  }

  const Int64* ends_;
  GroupedSizes sizes_;
  int group_ = -1;
  int start_ = 0;
  int end_ = 0;
  int count_ = 0;                        // Of the group's tiles.
  int number_ = cluster() - clusters();  // Within the group.
};

/// The column that is part 0 or 1 of a pair.
template <int kRun>
int column_of_pair(int pair, int part) {
  return pair + (natural_div(pair, kRun) + part) * kRun;
}

/// The row of b that feeds a column of a tile. With pairs, the tile's first half has their first parts.
template <class Config>
int row_of_b(const GroupedTile& tile, int column) {
  if constexpr (Config::kParts == 1) {
    return tile.column + column;
  } else {
    constexpr int kPartColumns = MatmulTiles<Config>::kColumns;
    return column_of_pair<Config::kPairedRun>(tile.column + natural_mod(column, kPartColumns),
                                              natural_div(column, kPartColumns));
  }
}
