#include "cuda/compiler/matmul_tiles.h"

#include <algorithm>
#include <array>

#include "cuda/compiler/cuda_generator.h"

namespace castiron::cuda {
namespace {

constexpr int kTileRowBytes = kTileDepth * 2;
constexpr int kStageBarrierBytes = 16;
constexpr int kWholeSharedBytes = 227 * 1024;
constexpr int kHalfSharedBytes = 113 * 1024;
constexpr int kMostStages = 32;  // A warp initialises a queue's barriers, one stage a lane.
constexpr int kFewestSharedStages = 4;

// An H100's rates, for each multiprocessor and clock.
constexpr double kMultiplyAddsPerClock = 2048;
constexpr double kSharedBytesPerClock = 128;
constexpr double kLoadBytesPerClock = 46;
constexpr double kStoreBytesPerClock = 16;
constexpr double kKernelClocks = 3000;

constexpr std::array kColumnChoices{16, 32, 48, 64, 96, 128, 192, 256};
constexpr std::array kSplitChoices{2, 3, 4, 6, 8};

int64_t parts_of(int64_t total, int64_t part) {
  return (total + part - 1) / part;
}

int stage_bytes(int rows) {
  return rows * kTileRowBytes + kStageBarrierBytes;
}

MatmulTiling evaluate_tile(const MatmulProblem& problem, int rows, int columns) {
  const int64_t tiles = problem.batch * parts_of(problem.m, rows) * parts_of(problem.n, columns);
  const int64_t waves = parts_of(tiles, kMultiprocessors);
  const int64_t steps = parts_of(problem.k, kTileDepth);

  MatmulTiling tiling{rows, columns};
  const int64_t room_for_a = (kHalfSharedBytes - steps * stage_bytes(columns)) / stage_bytes(rows);
  tiling.shares_multiprocessor = waves == 1 && rows == 64 && steps <= kMostStages &&
                                 room_for_a >= std::min<int64_t>(steps, kFewestSharedStages);
  if (tiling.shares_multiprocessor) {
    tiling.a_stages = static_cast<int>(std::max<int64_t>(std::min(steps, room_for_a), 2));
    tiling.b_stages = static_cast<int>(std::max<int64_t>(steps, 2));
  } else {
    const int64_t room = kWholeSharedBytes / (stage_bytes(rows) + stage_bytes(columns));
    tiling.a_stages = tiling.b_stages = static_cast<int>(std::clamp<int64_t>(steps * waves, 2, room));
  }

  // Each warpgroup reads its own 64 rows of a, and all of b, from shared memory.
  const double loaded_rows = tiling.shares_multiprocessor ? rows : rows + columns;
  const double step_clocks = std::max({rows * columns * kTileDepth / kMultiplyAddsPerClock,
                                       rows / 64.0 * (64 + columns) * kTileRowBytes / kSharedBytesPerClock,
                                       loaded_rows * kTileRowBytes / kLoadBytesPerClock});
  const double store_clocks = rows * columns * problem.result_bytes / kStoreBytesPerClock;
  tiling.clocks = static_cast<double>(waves) * (static_cast<double>(steps) * step_clocks + store_clocks);
  return tiling;
}

}  // namespace

int MatmulTiling::shared_bytes() const {
  return a_stages * stage_bytes(rows) + b_stages * stage_bytes(columns);
}

MatmulProblem problem_of(const ir::Value& matmul, std::span<const int64_t> sizes) {
  const auto size = [&](const Expr& expr) { return std::max<int64_t>(evaluate(expr, sizes), 1); };
  return {size(matmul.size(0)), size(matmul.size(1)), size(matmul.size(2)), size(matmul.input(0).size(2)),
          size_of(matmul.dtype())};
}

MatmulTiling choose_tiling(const MatmulProblem& problem) {
  MatmulTiling best;
  for (const int rows : {64, 128}) {
    for (const int columns : kColumnChoices) {
      const MatmulTiling candidate = evaluate_tile(problem, rows, columns);
      if (best.rows == 0 || candidate.clocks < best.clocks) {
        best = candidate;
      }
    }
  }
  return best;
}

int choose_splits(const ir::Value& matmul, std::span<const int64_t> sizes, bool summed_for_free) {
  const MatmulProblem whole = problem_of(matmul, sizes);
  int best_splits = 1;
  double best_clocks = choose_tiling(whole).clocks;
  for (const int splits : kSplitChoices) {
    if (!provably_divisible(matmul.input(0).size(2), splits * kTileDepth)) {
      continue;
    }
    const MatmulProblem parts{splits, whole.m, whole.n, whole.k / splits, size_of(DType::Float32)};
    const auto partial_bytes = static_cast<double>(splits * parts.m * parts.n * parts.result_bytes);
    const double clocks = choose_tiling(parts).clocks +
                          partial_bytes / (kMultiprocessors * kLoadBytesPerClock) +
                          (summed_for_free ? 0 : kKernelClocks);
    if (clocks < best_clocks) {
      best_splits = splits;
      best_clocks = clocks;
    }
  }
  return best_splits;
}

}  // namespace castiron::cuda
