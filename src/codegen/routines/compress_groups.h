// Which tokens the compressor pools into each row, for all of its kernels.
//
// A call has kRatio and kOverlap (coff, 1 or 2), and the prefix sums `token_starts` and `row_starts`, which
// have been checked.
#pragma once

#include "codegen/routines/team.h"

/// The last segment that starts at or before `position`: -1 before all, and their number after all.
template <class Starts>
Int64 segment_at(const Starts& starts, Int64 position) {
  return first_above(starts, 0, starts.sizes[0], position) - 1;
}

/// A row's window. With an overlap, its first kRatio places are the low half of the group before, and the
/// rest the high half of its own.
template <class Call>
struct Window {
  static constexpr int kRatio = Call::kRatio;
  static constexpr int kPlaces = Call::kOverlap * kRatio;
  static constexpr Int64 kInputWidth = decltype(Call::kv)::kWidth;
  static constexpr Int64 kChannels = kInputWidth / Call::kOverlap;

  Int64 first_token;  ///< At place 0, whether or not that is there.
  int first_place;    ///< A segment's first group has none before it.

  /// A row of padding has that of the first tokens.
  static Window of(const Call& call, Int64 row) {
    constexpr int kEarlierPlaces = kPlaces - kRatio;
    const Int64 segment = segment_at(call.row_starts, row);
    if (segment == call.row_starts.sizes[0] - 1) {
      return {-kEarlierPlaces, kEarlierPlaces};
    }
    const Int64 group = row - call.row_starts.at(segment);
    return {call.token_starts.at(segment) + group * kRatio - kEarlierPlaces, group == 0 ? kEarlierPlaces : 0};
  }

  bool has(int place) const { return Call::kOverlap == 1 || place >= kRatio || first_place == 0; }
  static Int64 first_column(int place) { return Call::kOverlap == 2 && place >= kRatio ? kChannels : 0; }

  /// Of channel 0, in `ape` and its gradient.
  static Int64 bias_offset(int place) { return place % kRatio * kInputWidth + first_column(place); }

  /// Of channel 0, in `kv`, `score` and their gradients.
  Int64 offset(int place) const { return (first_token + place) * kInputWidth + first_column(place); }
};

struct RowRange {
  Int64 first;
  Int64 end;

  static RowRange of_part(Int64 part, Int64 parts, Int64 rows) {
    return {rows * part / parts, rows * (part + 1) / parts};
  }
};

/// The rows whose gradients of `ape` are summed into one part. Padding has none.
template <class Call>
RowRange rows_of_part(const Call& call, Int64 part) {
  const Int64 rows = op::minimum(call.grad_out.sizes[0], call.row_starts.at(call.row_starts.sizes[0] - 1));
  return RowRange::of_part(part, call.grad_ape_parts.sizes[0], rows);
}

/// Zeroes the gradients that lie in no window, within one span of kSpanTokens.
template <class Call>
void clear_unused_gradients(const Call& call, Int64 span) {
  const Int64 span_end = op::minimum((span + 1) * Call::kSpanTokens, call.kv.sizes[0]);
  const auto clear = [&](Int64 first, Int64 end, Int64 columns) {
    for (Int64 token = first; token < op::minimum(end, span_end); ++token) {
      share_out(0, columns, [&](Int64 column) {
        *call.grad_kv.address(token, column) = {};
        *call.grad_score.address(token, column) = {};
      });
    }
  };

  const Int64 segments = call.token_starts.sizes[0] - 1;
  for (Int64 token = span * Call::kSpanTokens; token < span_end;) {
    const Int64 segment = segment_at(call.token_starts, token);
    const Int64 segment_end = segment == segments ? span_end : call.token_starts.at(segment + 1);
    Int64 used_end = token;
    if (segment >= 0 && segment < segments) {
      const Int64 rows_end = op::minimum(call.row_starts.at(segment + 1), call.grad_out.sizes[0]);
      used_end = call.token_starts.at(segment) + (rows_end - call.row_starts.at(segment)) * Call::kRatio;
    }
    if constexpr (Call::kOverlap == 2) {
      clear(op::maximum(token, used_end - Call::kRatio), used_end, Window<Call>::kChannels);
    }
    clear(op::maximum(token, used_end), segment_end, Window<Call>::kInputWidth);
    token = segment_end;
  }
}
