#include "cuda/compiler/attention_tiles.h"

#include <algorithm>
#include <array>
#include <vector>

#include "cuda/compiler/cuda_generator.h"
#include "cuda/compiler/matmul_tiling.h"

namespace castiron::cuda {
namespace {

constexpr int kWarpThreads = 32;
constexpr int kWarpRows = 16;
constexpr int kWarpgroupWarps = 4;
constexpr int kMostPortableSharedBytes = 99 * 1024;

// On sm_90, which keeps 1 KiB for each block.
int most_shared_bytes(int blocks_at_once) {
  return ((228 / blocks_at_once) - 1) * 1024;
}

int panels_for(int width) {
  constexpr int kPanelColumns = 64;
  return static_cast<int>(parts_of(width, kPanelColumns));
}

// In halves, of which a float32 takes the room of two.
int widest(const AttentionProblem& problem) {
  return std::max(problem.key_width, problem.value_width) * problem.element_bytes / 2;
}

int64_t rows_of_key_head(const AttentionProblem& problem) {
  return problem.queries * (problem.heads / problem.key_heads);
}

int64_t tile_count(const AttentionProblem& problem, const WarpTiling& tiling) {
  return problem.batch * problem.key_heads * parts_of(rows_of_key_head(problem), tiling.rows());
}

// Each warp has rows of its own. Wide heads take fewer keys at a time, to stay within registers.
WarpTiling share_out_rows(const AttentionProblem& problem) {
  const int width = widest(problem);
  WarpTiling tiling{.row_warps = 4, .warp_keys = width <= 64 ? 64 : width <= 128 ? 32 : 16};
  tiling.stages = problem.most_keys <= tiling.keys() ? 1 : 2;
  return tiling;
}

// Few rows are spread over the GPU by their keys: first over a block's warps, then over a cluster's blocks.
WarpTiling share_out_keys(const AttentionProblem& problem, bool tuned) {
  constexpr int kMostSplits = 8;
  constexpr int kMostStages = 4;
  constexpr int kLeastKeysToSplit = 257;  // Below this, merging costs more than it saves.
  WarpTiling tiling{.key_warps = 4, .warp_keys = widest(problem) <= 64 ? 32 : 16};
  while (tuned && problem.keys >= kLeastKeysToSplit && tiling.splits < kMostSplits &&
         tiling.splits * tiling.keys() < problem.keys &&
         tile_count(problem, tiling) * tiling.splits * 2 <= kMultiprocessors) {
    tiling.splits *= 2;
  }

  const int steps_at_once = tiling.splits * tiling.keys();
  tiling.stages = problem.most_keys <= steps_at_once ? 1 : kMostStages;
  // With more blocks than multiprocessors, one should load while another starts or ends.
  const int sharers = tile_count(problem, tiling) > kMultiprocessors && widest(problem) <= 128 ? 2 : 1;
  while (tiling.shared_bytes(problem) > (tuned ? most_shared_bytes(sharers) : kMostPortableSharedBytes)) {
    if (tiling.stages > 2) {
      --tiling.stages;
    } else {
      tiling.key_warps /= 2;
      tiling.stages = 2;
    }
  }
  return tiling;
}

bool fits_registers(const AttentionProblem& problem, const WarpgroupTiling& tiling) {
  const int available = tiling.consumers == 3 || tiling.blocks_at_once == 2 ? 160 : 224;
  const int scores = tiling.keys / 2;
  const int others = problem.bias == AttentionProblem::Bias::PerScore ? 32 + scores : 32;
  return scores + scores / 2 + padded_width(problem.value_width) / 2 + others <= available;
}

int64_t tile_count(const AttentionProblem& problem, const WarpgroupTiling& tiling) {
  return problem.batch * problem.heads * parts_of(problem.queries, tiling.queries());
}

// Takes no more memory than it can use, which leaves room for the kernels on either side to overlap with it.
// Returns false if even the fewest stages do not fit.
bool choose_stages(const AttentionProblem& problem, WarpgroupTiling& tiling) {
  constexpr int64_t kMostStages = 4;
  const int64_t rounds = parts_of(tile_count(problem, tiling), tiling.most_blocks());
  const int64_t steps = rounds * parts_of(problem.keys, tiling.keys);
  const int fewest_stages = problem.is_static && steps == 1 ? 1 : 2;
  const auto most_stages = static_cast<int>(std::clamp<int64_t>(steps, fewest_stages, kMostStages));
  for (tiling.query_stages = problem.is_static && rounds == 1 ? 1 : 2; tiling.query_stages > 0;
       --tiling.query_stages) {
    for (tiling.stages = most_stages; tiling.stages >= fewest_stages; --tiling.stages) {
      if (tiling.shared_bytes(problem) <= most_shared_bytes(tiling.blocks_at_once)) {
        return true;
      }
    }
  }
  return false;
}

// Fitted to measurements on Hopper.
double step_nanoseconds(const AttentionProblem& problem, const WarpgroupTiling& tiling) {
  // Below 64 keys, scoring is bound by reading the queries from shared memory.
  const int scored_keys = std::max(tiling.keys, 32 + (tiling.keys / 2));
  const double products = 0.021 * ((scored_keys * padded_width(problem.key_width)) +
                                   (tiling.keys * padded_width(problem.value_width)));
  const double softmax = (3.0 * tiling.keys) + 95;
  const double each_consumer = std::max(products, softmax) + (0.15 * std::min(products, softmax));
  // Fewer warpgroups hide less of each other's waiting.
  const int warpgroups = tiling.consumers * tiling.blocks_at_once;
  const std::array<double, 3> waiting{(0.5 * products) + (1.3 * tiling.keys), 1.0 * tiling.keys, 0};
  return (warpgroups * each_consumer) + waiting.at(warpgroups - 1);
}

double estimate_nanoseconds(const AttentionProblem& problem, const WarpgroupTiling& tiling) {
  const double step = step_nanoseconds(problem, tiling);
  const int64_t tiles = tile_count(problem, tiling);
  const bool waits_for_queries = tiling.query_stages == 1 && tiles > tiling.most_blocks();
  const double overhead = (tiling.consumers == 1 ? 600 : 850) + (waits_for_queries ? 600 : 0);
  if (!problem.is_uneven) {
    return static_cast<double>(parts_of(tiles, tiling.most_blocks())) *
           ((static_cast<double>(parts_of(problem.keys, tiling.keys)) * step) + overhead);
  }

  // An uneven mask is taken to be causal.
  const int64_t tiles_in_head = parts_of(problem.queries, tiling.queries());
  const auto tile_time = [&](int64_t tile) {
    const int64_t keys = std::min({(tile + 1) * tiling.queries(), problem.queries, problem.keys});
    return (static_cast<double>(parts_of(keys, tiling.keys)) * step) + overhead;
  };
  constexpr int64_t kSamples = 64;
  double mean = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    mean += tile_time(sample * tiles_in_head / kSamples) / kSamples;
  }
  return std::max(tile_time(tiles_in_head - 1), mean * static_cast<double>(tiles) / tiling.most_blocks());
}

// Sections of equal size, each with keys and values that stay in L2.
int choose_section_heads(const AttentionProblem& problem) {
  constexpr int64_t kBytesKeptInL2 = 32 << 20;
  const int64_t head_bytes = problem.keys * (problem.key_width + problem.value_width) * problem.element_bytes;
  const int64_t most =
      std::max<int64_t>(kBytesKeptInL2 / head_bytes, 1) * (problem.heads / problem.key_heads);
  const int64_t heads = problem.batch * problem.heads;
  return problem.is_uneven ? static_cast<int>(parts_of(heads, parts_of(heads, most))) : 1;
}

std::vector<WarpgroupTiling> candidates_for(const AttentionProblem& problem) {
  std::vector<WarpgroupTiling> shapes{{.consumers = 1}, {.consumers = 2}};
  if (widest(problem) <= 64) {  // Wider heads would leave these too few registers for the keys.
    shapes.push_back({.consumers = 3});
    shapes.push_back({.consumers = 1, .blocks_at_once = 2});
  }

  // Only a known number of keys is worth fitting the steps to.
  const int most_keys =
      problem.is_static
          ? 208
          : static_cast<int>(parts_of(std::clamp<int64_t>(problem.most_keys, 32, 128), 16)) * 16;
  std::vector<WarpgroupTiling> candidates;
  for (WarpgroupTiling tiling : shapes) {
    for (tiling.keys = most_keys; tiling.keys >= 32; tiling.keys -= 16) {
      if (fits_registers(problem, tiling) && choose_stages(problem, tiling)) {
        candidates.push_back(tiling);
        if (!problem.is_static) {
          break;
        }
      }
    }
  }
  return candidates;
}

WarpgroupTiling choose_warpgroups(const AttentionProblem& problem) {
  WarpgroupTiling best = std::ranges::min(candidates_for(problem), {}, [&](const WarpgroupTiling& tiling) {
    return estimate_nanoseconds(problem, tiling);
  });
  best.section_heads = choose_section_heads(problem);
  // Over many steps the warpgroups fall into turns by themselves.
  constexpr int kMostKeysForTurns = 2048;
  best.takes_turns = problem.keys <= kMostKeysForTurns;
  return best;
}

}  // namespace

int padded_width(int width) {
  return static_cast<int>(parts_of(width, 16)) * 16;
}

int WarpTiling::rows() const {
  return row_warps * kWarpRows;
}

int WarpTiling::threads() const {
  return row_warps * key_warps * kWarpThreads;
}

// The size of AttentionMemory, which the kernel checks.
int WarpTiling::shared_bytes(const AttentionProblem& problem) const {
  const int key_row = padded_width(problem.key_width) * problem.element_bytes + 16;
  const int value_row = padded_width(problem.value_width) * problem.element_bytes + 16;
  const int operands = rows() * key_row + stages * keys() * (key_row + value_row);
  const int partial = (padded_width(problem.value_width) + 8) * static_cast<int>(sizeof(float));
  const int inbox = (splits > 1 ? rows() * partial : 0) + 16;
  return std::max(operands, key_warps * rows() * partial) + inbox;
}

int WarpgroupTiling::queries() const {
  return consumers * kWarpgroupWarps * kWarpRows;
}

int WarpgroupTiling::most_blocks() const {
  return kMultiprocessors * blocks_at_once;
}

// Only a whole warpgroup can hand its registers to the consumers.
int WarpgroupTiling::threads() const {
  return (consumers * kWarpgroupWarps + (consumers > 1 ? kWarpgroupWarps : 1)) * kWarpThreads;
}

// The size of AttentionPipeline::Memory, which the kernel checks.
int WarpgroupTiling::shared_bytes(const AttentionProblem& problem) const {
  constexpr int kPanelRowBytes = 128;
  constexpr int kStepBytes = 32;
  constexpr int kBarrierPairBytes = 16;
  const int key_panels = panels_for(problem.key_width);
  const int value_panels = panels_for(problem.value_width);
  const int panel_rows = queries() * (query_stages * key_panels + std::min(value_panels, 2)) +
                         stages * keys * (key_panels + value_panels);
  const int biases = problem.bias == AttentionProblem::Bias::PerKey ? keys : 4;
  const int slots = (stages + 2) * (kStepBytes + biases * static_cast<int>(sizeof(float)));
  return panel_rows * kPanelRowBytes + slots + (query_stages + 2 * stages) * kBarrierPairBytes;
}

AttentionTiling choose_tiling(const AttentionProblem& problem, bool tuned) {
  // A warpgroup takes 64 queries of one head, and all their keys.
  constexpr int kFewestQueriesForWarpgroups = 32;
  constexpr int kMostKeysForFewWarpgroups = 512;
  const WarpTiling by_keys = share_out_keys(problem, tuned);
  const bool has_few_tiles = tile_count(problem, by_keys) <= kMultiprocessors;
  if (tuned && problem.element_bytes == 2 && problem.queries >= kFewestQueriesForWarpgroups &&
      (!has_few_tiles || problem.keys <= kMostKeysForFewWarpgroups)) {
    return choose_warpgroups(problem);
  }
  const WarpTiling by_rows = share_out_rows(problem);
  const bool rows_fill_gpu =
      rows_of_key_head(problem) > by_rows.rows() / 2 && tile_count(problem, by_rows) >= kMultiprocessors / 2;
  return rows_fill_gpu ? by_rows : by_keys;
}

}  // namespace castiron::cuda
