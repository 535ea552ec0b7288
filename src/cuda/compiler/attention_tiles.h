// Chooses an attention kernel and its tiles from formulas. Nothing is timed, so the choice is repeatable.
#pragma once

#include <cstdint>
#include <variant>

namespace castiron::cuda {

struct AttentionProblem {
  enum class Bias : uint8_t { None, PerKey, PerScore };

  // What to tune for.
  int64_t batch = 1;
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t heads = 1;
  int64_t key_heads = 1;

  int64_t most_keys = 1;  ///< At any size.
  bool is_static = false;
  int key_width = 0;
  int value_width = 0;
  int element_bytes = 2;
  Bias bias = Bias::None;
  bool is_uneven = false;  ///< Queries differ in how many keys they see.
};

/// The Config of attention.cuh.
struct WarpTiling {
  int row_warps = 1;
  int key_warps = 1;
  int warp_keys = 0;
  int stages = 2;
  int splits = 1;

  int rows() const;
  int keys() const { return key_warps * warp_keys; }
  int threads() const;
  int shared_bytes(const AttentionProblem& problem) const;
};

/// The Config of attention_sm90.cuh.
struct WarpgroupTiling {
  int consumers = 1;
  int keys = 0;
  int stages = 2;
  int query_stages = 1;
  int section_heads = 1;
  bool takes_turns = false;
  int blocks_at_once = 1;  ///< On one multiprocessor.

  int queries() const;
  int most_blocks() const;
  int threads() const;
  int shared_bytes(const AttentionProblem& problem) const;
};

using AttentionTiling = std::variant<WarpTiling, WarpgroupTiling>;

/// `tuned` allows what only sm_90 has.
AttentionTiling choose_tiling(const AttentionProblem& problem, bool tuned);

/// The columns that matrix instructions work on, for a head of this width.
int padded_width(int width);

}  // namespace castiron::cuda
