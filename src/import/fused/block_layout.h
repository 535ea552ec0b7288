// Which elements of a tensor share a scale, and where that scale is stored.
#pragma once

#include <optional>

#include "import/fused/groups.h"

namespace castiron::aten {

/// Blocks run along one axis. With groups, they start afresh at each group, so that no scale depends on two.
/// Plain scales have the tensor's shape, but a *slot* for each block along that axis.
class BlockLayout {
 public:
  /// A tensor with groups has two axes. `ends` is null if it has none.
  BlockLayout(Shape shape, int axis, int block, bool is_swizzled, const Value& ends = {});

  int axis() const { return axis_; }

  /// `x`, with zeros after the last group.
  Value masked(const Value& x) const { return groups_ ? groups_->masked(x, axis_) : x; }
  /// The largest of each block's `magnitudes`, as plain scales.
  Value largest_in_blocks(const Value& magnitudes) const;
  /// Plain float scales, at each element of the tensor. Where there are too few slots, that is NaN.
  Value spread(const Value& scales) const;

  // For a matrix whose blocks run down its columns: see ir::ScaledOperand. `starts` are those of the layout's
  // own groups, if it has any.
  Value scales_of_runs(const Value& scales, int run) const;
  Value origins(const Value& starts, int run) const;
  Value first_runs(const Value& starts, int run) const;

  /// Plain scales as they are stored, and back. Swizzled ones are stored flat.
  Value stored_form(const Value& scales) const;
  Value plain_form(const Value& stored, Sizes& sizes) const;

 private:
  /// Where a group's slots start, they do so at a multiple of this.
  int slot_alignment() const;
  Expr slot_count() const;
  /// For each of [row tiles, column tiles] swizzled tiles, its place once each group's are kept together.
  Value places_of_tiles(const Expr& row_tiles, const Expr& column_tiles) const;

  Shape shape_;
  int axis_;
  int block_;
  bool is_swizzled_;
  std::optional<Groups> groups_;
  // The positions after the last group count as one more. Each has an entry for every group, and for the end.
  Value first_positions_;
  Value first_slots_;
};

}  // namespace castiron::aten
