// The lightning indexer: a query's score for a key is the weighted sum, over its heads, of relu(q . k).
//
// A call has q[queries, heads, width], k[keys, width] and w[queries, heads]. Where it has `first_keys` and
// `key_counts`, they say which keys each query sees. Where it has keys[queries, slots], -1 is an empty slot.
#pragma once

#include "codegen/routines/top_k.h"

template <class Call>
auto score_of(const Call& call, Int64 query, Int64 key) {
  using Number = typename decltype(Call::q)::Number;
  const auto k = row_at(call.k, key);
  Number score = 0;
#pragma unroll 2
  for (Int64 head = 0; head < call.q.sizes[1]; ++head) {
    score += call.w.at(query, head) * op::maximum<Number>(row_at(call.q, query, head).dot(k), 0);
  }
  return score;
}

/// Fills columns [first, end) of a row of `call.scores`.
template <class Call>
void score_columns(const Call& call, Int64 query, Int64 row, Int64 first, Int64 end) {
  const Int64 visible_end = clamp<Int64>(call.key_counts.at(query), first, end);
  for (Int64 column = first; column < visible_end; ++column) {
    const Int64 key = call.first_keys.at(query) + column;
    call.scores.set_once(score_of(call, query, key) * call.key_scales.at(key), row, column);
  }
  share_out(visible_end, end, [&](Int64 column) { *call.scores.address(row, column) = -infinity(); });
}

/// An item takes kPieceColumns of one row.
template <class Call>
void indexer_scores(const Call& call, Int64 item) {
  const Int64 query = item % call.q.sizes[0];
  const Int64 first = item / call.q.sizes[0] * Call::kPieceColumns;
  score_columns(call, query, query, first, op::minimum(first + Call::kPieceColumns, call.scores.sizes[1]));
}

/// For a query whose scores are in `row` of the workspace `call.scores`.
template <class Call>
auto selection_among_scores(const Call& call, Int64 query, Int64 row) {
  return Selection<typename decltype(Call::scores)::Element>{
      call.scores.address(row),    call.key_counts.at(query),  call.indices.sizes[1],
      call.indices.address(query), call.values.address(query), Call::kPrefersHigher != 0};
}

/// An item has one row of the workspace, and takes query after query.
template <class Call>
void indexer_select(const Call& call, Int64 row) {
  for (Int64 query = row; query < call.q.sizes[0]; query += call.scores.sizes[0]) {
    score_columns(call, query, row, 0, call.key_counts.at(query));
    team_barrier();
    select_by_team(selection_among_scores(call, query, row));
    team_barrier();
  }
}

template <class Call>
void indexer_slot_scores(const Call& call, Int64 item) {
  const Int64 query = item / call.keys.sizes[1];
  const Int64 slot = item % call.keys.sizes[1];
  const Int64 key = call.keys.at(query, slot);
  call.scores.set_once(key < 0 ? -infinity() : score_of(call, query, key), query, slot);
}

/// An item is one head of one query.
template <class Call>
void indexer_query_gradients(const Call& call, Int64 item) {
  using Number = typename decltype(Call::q)::Number;
  const Int64 query = item / call.q.sizes[1];
  const Int64 head = item % call.q.sizes[1];
  const auto q = row_at(call.q, query, head);
  RowOf<decltype(Call::q)> grad_q;
  Number grad_w = 0;
  for (Int64 slot = 0; slot < call.keys.sizes[1]; ++slot) {
    const Int64 key = call.keys.at(query, slot);
    if (key < 0) {
      continue;
    }
    const auto k = row_at(call.k, key);
    const Number product = q.dot(k);
    const Number grad_score = call.grad_scores.at(query, slot);
    grad_q.add(product <= 0 ? 0 : grad_score, k);
    grad_w += grad_score * op::maximum<Number>(product, 0);
  }
  grad_q.scale(call.w.at(query, head));
  grad_q.store(call.grad_q.address(query, head));
  call.grad_w.set_once(grad_w, query, head);
}

/// `starts` and `slots` are the inverse of `keys`.
template <class Call>
void indexer_key_gradients(const Call& call, Int64 key) {
  const auto k = row_at(call.k, key);
  RowOf<decltype(Call::k)> grad_k;
  for (Int64 use = call.starts.at(key); use < call.starts.at(key + 1); ++use) {
    const Int64 slot = call.slots.at(use);
    const Int64 query = slot / call.grad_scores.sizes[1];
    RowOf<decltype(Call::k)> from_query;
    for (Int64 head = 0; head < call.q.sizes[1]; ++head) {
      const auto q = row_at(call.q, query, head);
      from_query.add(q.dot(k) <= 0 ? 0 : call.w.at(query, head), q);
    }
    grad_k.add(call.grad_scores.data[slot], from_query);
  }
  grad_k.store(call.grad_k.address(key));
}
