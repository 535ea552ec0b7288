#include "cuda/compiler/matmul_tiling.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/kernel_text.h"

namespace castiron::cuda {
namespace {

constexpr int kWarpgroupThreads = 128;
constexpr int kProducerThreads = 64;

constexpr int kStageBarrierBytes = 16;
constexpr int kWholeSharedBytes = 227 * 1024;
// With one tile for each block, the deepest queues gain less than the next kernel does by starting beside
// them.
constexpr int kBriefSharedBytes = 187 * 1024;

constexpr int kMostStages = 32;  // A warp initialises a queue's barriers, one stage a lane.
constexpr int kFewestStages = 4;

// The registers of one thread from each warpgroup on a multiprocessor add up to this, and come in eights.
constexpr int kRegisterRows = 512;
constexpr int kMostRegisters = 248;
constexpr int kFewestProducerRegisters = 24;
constexpr int kMostMathRegisters = 8;
constexpr int kWorkingRegisters = 30;  // Addresses, places in the queues, and values on their way.
constexpr int kExactRegisters = 12;    // For the loop that stands in for TF32.
constexpr int kWantedSpareRegisters = 12;
constexpr int kMostLoadRegisters = 96;

// The epilogue is unrolled over a thread's sums. Beyond this, it takes seconds to compile.
constexpr int kMostEpilogueInstructions = 8000;

constexpr std::array kColumnChoices{16, 32, 48, 64, 96, 128, 144, 160, 192, 224, 256};

int whole_eights(int registers) {
  return registers / 8 * 8;
}

bool fit_stages(MatmulTiling& tiling, const MatmulProblem& problem, int room) {
  const int a_bytes = stage_bytes(tiling.rows());
  const int b_bytes = stage_bytes(tiling.columns);
  const int depth = tile_depth(problem.element_bytes);
  const auto steps = static_cast<int>(std::clamp<int64_t>(problem.steps(), 2, kMostStages));

  // Where all of a weight's tiles fit, they arrive while the previous kernel runs.
  tiling.a_stages = std::min(room / (a_bytes + b_bytes), kMostStages);
  if (const int beside_all_of_b = (room - steps * b_bytes) / a_bytes; beside_all_of_b >= kFewestStages) {
    tiling.a_stages = std::min(tiling.a_stages, beside_all_of_b);
  }
  tiling.b_stages = std::min((room - tiling.a_stages * a_bytes) / b_bytes, kMostStages);
  tiling.b_stays = problem.most_batch == 1 && problem.most_n <= tiling.columns / problem.parts &&
                   problem.most_k <= tiling.b_stages / problem.taps * depth && tiling.cluster_blocks == 1;
  if (tiling.b_stays) {
    tiling.b_stages = static_cast<int>(problem.taps * parts_of(problem.most_k, depth));
    tiling.a_stages = std::min((room - tiling.b_stages * b_bytes) / a_bytes, kMostStages);
  }
  return tiling.a_stages >= std::min(steps, kFewestStages);
}

bool fit_stages(MatmulTiling& tiling, const MatmulProblem& problem) {
  if (tiling.shares_multiprocessor) {
    return fit_stages(tiling, problem, kHalfSharedBytes);
  }
  const bool is_brief = tiling.tiles(problem) <= kMultiprocessors;
  return (is_brief && fit_stages(tiling, problem, kBriefSharedBytes)) ||
         fit_stages(tiling, problem, kWholeSharedBytes);
}

// Gives the epilogue's loads whatever registers the sums leave.
bool fit_registers(MatmulTiling& tiling, const MatmulProblem& problem) {
  const EpilogueCost& epilogue = problem.epilogue;
  const auto registers_for = [&](int bytes) {
    return static_cast<int>(parts_of(int64_t{bytes} * tiling.lanes, 4));
  };
  const int own_rows = 2 * tiling.slabs;
  const int strip_loads = own_rows * registers_for(epilogue.row_bytes) + registers_for(epilogue.column_bytes);
  const int needed = tiling.slabs * tiling.columns / 2 + strip_loads + kWorkingRegisters +
                     std::min(epilogue.instructions / 2, kMostMathRegisters) +
                     (problem.element_bytes == size_of(DType::Float32) ? kExactRegisters : 0);

  int available = std::min(whole_eights(kRegisterRows / ((tiling.warpgroups + 1) * tiling.blocks_at_once())),
                           kMostRegisters);
  // ptxas wants room for one wgmma in what a thread is launched with, whatever it gains by trading later.
  const bool fits_at_launch = tiling.warpgroups == 1 || tiling.columns / 2 + kWorkingRegisters <= available;
  if (tiling.warpgroups > 1 && !tiling.shares_multiprocessor &&
      needed + 2 * kWantedSpareRegisters >= available) {
    const int pooled = available * (tiling.warpgroups + 1);
    available = whole_eights((pooled - kFewestProducerRegisters) / tiling.warpgroups);
    tiling.consumer_registers = available;
  } else if (tiling.warpgroups == 1 && tiling.shares_multiprocessor) {
    available = whole_eights(kRegisterRows / 3);  // Two blocks' four producer warps count as one warpgroup.
  }

  const int spare = std::clamp(available - needed - kWantedSpareRegisters, 0, kMostLoadRegisters);
  tiling.strips_ahead = spare / std::max(strip_loads, 1);
  tiling.strips_gained = own_rows * tiling.lanes * problem.parts / std::max(strip_loads, 1);
  return fits_at_launch && needed <= available;
}

std::vector<MatmulTiling> all_tilings() {
  constexpr std::array<MatmulTiling, 7> kConsumers{
      {{1, 1}, {1, 2}, {2, 1}, {2, 2}, {3, 1}, {2, 1, /*takes_turns=*/true}, {2, 2, /*takes_turns=*/true}}};
  std::vector<MatmulTiling> tilings;
  for (MatmulTiling tiling : kConsumers) {
    for (const int columns : kColumnChoices) {
      tiling.columns = columns;
      for (const auto& [blocks, shares] : {std::pair{1, true}, {1, false}, {2, false}}) {
        tiling.cluster_blocks = blocks;
        tiling.shares_multiprocessor = shares;
        tilings.push_back(tiling);
      }
    }
  }
  return tilings;
}

}  // namespace

int64_t MatmulProblem::steps() const {
  return taps * parts_of(k, tile_depth(element_bytes));
}

MatmulProblem problem_of(const MatmulShape& shape, std::span<const int64_t> sizes,
                         const EpilogueCost& epilogue) {
  const auto size = [&](const Expr& expr) { return std::max<int64_t>(evaluate(expr, sizes), 1); };
  const auto most = [](const Expr& expr) { return std::max<int64_t>(range_of(expr).upper, 1); };
  constexpr int kMostLanes = 8;
  return {.batch = size(shape.batch),
          .m = size(shape.m),
          .n = size(shape.n),
          .k = size(shape.k),
          .taps = shape.taps,
          .parts = shape.parts,
          .element_bytes = shape.element_bytes,
          .most_lanes = lanes_for(shape.n, std::min(kTensorAlignment / epilogue.stored_bytes, kMostLanes)),
          .most_batch = most(shape.batch),
          .most_m = most(shape.m),
          .most_n = most(shape.n),
          .most_k = most(shape.k),
          .epilogue = epilogue};
}

int stage_bytes(int rows) {
  return rows * kTileRowBytes + kStageBarrierBytes;
}

int depth_bytes(int64_t k, int element_bytes) {
  constexpr int kWgmmaBytes = 32;
  const auto depth = static_cast<int>(std::clamp<int64_t>(k, 1, tile_depth(element_bytes)));
  return parts_of(depth * element_bytes, kWgmmaBytes) * kWgmmaBytes;
}

int64_t MatmulTiling::tiles(const MatmulProblem& problem) const {
  return problem.batch * parts_of(problem.m, cluster_rows()) * parts_of(problem.n * problem.parts, columns) *
         cluster_blocks;
}

int MatmulTiling::producer_registers() const {
  const int pooled = whole_eights(kRegisterRows / (warpgroups + 1)) * (warpgroups + 1);
  return consumer_registers == 0 ? 0 : pooled - warpgroups * consumer_registers;
}

int MatmulTiling::threads() const {
  // Registers are traded by whole warpgroups.
  return warpgroups * kWarpgroupThreads + (consumer_registers > 0 ? kWarpgroupThreads : kProducerThreads);
}

int MatmulTiling::shared_bytes() const {
  return a_stages * stage_bytes(rows()) + b_stages * stage_bytes(columns);
}

std::string MatmulTiling::name() const {
  return fmt::format("{}x{}x{}{}{}{}", warpgroups, slabs * kSlabRows, columns, takes_turns ? "-turns" : "",
                     cluster_blocks > 1 ? "-cluster" : "", shares_multiprocessor ? "-half" : "");
}

bool fit(MatmulTiling& tiling, const MatmulProblem& problem) {
  tiling.lanes = problem.most_lanes;
  while (tiling.columns / problem.parts % (4 * tiling.lanes) != 0) {
    tiling.lanes /= 2;
  }
  tiling.copied_rows = static_cast<int>(std::min<int64_t>(tiling.rows(), problem.most_m));
  const bool has_stages = fit_stages(tiling, problem);
  const int results = tiling.slabs * tiling.columns / 2 / problem.parts;
  return fit_registers(tiling, problem) && has_stages &&
         results * problem.epilogue.instructions <= kMostEpilogueInstructions;
}

std::vector<MatmulTiling> possible_tilings(const MatmulProblem& problem) {
  static const std::vector<MatmulTiling> kAll = all_tilings();
  std::vector<MatmulTiling> possible;
  for (MatmulTiling tiling : kAll) {
    if (fit(tiling, problem)) {
      possible.push_back(tiling);
    }
  }
  if (possible.empty()) {  // The epilogue is too large for any tile.
    possible.push_back({.columns = kColumnChoices[0]});
    fit(possible[0], problem);
  }
  return possible;
}

}  // namespace castiron::cuda
