// For each of a query's columns, the sum over its heads of something made of the head's product with a key.
//
// `Terms` has key_of(column), which is -1 for none; number_of(head); term(that number, product); and
// finish(key, sum). A routine takes the way to sum as a `Summer`, so that a GPU can bring its own.
#pragma once

#include "codegen/routines/team.h"

struct SumRange {
  Int64 query;
  Int64 first;
  Int64 end;

  /// An item takes kPieceColumns of one query. Neighbouring items have the same columns.
  template <class Call>
  static SumRange of_item(const Call& call, Int64 item, Int64 columns) {
    const Int64 first = item / call.q.sizes[0] * Call::kPieceColumns;
    return {item % call.q.sizes[0], first, op::minimum(first + Call::kPieceColumns, columns)};
  }
};

struct HeadByHead {
  /// `sums` starts at column 0.
  template <class Heads, class Keys, class Terms, class Number>
  static void sum_over_heads(const Heads& q, const Keys& k, const Terms& terms, SumRange range,
                             Number* sums) {
    for (Int64 column = range.first; column < range.end; ++column) {
      const Int64 key = terms.key_of(column);
      Number total = 0;
      if (key >= 0) {
        const auto row = row_at(k, key);
#pragma unroll 2
        for (Int64 head = 0; head < q.sizes[1]; ++head) {
          total += terms.term(terms.number_of(head), row_at(q, range.query, head).dot(row));
        }
      }
      if (team_lane() == 0) {
        sums[column] = terms.finish(key, total);
      }
    }
  }
};
