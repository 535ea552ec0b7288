// Which tiles of a matmul each block works on. matmul_sm90.cuh says what a Config has.
#pragma once

#include "cuda/kernels/hopper.cuh"

struct MatmulSizes {
  int batch;
  int m;
  int n;  ///< A pair of columns counts as one.
  int k;  ///< Of a convolution, the channels.
  /// Of a convolution's result. Its rows are the pixels of all the images.
  int height = 1;
  int width = 1;
};

constexpr int kMatmulDepth = kTileRowBytes / 2;  // Elements of k in one tile.

struct MatmulTile {
  int batch;
  int row;
  int column;
};

/// The blocks of a cluster take neighbouring tiles, which have one operand in common.
template <class Config>
struct MatmulTiles {
  static constexpr int kBlocksDown = Config::B::kSharers;
  static constexpr int kBlocksAcross = Config::A::kSharers;
  static constexpr int kClusterBlocks = kBlocksDown * kBlocksAcross;
  static constexpr int kColumns = Config::kTileColumns / Config::kParts;
  static constexpr int kClusterRows = kBlocksDown * Config::kTileRows;
  static constexpr int kClusterColumns = kBlocksAcross * kColumns;
  static_assert(kBlocksDown == 1 || kBlocksAcross == 1);

  MatmulSizes sizes;

  /// This block has the tiles numbered first(), first() + stride(), ... below count().
  static int first() { return blockIdx.x / kClusterBlocks; }
  static int stride() { return gridDim.x / kClusterBlocks; }
  int count() const { return sizes.batch * down() * across(); }

  static int rank() { return blockIdx.x % kClusterBlocks; }
  int down() const { return natural_div(sizes.m + kClusterRows - 1, kClusterRows); }
  int across() const { return natural_div(sizes.n + kClusterColumns - 1, kClusterColumns); }
  int steps_in_tap() const { return natural_div(sizes.k + kMatmulDepth - 1, kMatmulDepth); }
  int steps() const { return Config::Window::kTaps * steps_in_tap(); }

  /// Tiles run down a band and then across it, so that those in flight share their operands in L2.
  MatmulTile at(int number) const {
    constexpr int kBandTiles = 8 / kBlocksDown;
    const int in_matrix = natural_mod(number, down() * across());
    const int band_start = natural_div(in_matrix, kBandTiles * across()) * kBandTiles;
    const int in_band = in_matrix - band_start * across();
    const int band_tiles = op::minimum(down() - band_start, kBandTiles);
    const int tile_down =
        (band_start + natural_mod(in_band, band_tiles)) * kBlocksDown + rank() % kBlocksDown;
    const int tile_across = natural_div(in_band, band_tiles) * kBlocksAcross + rank() % kBlocksAcross;
    return {natural_div(number, down() * across()), tile_down * Config::kTileRows, tile_across * kColumns};
  }
};
