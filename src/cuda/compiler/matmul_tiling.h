// The ways in which src/cuda/kernels/matmul_sm90.cuh can be set up for a problem.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "cuda/compiler/matmul_shape.h"

namespace castiron::cuda {

/// For each element of the result.
struct EpilogueCost {
  int instructions = 0;
  int row_bytes = 0;     ///< Loaded from tensors that differ between rows, such as a residual.
  int column_bytes = 0;  ///< Loaded from those that do not, such as a bias.
  int stored_bytes = 2;
};

/// A MatmulShape at its typical sizes.
struct MatmulProblem {
  int64_t batch = 1;
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  int64_t taps = 1;
  int parts = 1;
  int element_bytes = 2;
  int most_lanes = 1;
  /// Upper bounds, over all sizes.
  int64_t most_batch = 1;
  int64_t most_m = 1;
  int64_t most_n = 1;
  int64_t most_k = 1;
  EpilogueCost epilogue;

  int64_t steps() const;  ///< Of each tile.
};

MatmulProblem problem_of(const MatmulShape& shape, std::span<const int64_t> sizes,
                         const EpilogueCost& epilogue = {});

template <class Integer>
Integer parts_of(Integer total, std::type_identity_t<Integer> part) {
  return (total + part - 1) / part;
}

constexpr int kTileRowBytes = 128;
constexpr int kSlabRows = 64;

/// Elements of k in one stage of a queue.
constexpr int tile_depth(int element_bytes) {
  return kTileRowBytes / element_bytes;
}

/// What each of two blocks on a multiprocessor can have.
constexpr int kHalfSharedBytes = 113 * 1024;

/// Of a queue of tiles with so many rows, barriers included.
int stage_bytes(int rows);

/// How much of a tile's row is multiplied, if k is at most this.
int depth_bytes(int64_t k, int element_bytes);

/// The kernel's Config says what these mean.
struct MatmulTiling {
  int warpgroups = 1;
  int slabs = 1;
  bool takes_turns = false;
  int columns = 0;
  int cluster_blocks = 1;  ///< They take tiles one below the other, and share b.
  /// Two blocks fit on a multiprocessor, so that the next kernel can fetch its weights while this one runs.
  bool shares_multiprocessor = false;

  // These follow from the above and the problem.
  int a_stages = 0;
  int b_stages = 0;
  bool b_stays = false;
  int copied_rows = 0;
  int lanes = 1;
  int consumer_registers = 0;
  int strips_ahead = 0;
  int strips_gained = 0;

  int rows() const { return kSlabRows * slabs * (takes_turns ? 1 : warpgroups); }
  int cluster_rows() const { return rows() * cluster_blocks; }
  int blocks_at_once() const { return shares_multiprocessor ? 2 : 1; }
  int64_t tiles(const MatmulProblem& problem) const;
  int producer_registers() const;
  int threads() const;
  int shared_bytes() const;

  /// Such as "2x128x192-turns-cluster": warpgroups, the rows of each, columns, and options.
  std::string name() const;
};

/// Fills in what follows from the problem. False if the tiling does not fit in registers and shared memory.
bool fit(MatmulTiling& tiling, const MatmulProblem& problem);

/// All that fit in registers and shared memory. There is always one.
std::vector<MatmulTiling> possible_tilings(const MatmulProblem& problem);

}  // namespace castiron::cuda
