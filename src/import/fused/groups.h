// An axis cut into consecutive groups, such as the tokens of each expert, by counts that only the device
// knows.
#pragma once

#include "import/aten/formulas.h"

namespace castiron::aten {

/// Any counts or ends give valid groups: one that is negative is empty, and all stop at the axis's end.
/// Positions after the last group belong to none.
class Groups {
 public:
  static Groups of_counts(const Value& counts, const Expr& length);
  static Groups of_ends(const Value& ends, const Expr& length);

  Expr count() const { return ends_.size(0); }
  /// As ir::GroupedMatmul takes them, so they may lie beyond the axis.
  const Value& ends() const { return ends_; }
  /// [count + 2]: where each group starts, where the last one ends, and the axis's length.
  Value bounds() const;

  /// `x`, with zeros at the positions along `axis` that are in no group.
  Value masked(const Value& x, int axis) const;
  /// table[groups, n] gives [length, n]: the row of each position's group, or of the last.
  Value rows_of(const Value& table) const;

 private:
  Groups(Value ends, Expr length) : ends_(std::move(ends)), length_(std::move(length)) {}

  Value ends_;
  Expr length_;
};

/// 0, 1, ... up to `length`, as int64.
Value counting(const Expr& length);
/// The elements of a 1-d `table` at `positions`.
Value lookup(const Value& table, const Value& positions);
/// `x` at the 1-d `positions` along `axis`. One out of range reads the nearest element.
Value take_clamped(const Value& x, int axis, const Value& positions);
/// A 1-d `x`, as `axis` of a tensor that has `rank` of them.
Value along_axis(const Value& x, int axis, int rank);
/// The sum of the elements before each one of a 1-d `x`, and then of all.
Value sums_before(const Value& x);
/// The rows of `x` in another order: row `i` goes to `places[i]`, which only equal rows may share.
Value moved_to(const Value& x, const Value& places);

}  // namespace castiron::aten
