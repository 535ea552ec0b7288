// Which tiles of a matmul each block works on. matmul_sm90.cuh says what a Config has.
#pragma once

#include "cuda/kernels/hopper.cuh"

// Set where the kernel spilled registers without it.
#ifdef CASTIRON_FRUGAL
constexpr bool kIsFrugal = true;
#else
constexpr bool kIsFrugal = false;
#endif

struct MatmulSizes {
  int batch;
  int m;
  int n;  ///< A pair of columns counts as one.
  int k;  ///< Of a convolution, the channels.
  /// Of a convolution's result. Its rows are the pixels of all the images.
  int height = 1;
  int width = 1;
};

struct MatmulTile {
  int batch;
  int row;
  int column;
};

/// The blocks of a cluster take tiles one below the other, which have b in common.
template <class Config>
struct MatmulTiles {
  static constexpr int kClusterBlocks = Config::B::kSharers;
  static constexpr int kClusterRows = kClusterBlocks * Config::kTileRows;
  static constexpr int kColumns = Config::kTileColumns / Config::kParts;
  static constexpr int kDepth = kTileRowBytes / sizeof(typename Config::Element);

  MatmulSizes sizes;
  bool runs_backwards;

  /// This block has the tiles numbered first(), first() + stride(), ... below count().
  static int first() { return blockIdx.x / kClusterBlocks; }
  static int stride() { return gridDim.x / kClusterBlocks; }
  int count() const { return sizes.batch * down() * across(); }

  static int rank() { return blockIdx.x % kClusterBlocks; }
  int down() const { return natural_div(sizes.m + kClusterRows - 1, kClusterRows); }
  int across() const { return natural_div(sizes.n + kColumns - 1, kColumns); }
  int steps_in_tap() const { return natural_div(sizes.k + kDepth - 1, kDepth); }
  int steps() const { return Config::Window::kTaps * steps_in_tap(); }

  /// Tiles run down a band and then across it, so that those in flight share their operands in L2.
  MatmulTile at(int turn) const {
    constexpr int kBandTiles = 8 / kClusterBlocks;
    const int number = runs_backwards ? count() - 1 - turn : turn;
    const int in_matrix = natural_mod(number, down() * across());
    const int band_start = natural_div(in_matrix, kBandTiles * across()) * kBandTiles;
    const int in_band = in_matrix - band_start * across();
    const int band_tiles = op::minimum(down() - band_start, kBandTiles);
    const int row =
        ((band_start + natural_mod(in_band, band_tiles)) * kClusterBlocks + rank()) * Config::kTileRows;
    const int column = natural_div(in_band, band_tiles) * kColumns;

    // A tile that would overhang moves back, so that it needs no zeros filled in and no tests for the edge.
    const int rows_back = Config::kWholeRows ? 0 : overhang(row, Config::kTileRows, sizes.m);
    const int columns_back = Config::kWholeColumns ? 0 : overhang(column, kColumns, sizes.n);
    return {natural_div(number, down() * across()), row - rows_back, column - columns_back};
  }

  static int overhang(int start, int length, int size) {
    return op::minimum(op::maximum(start + length - size, 0), start);
  }
};
