// The sum of each group's rows, in two rounds. See ir/group_sums.h.
#pragma once

#include "codegen/routines/team.h"

/// The rows of a group, and the slots of its bands.
template <class Call>
struct GroupBands {
  const Call& call;

  Int64 start(Int64 group) const { return group == 0 ? 0 : end(group - 1); }
  Int64 end(Int64 group) const { return op::minimum<Int64>(call.ends.at(group), call.x.sizes[0]); }
  Int64 count(Int64 group) const { return divide_rounding_up(end(group) - start(group), Call::band_rows); }
  /// The group's first slot.
  Int64 at(Int64 group) const { return group + start(group) / Call::band_rows; }
};

/// Sums `count` rows of `from` into one of `to`, in one piece of the columns.
template <class Call, class From, class To>
void sum_rows(const From& from, Int64 first, Int64 count, const To& to, Int64 row, Int64 piece) {
  using Number = typename From::Number;
  const Int64 first_column = piece * Call::piece_columns;
  share_out(first_column, op::minimum(first_column + Call::piece_columns, to.sizes[1]), [&](Int64 column) {
    const Number total = own_sum<Number>(count, [&](Int64 step) { return from.at(first + step, column); });
    *to.address(row, column) = narrow<typename To::Element>(total);
  });
}

template <class Call>
void sum_bands(const Call& call, Int64 item) {
  const Int64 pieces = divide_rounding_up(call.x.sizes[1], Call::piece_columns);
  const Int64 slot = item / pieces;
  const GroupBands<Call> bands{call};
  const Int64 group = first_above(bands, 0, call.ends.sizes[0], slot) - 1;
  const Int64 first = bands.start(group) + (slot - bands.at(group)) * Call::band_rows;
  const Int64 count = clamp<Int64>(bands.end(group) - first, 0, Call::band_rows);
  sum_rows<Call>(call.x, first, count, call.band_sums, slot, item % pieces);
}

template <class Call>
void sum_groups(const Call& call, Int64 item) {
  const Int64 pieces = divide_rounding_up(call.x.sizes[1], Call::piece_columns);
  const Int64 group = item / pieces;
  const GroupBands<Call> bands{call};
  sum_rows<Call>(call.band_sums, bands.at(group), bands.count(group), call.sums, group, item % pieces);
}
