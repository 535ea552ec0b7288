#include "cuda/compiler/grouped_tiling.h"

#include <algorithm>
#include <utility>

#include "base/switches.h"
#include "cuda/compiler/kernel_text.h"
#include "cuda/compiler/matmul_epilogue.h"
#include "plan/grouped_epilogues.h"

namespace castiron::cuda {
namespace {

// As measured on an H100. Consumers that take turns hide their epilogues, and large or shared tiles spare L2.
// With three slabs, a long group also needs no tile of a single one, which would mostly wait for b.
std::vector<MatmulTiling> best_tilings_first(const GroupedProblem& problem, bool has_short_groups) {
  std::vector<MatmulTiling> tilings;
  const auto add = [&](int slabs, int panels) {
    for (int blocks = has_short_groups ? 1 : 2; blocks > 0; --blocks) {
      tilings.push_back({.warpgroups = 2,
                         .slabs = slabs,
                         .takes_turns = true,
                         .columns = panels * kPanelWidth,
                         .cluster_blocks = blocks});
    }
  };
  if (!has_short_groups) {
    if (!problem.cuts_rows) {
      add(2, 3);
    }
    add(3, 2);
  }
  add(2, 2);
  add(1, 3);
  add(1, 2);
  return tilings;
}

bool suits(const MatmulTiling& tiling, const GroupedProblem& problem) {
  const Expr along_cluster =
      problem.cuts_rows ? problem.tiles_across(tiling) : ceil_div(problem.shape.m, tiling.rows());
  return tiling.lanes == kChunkColumns && provably_divisible(along_cluster, tiling.cluster_blocks) &&
         (!problem.transposes_b() || tiling.columns / problem.shape.parts % kPanelWidth == 0);
}

// Tiles of 192 that overhang lose more than they gain on those of 128, unless there are many.
bool overhangs_much(const MatmulTiling& tiling, const MatmulProblem& typical, bool cuts_rows) {
  const auto overhangs = [](int64_t size, int length) {
    constexpr int kOddLength = 3 * kPanelWidth;
    constexpr double kMostGrowth = 1.02;
    return length == kOddLength &&
           static_cast<double>(parts_of(size, length) * length) > kMostGrowth * static_cast<double>(size);
  };
  return overhangs(typical.n * typical.parts, tiling.columns) ||
         (!cuts_rows && overhangs(typical.m, tiling.rows()));
}

}  // namespace

std::optional<MatmulTiling> tuned_tiling(const GroupedProblem& problem, const Body& epilogue,
                                         const Schedule& schedule, bool has_short_groups) {
  // A tensor map cannot be empty.
  if (!provably_divisible(problem.shape.n, kChunkColumns) || !provably_less(0, problem.shape.k)) {
    return std::nullopt;
  }
  MatmulProblem typical = problem_of(problem.shape, schedule.typical_sizes, cost_of_epilogue(epilogue));
  typical.most_lanes = kChunkColumns;
  typical.epilogue.row_bytes += std::exchange(typical.epilogue.column_bytes, 0);  // Rows share no loads.
  typical.most_batch = Range::kHighest;                                           // So b never stays.

  std::vector<MatmulTiling> tilings = best_tilings_first(problem, has_short_groups);
  const auto is_forced = [](const MatmulTiling& tiling) { return lists("CASTIRON_MATMUL", tiling.name()); };
  if (const auto forced = std::ranges::find_if(tilings, is_forced); forced != tilings.end()) {
    std::rotate(tilings.begin(), forced, forced + 1);
  }
  for (MatmulTiling& tiling : tilings) {
    if (fit(tiling, typical) && suits(tiling, problem) &&
        (is_forced(tiling) || !overhangs_much(tiling, typical, problem.cuts_rows))) {
      // Walking through the groups takes registers, in the producers and the consumers alike.
      constexpr int kMostConsumerRegisters = 232;
      tiling.consumer_registers = std::min(tiling.consumer_registers, kMostConsumerRegisters);
      tiling.strips_ahead = std::clamp(tiling.strips_ahead - 1, 0, 1);
      return tiling;
    }
  }
  return std::nullopt;
}

MatmulTiling portable_tiling(const GroupedProblem& problem) {
  constexpr int kColumns = 128;
  constexpr int kColumnsWithoutChunks = 32;  // The epilogue then has more strips, and takes long to compile.
  constexpr int kStages = 4;
  // Threads have pairs of columns, and can exchange those for whole chunks.
  const int lanes =
      provably_divisible(problem.shape.n, kChunkColumns) ? kChunkColumns : lanes_for(problem.shape.n, 2);
  return {.slabs = 2,
          .columns = lanes == kChunkColumns ? kColumns : kColumnsWithoutChunks,
          .a_stages = kStages,
          .b_stages = kStages,
          .lanes = lanes,
          .strips_gained = 1};
}

}  // namespace castiron::cuda
