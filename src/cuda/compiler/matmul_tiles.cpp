#include "cuda/compiler/matmul_tiles.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/switches.h"
#include "cuda/compiler/alternatives.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/matmul_few_rows.h"

namespace castiron::cuda {
namespace {

// An H100's rates, fitted to timelines of whole models. These are for each multiprocessor,
constexpr double kMultipliedBytesPerClock = 4096;  // Multiplications, times the size of an operand.
constexpr double kSharedBytesPerClock = 128;
constexpr double kLoadBytesPerClock = 54;
constexpr double kStoreBytesPerClock = 18;
constexpr double kInstructionsPerClock = 128;
// and these for all together.
constexpr double kCacheBytesPerClock = 5800;

constexpr double kKernelClocks = 2400;
constexpr double kFewestStepClocks = 200;
constexpr double kClusterClocks = 1200;
constexpr double kEarlyStartClocks = 500;  // Saved where the next kernel fits beside this one.
// Moving data takes power, which lowers the clock even where the time is hidden.
constexpr double kHiddenShare = 0.15;
constexpr double kLineBytes = 128;

constexpr std::array kSplitChoices{2, 3, 4, 6, 8};

double overlapped(double first, double second) {
  return std::max(first, second) + kHiddenShare * std::min(first, second);
}

// Of one tile's mainloop, were its operands there.
double multiply_clocks(const MatmulTiling& tiling, const MatmulProblem& problem) {
  const double rows = tiling.rows();
  const double depth = depth_bytes(problem.k, problem.element_bytes);
  const double shared_bytes = rows / kSlabRows * (kSlabRows + tiling.columns) * depth;
  return static_cast<double>(problem.steps()) *
         std::max({rows * tiling.columns * depth / kMultipliedBytesPerClock,
                   shared_bytes / kSharedBytesPerClock, kFewestStepClocks});
}

// Of all of a multiprocessor's `tiles`. The first stages of b arrive before the kernel's time begins.
double load_clocks(const MatmulTiling& tiling, const MatmulProblem& problem, double tiles) {
  const double steps = tiles * static_cast<double>(problem.steps());
  const double a_bytes = steps * tiling.rows() * kTileRowBytes;
  const double b_bytes = std::max((tiling.b_stays ? steps / tiles : steps) - tiling.b_stages / 2.0, 0.0) *
                         tiling.columns * kTileRowBytes;
  const auto busy = static_cast<double>(std::min<int64_t>(tiling.tiles(problem), kMultiprocessors));
  return std::max((a_bytes + b_bytes) / kLoadBytesPerClock,
                  (a_bytes + b_bytes / tiling.cluster_blocks) * busy / kCacheBytesPerClock);
}

double epilogue_clocks(const MatmulTiling& tiling, const MatmulProblem& problem) {
  const EpilogueCost& cost = problem.epilogue;
  const double columns = static_cast<double>(tiling.columns) / problem.parts;
  const double narrowness = std::sqrt(std::max(kLineBytes / (columns * cost.stored_bytes), 1.0)) *
                            std::pow(static_cast<double>(problem.most_lanes) / tiling.lanes, 0.25);
  const double stalls = cost.row_bytes > 0 && tiling.strips_ahead == 0 ? 1.5 : 1;
  return tiling.rows() * columns * stalls *
         overlapped(cost.instructions / kInstructionsPerClock,
                    (cost.stored_bytes + cost.row_bytes) * narrowness / kStoreBytesPerClock);
}

double clocks_of(const MatmulTiling& tiling, const MatmulProblem& problem) {
  const auto tiles = static_cast<double>(parts_of(tiling.tiles(problem), kMultiprocessors));
  const double multiply = multiply_clocks(tiling, problem);
  const double epilogue = epilogue_clocks(tiling, problem);
  const double later_tile = tiling.takes_turns ? overlapped(multiply, epilogue) : multiply + epilogue;
  const double until_last_epilogue =
      overlapped(multiply + (tiles - 1) * later_tile, load_clocks(tiling, problem, tiles));

  // One warpgroup alone has too few warps to keep the multiprocessor busy.
  constexpr double kAloneFactor = 1.4;
  const bool finishes_alone = tiling.takes_turns || tiling.warpgroups == 1;
  const bool starts_next_early = tiling.shares_multiprocessor && tiles == 1 && tiling.warpgroups == 1;
  const double crowding = tiling.shares_multiprocessor && !starts_next_early ? 1.1 : 1;
  return kKernelClocks + crowding * until_last_epilogue + epilogue * (finishes_alone ? kAloneFactor : 1) +
         (tiling.cluster_blocks > 1 ? kClusterClocks : 0) - (starts_next_early ? kEarlyStartClocks : 0);
}

std::string name_of(const MatmulProblem& problem) {
  return fmt::format("{}x{}x{}", problem.m, problem.n * problem.parts, problem.k * problem.taps);
}

// Whether CASTIRON_MATMUL asks for `choice`, for this problem or for all.
bool is_forced(const MatmulProblem& problem, std::string_view choice) {
  static constexpr const char* kVariable = "CASTIRON_MATMUL";
  return lists(kVariable, choice) || lists(kVariable, fmt::format("{}={}", name_of(problem), choice));
}

MatmulTiling fastest_tiling(const MatmulProblem& problem) {
  return std::ranges::min(possible_tilings(problem), {},
                          [&](const MatmulTiling& tiling) { return clocks_of(tiling, problem); });
}

std::vector<MatmulTiling> allowed_tilings(const MatmulProblem& problem) {
  const std::vector<MatmulTiling> possible = possible_tilings(problem);
  const auto forced = std::ranges::find_if(
      possible, [&](const MatmulTiling& tiling) { return is_forced(problem, tiling.name()); });
  return forced != possible.end() ? std::vector{*forced} : possible;
}

}  // namespace

std::vector<MatmulTiling> choose_tilings(std::span<const MatmulProblem> problems) {
  const std::vector<MatmulTiling> allowed = allowed_tilings(problems.back());
  const auto clocks = [&](size_t tiling, size_t problem) {
    return clocks_of(allowed[tiling], problems[problem]);
  };
  const std::vector<size_t> chosen = choose_few(allowed.size(), problems.size(), clocks);
  std::vector<MatmulTiling> tilings;
  for (size_t i = 0; i < problems.size(); ++i) {
    tilings.push_back(allowed[chosen[i]]);
    if (debugging("tiles") && (i + 1 == problems.size() || chosen[i + 1] != chosen[i])) {
      fmt::print(stderr, "castiron: {} of {}={}, {:.0f} clocks\n", problems[i].batch, name_of(problems[i]),
                 tilings[i].name(), clocks(chosen[i], i));
    }
  }
  return tilings;
}

int choose_splits(const ir::Value& matmul, std::span<const int64_t> sizes, bool summed_for_free) {
  const MatmulProblem whole =
      problem_of(shape_of(matmul, /*pairs_columns=*/false), sizes, {.stored_bytes = size_of(matmul.dtype())});
  if (has_few_rows(matmul, sizes) || is_forced(whole, "split1")) {
    return 1;
  }
  int best_splits = 1;
  double best_clocks = clocks_of(fastest_tiling(whole), whole);
  for (const int splits : kSplitChoices) {
    if (!provably_divisible(matmul.input(0).size(2), splits * tile_depth(whole.element_bytes))) {
      continue;
    }
    if (is_forced(whole, fmt::format("split{}", splits))) {
      return splits;
    }
    MatmulProblem parts = whole;
    parts.batch = parts.most_batch = splits;
    parts.k = whole.k / splits;
    parts.epilogue.stored_bytes = size_of(DType::Float32);
    parts.most_lanes = std::min(parts.most_lanes, kTensorAlignment / parts.epilogue.stored_bytes);
    const auto partial_bytes = static_cast<double>(splits * parts.m * parts.n * parts.epilogue.stored_bytes);
    const double clocks = clocks_of(fastest_tiling(parts), parts) +
                          partial_bytes / (kMultiprocessors * kStoreBytesPerClock) +
                          (summed_for_free ? 0 : kKernelClocks);
    if (clocks < best_clocks) {
      best_splits = splits;
      best_clocks = clocks;
    }
  }
  return best_splits;
}

}  // namespace castiron::cuda
