// Convolution in a half type as a matmul on mma.sync, for any GPU from sm_80 on. Its rows are the pixels of
// the result, and its sum runs over the taps and a group's channels.
//
// A Config has:
//   Element
//   Down and Across, each a SlidingAxis
//   kFilters: of all groups. kGroupFilters, kGroupChannels: of each
//   kFilterStride, kTapStride: of the weights
//   kTileRows, kTileColumns: a block's. kWarpsDown: how many of its four warps divide the rows
//   kLinePieces: of 16 bytes, in each line of a stage. kStages
//   kLanes: the filters in a chunk of the epilogue, which matmul_epilogue.cuh describes
#pragma once

#include "cuda/kernels/ampere.cuh"
#include "cuda/kernels/images.cuh"

constexpr int kThreads = 128;
constexpr int kPieceElements = 8;

template <class Config>
struct WarpTiling {
  static constexpr int kRows = Config::kTileRows / Config::kWarpsDown;
  static constexpr int kColumns = Config::kTileColumns * Config::kWarpsDown / (kThreads / kWarpSize);
  static constexpr int kLineBytes = 16 * Config::kLinePieces;
  static constexpr int kStageBytes = (Config::kTileRows + Config::kTileColumns) * kLineBytes;
  static constexpr int kTapPieces = (Config::kGroupChannels + kPieceElements - 1) / kPieceElements;
  static constexpr int kPieces = Config::Down::kTaps * Config::Across::kTaps * kTapPieces;

  using Sums = float[kRows / 16][kColumns / 2];

  static int first_row() { return static_cast<int>(threadIdx.x / kWarpSize % Config::kWarpsDown) * kRows; }
  static int first_column() {
    return static_cast<int>(threadIdx.x / kWarpSize / Config::kWarpsDown) * kColumns;
  }

  /// A stage has the pixels' lines, and then the filters'. Pieces are swizzled against bank conflicts.
  static char* piece(char* stage, int line, int number) {
    constexpr int kLinesInBanks = 8 / Config::kLinePieces;
    const int swizzle = natural_mod(natural_div(line, kLinesInBanks), Config::kLinePieces);
    return stage + line * kLineBytes + (number ^ swizzle) * 16;
  }

  /// Filters are dealt out so that each chunk of them ends up in one of four neighbouring threads.
  static int column_of(int thread, int value) {
    constexpr int kRun = Config::kLanes < 2 ? 2 : Config::kLanes;
    return (natural_div(value, kRun) * 4 + thread) * kRun + natural_mod(value, kRun);
  }
};

/// Copies one piece of every few lines of a stage.
template <class Config, class Index>
class StageCopier {
 public:
  using Element = typename Config::Element;

  /// `x` and `weights` start at the tile's group. `height` and `width` are the result's.
  StageCopier(const Images<Element, Index>& x, const Element* weights, Index height, Index width, Index row,
              int column)
      : x_(x), weights_(weights) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const Index pixel = op::minimum(row + own_line(i), x.count * height * width - 1);
      const Index line = natural_div(pixel, width);
      tops_[i] = natural_mod(line, height) * Down::kStride - Down::kPadBefore;
      lefts_[i] = natural_mod(pixel, width) * Across::kStride - Across::kPadBefore;
      corners_[i] =
          natural_div(line, height) * x.image_stride + tops_[i] * x.line_stride + lefts_[i] * x.pixel_stride;
    }
#pragma unroll
    for (int i = 0; i < kOwnColumns; ++i) {
      const int line = own_line(i);
      const int filter = column + Tiling::column_of(line % 8 / 2, line / 8 * 2 + line % 2);
      filters_[i] =
          static_cast<Index>(op::minimum<int>(filter, Config::kGroupFilters - 1)) * Config::kFilterStride;
    }
  }

  __forceinline__ void copy(char* stage, int step) const {
    const auto own_piece = static_cast<int>(threadIdx.x % Config::kLinePieces);
    const int piece = step * Config::kLinePieces + own_piece;
    const int tap = natural_div(piece, Tiling::kTapPieces);
    const int channel = natural_mod(piece, Tiling::kTapPieces) * kPieceElements;
    const int elements = op::minimum<int>(Config::kGroupChannels - channel, kPieceElements);
    const int bytes = piece < Tiling::kPieces ? elements * static_cast<int>(sizeof(Element)) : 0;

    const Index down = natural_div(tap, Across::kTaps) * Down::kDilation;
    const Index across = natural_mod(tap, Across::kTaps) * Across::kDilation;
    const Index from_corner = down * x_.line_stride + across * x_.pixel_stride + channel;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const bool is_read = bytes > 0 && x_.has(tops_[i] + down, lefts_[i] + across);
      copy_up_to_16_bytes(Tiling::piece(stage, own_line(i), own_piece),
                          x_.data + (is_read ? corners_[i] + from_corner : 0), is_read ? bytes : 0);
    }
    const Index in_filter = bytes > 0 ? tap * Config::kTapStride + channel : 0;
#pragma unroll
    for (int i = 0; i < kOwnColumns; ++i) {
      copy_up_to_16_bytes(Tiling::piece(stage, Config::kTileRows + own_line(i), own_piece),
                          weights_ + filters_[i] + in_filter, bytes);
    }
  }

 private:
  using Tiling = WarpTiling<Config>;
  using Down = typename Config::Down;
  using Across = typename Config::Across;
  static constexpr int kLinesAtOnce = kThreads / Config::kLinePieces;
  static constexpr int kOwnRows = Config::kTileRows / kLinesAtOnce;
  static constexpr int kOwnColumns = Config::kTileColumns / kLinesAtOnce;

  static int own_line(int i) {
    return static_cast<int>(threadIdx.x / Config::kLinePieces) + i * kLinesAtOnce;
  }

  Images<Element, Index> x_;
  const Element* weights_;
  Index tops_[kOwnRows];
  Index lefts_[kOwnRows];
  Index corners_[kOwnRows];
  Index filters_[kOwnColumns];
};

template <class Config>
__forceinline__ void multiply_stage(typename WarpTiling<Config>::Sums& sums, char* stage) {
  using Tiling = WarpTiling<Config>;
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
#pragma unroll
  for (int piece = 0; piece < Config::kLinePieces; piece += 2) {
    const auto sixteen_lines = [&](int first) {
      return load_fragments<false>(Tiling::piece(stage, first + lane % 16, piece + lane / 16));
    };
    Fragments pixels[Tiling::kRows / 16];
#pragma unroll
    for (int block = 0; block < Tiling::kRows / 16; ++block) {
      pixels[block] = sixteen_lines(Tiling::first_row() + 16 * block);
    }
#pragma unroll
    for (int column = 0; column < Tiling::kColumns; column += 16) {
      const Fragments filters = sixteen_lines(Config::kTileRows + Tiling::first_column() + column);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const UInt32 eight_filters[] = {filters.registers[half], filters.registers[half + 2]};
#pragma unroll
        for (int block = 0; block < Tiling::kRows / 16; ++block) {
          multiply_add<typename Config::Element>(&sums[block][column / 2 + 4 * half], pixels[block],
                                                 eight_filters);
        }
      }
    }
  }
}

/// Finishes the two rows that a thread has of each 16. `column` counts within the group.
template <class Config, class Sums, class Index, class Epilogue>
__forceinline__ void finish_rows(const Sums& sums, Index row, Index rows, int group, int column,
                                 const Epilogue& epilogue) {
  using Tiling = WarpTiling<Config>;
  constexpr int kLanes = Config::kLanes;
  constexpr int kChunks = Tiling::kColumns / 4 / kLanes;
  const auto lane = static_cast<int>(threadIdx.x % kWarpSize);
  start_then_finish<2 * kChunks>([&](int i) {
    const int lower = i / kChunks;
    const int first_value = i % kChunks * kLanes;
    const Index pixel = row + lane / 4 + 8 * lower;
    const int filter = column + Tiling::column_of(lane % 4, first_value);
    const int clamped =
        group * Config::kGroupFilters + op::minimum<int>(filter, Config::kGroupFilters - kLanes);
    const auto finish = epilogue(0, op::minimum(pixel, rows - 1), natural_div(clamped, kLanes));
    const bool is_own = pixel < rows && filter < Config::kGroupFilters;

    float values[1][kLanes];
#pragma unroll
    for (int value = 0; value < kLanes; ++value) {
      values[0][value] = sums[(first_value + value) / 2 * 4 + 2 * lower + (first_value + value) % 2];
    }
    return [=] { finish(values, is_own); };
  });
}

/// `height` and `width` are the result's.
template <class Config, class Element, class Index, class Epilogue>
__forceinline__ void warp_convolution(Images<Element, Index> x, const Element* weights, Index height,
                                      Index width, const Epilogue& epilogue) {
  using Tiling = WarpTiling<Config>;
  constexpr int kStages = Config::kStages;
  constexpr int kSteps = (Tiling::kPieces + Config::kLinePieces - 1) / Config::kLinePieces;
  constexpr int kGroupTiles = (Config::kGroupFilters + Config::kTileColumns - 1) / Config::kTileColumns;
  constexpr int kTilesAcross = Config::kFilters / Config::kGroupFilters * kGroupTiles;

  const Index row = static_cast<Index>(blockIdx.x / kTilesAcross) * Config::kTileRows;
  const auto group = static_cast<int>(blockIdx.x % kTilesAcross / kGroupTiles);
  const int column = static_cast<int>(blockIdx.x % kGroupTiles) * Config::kTileColumns;
  x.data += group * Config::kGroupChannels;
  weights += static_cast<Index>(group) * Config::kGroupFilters * Config::kFilterStride;
  const StageCopier<Config, Index> copier(x, weights, height, width, row, column);

  extern __shared__ __align__(128) char shared[];
  const auto stage_of = [&](int step) { return shared + natural_mod(step, kStages) * Tiling::kStageBytes; };
  const auto fetch = [&](int step) {
    if (step < kSteps) {
      copier.copy(stage_of(step), step);
    }
    commit_copies();
  };

  wait_for_previous_kernel();
#pragma unroll 1
  for (int step = 0; step < kStages - 1; ++step) {
    fetch(step);
  }
  typename Tiling::Sums sums = {};
#pragma unroll 1
  for (int step = 0; step < kSteps; ++step) {
    wait_for_copies<kStages - 2>();
    __syncthreads();
    fetch(step + kStages - 1);
    multiply_stage<Config>(sums, stage_of(step));
  }

#pragma unroll
  for (int block = 0; block < Tiling::kRows / 16; ++block) {
    finish_rows<Config>(sums[block], row + Tiling::first_row() + 16 * block, x.count * height * width, group,
                        column + Tiling::first_column(), epilogue);
  }
}
