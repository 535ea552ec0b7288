#include "cuda/compiler/matmul_config.h"

#include "cuda/compiler/wgmma_text.h"

namespace castiron::cuda {

std::string tiling_constants(const MatmulTiling& tiling) {
  std::string text;
  const auto define = [&](std::string_view name, auto value) { text += constant_line(name, value); };
  define("kWarpgroups", tiling.warpgroups);
  define("kSlabs", tiling.slabs);
  define("kTakesTurns", tiling.takes_turns);
  define("kTileRows", tiling.rows());
  define("kTileColumns", tiling.columns);
  define("kConsumerRegisters", tiling.consumer_registers);
  define("kProducerRegisters", tiling.producer_registers());
  define("kLanes", tiling.lanes);
  define("kCopiedRows", tiling.copied_rows);
  define("kStripsAhead", tiling.strips_ahead);
  define("kStripsGained", tiling.strips_gained);
  return text;
}

std::string multiply_function(DType dtype, const MatmulTiling& tiling, bool transposes_a, bool transposes_b) {
  return fmt::format(
      "static __forceinline__ void multiply(float (&sums)[kTileColumns / 2], UInt64 a, UInt64 b, "
      "int accumulate) {{\n{}\n}}\n",
      wgmma_of_tiles(dtype, tiling.columns, transposes_a, transposes_b));
}

// wgmma gives thread t the columns 8 p + 2 t + e, for each pair p and each e of 0 and 1. So that these are
// its chunk, that row of the tile has to be row lanes * t + 2 p + e of b.
TensorMap map_of_columns(View b, const MatmulTiling& tiling, int parts) {
  const int depth = tile_depth(size_of(b.dtype));
  if (tiling.lanes <= 2) {
    return {b, {1, tiling.columns / parts, depth}};
  }
  const int pairs = tiling.lanes / 2;
  const Expr row = b.strides[1];
  b.shape = {b.shape[0], pairs, floor_div(b.shape[1], tiling.lanes), 2, b.shape[2]};
  b.strides = {b.strides[0], 2 * row, tiling.lanes * row, row, 1};
  return {b, {1, pairs, 4, 2, depth}};
}

}  // namespace castiron::cuda
