// For src/cuda/kernels/warp_convolution.cuh.
#include <algorithm>
#include <array>

#include "cuda/compiler/convolution_kernels.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/matmul_config.h"
#include "cuda/compiler/matmul_shape.h"

namespace castiron::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kPieceElements = 8;

struct Tile {
  int rows;
  int columns;
  int warps_down;
  int line_pieces;
  int stages;
};

// None needs more than the 99 KiB of shared memory that every GPU has.
constexpr std::array<Tile, 7> kTiles{{{128, 128, 2, 4, 4},
                                      {128, 64, 2, 8, 3},
                                      {64, 64, 2, 8, 4},
                                      {128, 32, 4, 8, 3},
                                      {64, 32, 4, 8, 6},
                                      {128, 16, 4, 8, 3},
                                      {64, 16, 4, 8, 8}}};

// In clocks, for each element of the sum. Blocks that share a multiprocessor hide some of each other's waits.
double cost_of(const Tile& tile, const ConvolutionProblem& problem) {
  constexpr double kProductsPerClock = 2048;
  constexpr double kLoadedElementsPerClock = 32;
  constexpr double kUnhiddenTiles = 0.5;
  const int64_t pixels = problem.typical_images * problem.down.typical_places * problem.across.typical_places;
  const int64_t tiles = parts_of(pixels, tile.rows) * parts_of(problem.group_filters, tile.columns) *
                        (problem.filters / problem.group_filters);
  return (static_cast<double>(parts_of(tiles, kMultiprocessors)) + kUnhiddenTiles) *
         (tile.rows * tile.columns / kProductsPerClock +
          (tile.rows + tile.columns) / kLoadedElementsPerClock);
}

}  // namespace

bool suits_warp_convolution(const ir::Value& convolution) {
  // In multiply-adds for each element moved. Beyond it, the library's speed is worth more than an epilogue.
  constexpr int64_t kMostIntensity = 256;
  const ir::Value& weight = convolution.input(1);
  if (!is_half(weight.dtype()) || !has_fixed_windows(convolution)) {
    return false;
  }
  const int64_t filters = weight.size(0).offset();
  const int64_t channels = weight.size(-1).offset();
  if (convolution.as<ir::Convolution>()->groups > 1) {
    return channels % kPieceElements == 0;
  }
  return is_pointwise(convolution) ? channels * filters <= kMostIntensity * (channels + filters)
                                   : !has_thin_patches(convolution);
}

GeneratedStep generate_warp_convolution(const Group& group, const Schedule& schedule) {
  const ConvolutionProblem problem = convolution_problem(group.anchor, schedule);
  const Tile tile = std::ranges::min(kTiles, {}, [&](const Tile& each) { return cost_of(each, problem); });
  const int warp_columns = tile.columns * tile.warps_down / kWarps;
  const int lanes = lanes_for(problem.group_filters, std::min(warp_columns / 4, kPieceElements));
  const int64_t pieces =
      problem.down.taps * problem.across.taps * parts_of(problem.group_channels, kPieceElements);
  const auto stages =
      static_cast<int>(std::min<int64_t>(tile.stages, parts_of(pieces, tile.line_pieces) + 1));
  const View weight = schedule.view_of(matrices_of_b(group.anchor));

  KernelFrame frame;
  frame.definitions = constant_line("kFilterStride", weight.strides[1].offset()) +
                      constant_line("kTapStride", weight.strides[0].offset()) +
                      constant_line("kTileRows", tile.rows) + constant_line("kTileColumns", tile.columns) +
                      constant_line("kWarpsDown", tile.warps_down) +
                      constant_line("kLinePieces", tile.line_pieces) + constant_line("kStages", stages);
  frame.threads = kWarps * 32;
  frame.blocks_at_once = 2;
  frame.shared_bytes = stages * (tile.rows + tile.columns) * tile.line_pieces * kTensorAlignment;
  frame.blocks = ceil_div(shape_of(group.anchor, /*pairs_columns=*/false).m, tile.rows) *
                 parts_of(problem.group_filters, tile.columns) * (problem.filters / problem.group_filters);
  return assemble_convolution(frame, "warp_convolution", lanes, group, schedule);
}

}  // namespace castiron::cuda
