// Makes GroupedMatmul nodes. `ends` is as that primitive wants it, and results have `dtype`: the operands',
// or float32.
#pragma once

#include "ir/graph.h"

namespace castiron::ir {

/// a[m, k] and b[groups, n, k] give [m, n].
Value matmul_by_row_groups(const Value& a, const Value& b, const Value& ends, DType dtype);

/// a[m, k] and b[n, k] give [groups, m, n].
Value matmul_by_depth_groups(const Value& a, const Value& b, const Value& ends, DType dtype);

/// Along k, so many elements of a block-scaled operand with such data have the same scales: its formats'
/// shortest block.
constexpr int scaled_run(DType data) {
  constexpr int kFourBitRun = 16;
  return data == DType::UInt8 ? kFourBitRun : 2 * kFourBitRun;
}

// What `fit_grouped_matmuls` pads such a matmul to.
constexpr int kScaledColumns = 8;    ///< The result's columns are a multiple of this.
constexpr int kScalesTogether = 64;  ///< So is the width of the scales.
constexpr int kSpareRuns = 4;        ///< So many runs of NaN follow the scales.

struct ScaledOperand {
  Value data;        ///< [k, width] of float8, or [k / 2, width] of uint8 with two E2M1 codes in each.
  Value scales;      ///< [runs, width] of bfloat16. A run beyond them is NaN.
  Value first_runs;  ///< [groups]: the run that starts at each group's origin. The next ones follow it.
};

/// `product`, a matmul by depth groups, with a second form that a kernel can expand its operands from. Each
/// of `origins` is its group's start, or less than a run before it. `fit_grouped_matmuls` keeps one of the
/// forms.
Value with_scaled_operands(const Value& product, const ScaledOperand& a, const ScaledOperand& b,
                           const Value& origins);

/// Where such a node has the inputs that follow the two `data` and the ends.
enum ScaledInput : uint8_t {
  kScalesOfA = 3,
  kScalesOfB,
  kFirstRunsOfA,
  kFirstRunsOfB,
  kOrigins,
  kPlainProduct
};

inline bool has_scaled_operands(const Value& matmul) {
  return matmul->inputs.size() > kOrigins;
}

/// Any other that runs on a back end's own mainloop has one more input: an int32 of zero, in which its kernel
/// counts the tiles. It leaves it at zero.
constexpr int kTileCounter = 3;

inline bool has_tile_counter(const Value& matmul) {
  return matmul->inputs.size() == kTileCounter + 1;
}

/// The group of each position in [0, length). One after the last group gets the number of groups.
Value group_of_each(const Value& ends, const Expr& length);

}  // namespace castiron::ir
