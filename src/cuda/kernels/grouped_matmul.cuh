// A grouped matmul for any GPU from sm_80 on. grouped_tiles.cuh says what a Config has.
//
// Four warps share a tile, and hold its sums as a warpgroup would. Half types use mma.sync, and float32 plain
// multiply-adds.
#pragma once

#include "cuda/kernels/ampere.cuh"
#include "cuda/kernels/grouped_epilogue.cuh"

constexpr int kThreads = 128;
constexpr int kWarpRows = 16;  // In each slab.

/// An operand in memory. Its lines are a's rows or b's, and it is contiguous either along or across them.
template <class T>
struct Matrices {
  const T* first;
  Int64 matrix_stride;
  Int64 pitch;
};

/// One stage of one operand in shared memory: 64 bytes of each line. Rows are padded against bank conflicts.
template <class T, int kLines, bool kTransposed>
struct SharedTile {
  static constexpr int kChunk = 16 / sizeof(T);
  static constexpr int kDepth = 4 * kChunk;
  static constexpr int kRowLength = kTransposed ? kLines : kDepth;
  static constexpr int kElements = kLines * (kDepth + kChunk);

  T* elements;

  T* at(int line, int k) const {
    return elements + (kTransposed ? k : line) * (kRowLength + kChunk) + (kTransposed ? line : k);
  }

  /// `line_in_matrix` maps each line of the tile to the matrix, or to -1. Only `depth` of k exist from
  /// `first_k`.
  template <class LineInMatrix>
  void fill(const T* matrix, Int64 pitch, const LineInMatrix& line_in_matrix, int first_k, int depth) const {
#pragma unroll
    for (int start = 0; start < kLines * kDepth; start += kThreads * kChunk) {
      const int position = start + static_cast<int>(threadIdx.x) * kChunk;
      const int line = kTransposed ? natural_mod(position, kRowLength) : natural_div(position, kRowLength);
      const int k = kTransposed ? natural_div(position, kRowLength) : natural_mod(position, kRowLength);
      const int source_line = line_in_matrix(line);
      const bool exists = source_line >= 0 && k < depth;
      const Int64 offset =
          kTransposed ? (first_k + k) * pitch + source_line : source_line * pitch + first_k + k;
      copy_16_bytes(at(line, k), matrix + (exists ? offset : 0), exists);
    }
  }

  /// 16 lines by 16 of k, in the order that mma.sync wants for a.
  Fragments fragments(int first_line, int first_k) const {
    const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
    const int line = first_line + lane / 8 % 2 * 8;
    const int k = first_k + lane / 16 * 8;
    return load_fragments<kTransposed>(kTransposed ? at(line, k + lane % 8) : at(line + lane % 8, k));
  }
};

template <class Config, class TileA, class TileB>
__forceinline__ void multiply_halves(TileSums<Config>& sums, const TileA& a, const TileB& b, int warp_row) {
#pragma unroll
  for (int k = 0; k < TileA::kDepth; k += 16) {
    const Fragments rows[] = {a.fragments(warp_row, k), a.fragments(warp_row + kSlabRows, k)};
#pragma unroll
    for (int column = 0; column < Config::kTileColumns; column += 16) {
      const Fragments columns = b.fragments(column, k);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const UInt32 eight_columns[] = {columns.registers[half], columns.registers[half + 2]};
#pragma unroll
        for (int slab = 0; slab < Config::kSlabs; ++slab) {
          multiply_add<typename Config::Element>(&sums[slab][column / 2 + 4 * half], rows[slab],
                                                 eight_columns);
        }
      }
    }
  }
}

template <class Config, class TileA, class TileB>
__forceinline__ void multiply_floats(TileSums<Config>& sums, const TileA& a, const TileB& b, int warp_row) {
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
#pragma unroll 1
  for (int k = 0; k < TileA::kDepth; ++k) {
#pragma unroll
    for (int slab = 0; slab < Config::kSlabs; ++slab) {
#pragma unroll
      for (int i = 0; i < Config::kTileColumns / 2; ++i) {
        const int row = warp_row + slab * kSlabRows + lane / 4 + i / 2 % 2 * 8;
        const int column = i / 4 * 8 + lane % 4 * 2 + i % 2;
        sums[slab][i] = fmaf(*a.at(row, k), *b.at(column, k), sums[slab][i]);
      }
    }
  }
}

template <class Config, class T>
__forceinline__ void multiply_tile(TileSums<Config>& sums, const Matrices<T>& a, const Matrices<T>& b,
                                   const GroupedTile& tile, const GroupedSizes& sizes, int warp_row) {
  using TileA = SharedTile<T, Config::kTileRows, Config::A::kIsTransposed>;
  using TileB = SharedTile<T, Config::kTileColumns, Config::B::kIsTransposed>;
  constexpr int kStages = Config::A::kStages;
  constexpr int kDepth = TileA::kDepth;

  extern __shared__ __align__(16) char shared[];
  const auto stage_of = [&](int step) {
    return reinterpret_cast<T*>(shared) + natural_mod(step, kStages) * (TileA::kElements + TileB::kElements);
  };
  const auto row_of_a = [&](int line) { return line < tile.rows ? tile.row + line : -1; };
  const auto line_of_b = [&](int line) {
    const bool exists = tile.column + natural_mod(line, MatmulTiles<Config>::kColumns) < sizes.n;
    return exists ? row_of_b<Config>(tile, line) : -1;
  };
  const auto fetch = [&](int step) {
    if (const int k = step * kDepth; k < tile.depth) {
      TileA{stage_of(step)}.fill(a.first, a.pitch, row_of_a, tile.first_k + k, tile.depth - k);
      TileB{stage_of(step) + TileA::kElements}.fill(b.first + tile.group * b.matrix_stride, b.pitch,
                                                    line_of_b, tile.first_k + k, tile.depth - k);
    }
    commit_copies();
  };

  __syncthreads();  // All have read the last tile's stages.
  // The first rounds only fetch.
#pragma unroll 1
  for (int step = 1 - kStages; step * kDepth < tile.depth; ++step) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    fetch(step + kStages - 1);
    if (step < 0) {
      continue;
    }
    const TileA own_a{stage_of(step)};
    const TileB own_b{stage_of(step) + TileA::kElements};
    if constexpr (kSame<T, float>) {
      multiply_floats<Config>(sums, own_a, own_b, warp_row);
    } else {
      multiply_halves<Config>(sums, own_a, own_b, warp_row);
    }
  }
}

template <class Config, class T, class Epilogue>
__forceinline__ void grouped_matmul(const Matrices<T>& a, const Matrices<T>& b, const Int64* ends,
                                    GroupedSizes sizes, const Epilogue& epilogue) {
  static_assert(Config::kSlabs == 2);
  const int warp_row = static_cast<int>(threadIdx.x / kWarpSize) * kWarpRows;
  wait_for_previous_kernel();
  for (GroupedTiles<Config> tiles(ends, sizes); tiles.advance();) {
    const GroupedTile tile = tiles.tile();
    TileSums<Config> sums = {};
    finish_tile<Config, (Config::kLanes > 2)>(
        sums, tile, warp_row, sizes, [&] { multiply_tile<Config>(sums, a, b, tile, sizes, warp_row); },
        epilogue);
  }
}
