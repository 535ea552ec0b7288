// The k greatest of a row's first elements, in the order of their columns.
#pragma once

#include "codegen/routines/team.h"

/// An unsigned number that orders as the float `x` does, with NaN last and -0 before +0.
template <class Number>
Unsigned<Number> rank_key(Number x) {
  using Key = Unsigned<Number>;
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  const auto bits = same_bits<Key>(x);
  const Key ordered = (bits & kSign) != 0 ? ~bits : bits | kSign;
  return x != x ? ~Key{0} : ordered;
}

/// One row's problem.
template <class T>
struct Selection {
  const T* candidates;
  Int64 length;
  Int64 k;
  Int32* indices;
  T* values;
  bool prefers_higher;             ///< Among equals.
  const Int32* columns = nullptr;  ///< Where the candidates are only some of the row.

  auto key(Int64 column) const { return rank_key(widen(candidates[column])); }

  void choose(Int64 place, Int64 column) const {
    indices[place] = columns != nullptr ? columns[column] : static_cast<Int32>(column);
    values[place] = candidates[column];
  }

  /// For a row of no more than k.
  void choose_or_pad(Int64 place) const {
    if (place < length) {
      choose(place, place);
    } else {
      indices[place] = -1;
      values[place] = narrow<T>(-infinity());
    }
  }
};

/// All keys above `key` are chosen. So are those equal to it, if their number among the equals, counted along
/// the row, is in [first_tie, first_tie + ties).
template <class Key>
struct Cut {
  Key key;
  int first_tie;
  int ties;

  /// Where there are `equals` in all.
  static Cut of(Key key, int ties, int equals, bool prefers_higher) {
    return {key, prefers_higher ? equals - ties : 0, ties};
  }

  bool chooses(Key own, int equals_before) const {
    return own > key || (own == key && first_tie <= equals_before && equals_before < first_tie + ties);
  }

  int chosen_before(int greater_before, int equals_before) const {
    return greater_before + clamp(equals_before - first_tie, 0, ties);
  }
};

/// Settles the key of the cut bit by bit, with a pass over the row for each.
template <class T>
auto find_cut(const Selection<T>& row) {
  using Key = decltype(row.key(0));
  const auto count = [&](auto counts) {
    return team_sum(own_sum<int>(divide_rounding_up(row.length - team_lane(), kTeamSize), [&](Int64 step) {
      return counts(row.key(step * kTeamSize + team_lane())) ? 1 : 0;
    }));
  };

  Key cut = 0;
  auto reaching = static_cast<int>(row.length);
  for (Key bit = Key{1} << (8 * sizeof(Key) - 1); bit != 0 && reaching > row.k; bit >>= 1) {
    const Key higher = cut | bit;
    if (const int reaching_higher = count([&](Key key) { return key >= higher; }); reaching_higher >= row.k) {
      cut = higher;
      reaching = reaching_higher;
    }
  }
  const int greater = count([&](Key key) { return key > cut; });
  return Cut<Key>::of(cut, static_cast<int>(row.k) - greater, reaching - greater, row.prefers_higher);
}

/// Stores the chosen among columns [first, end), given how many earlier keys are above the cut and at it.
template <class T, class Key>
void choose_within(const Selection<T>& row, Cut<Key> cut, Int64 first, Int64 end, int greater_so_far,
                   int equals_so_far) {
  for (Int64 start = first; start < end; start += kTeamSize) {
    const Int64 column = start + team_lane();
    const bool exists = column < end;
    const Key key = exists ? row.key(column) : 0;
    const Headcount greater = count_members(exists && key > cut.key);
    const Headcount equals = count_members(exists && key == cut.key);
    if (exists && cut.chooses(key, equals_so_far + equals.before)) {
      row.choose(cut.chosen_before(greater_so_far + greater.before, equals_so_far + equals.before), column);
    }
    greater_so_far += greater.all;
    equals_so_far += equals.all;
  }
}

template <class T>
void select_by_team(const Selection<T>& row) {
  if (row.length <= row.k) {
    share_out(0, row.k, [&](Int64 place) { row.choose_or_pad(place); });
  } else {
    choose_within(row, find_cut(row), 0, row.length, 0, 0);
  }
}

/// Each kNextN rows share an entry of `lengths`. The last of them has that length, and each before one less.
template <class Call>
auto selection_of(const Call& call, Int64 row) {
  const Int64 width = call.candidates.sizes[1];
  const Int64 longest = clamp<Int64>(call.lengths.at(row / Call::kNextN), 0, width);
  const Int64 length = op::maximum<Int64>(longest - (Call::kNextN - 1 - row % Call::kNextN), 0);
  return Selection<typename decltype(Call::candidates)::Element>{
      call.candidates.address(row), length,
      call.indices.sizes[1],        call.indices.address(row),
      call.values.address(row),     Call::kPrefersHigher != 0};
}

template <class Call>
void top_k(const Call& call, Int64 row) {
  select_by_team(selection_of(call, row));
}
