// The lightning indexer: a query's score for a key is the weighted sum, over its heads, of relu(q . k).
//
// A call has q[queries, heads, width], k[keys, width] and w[queries, heads]. Where it has `first_keys` and
// `key_counts`, they say which keys each query sees. Where it has keys[queries, slots], -1 is an empty slot,
// and so are all from `slot_counts` on.
#pragma once

#include "codegen/routines/head_sums.h"
#include "codegen/routines/top_k.h"

template <class Call>
struct ScoreTerms {
  using Number = typename decltype(Call::q)::Number;

  const Call& call;
  Int64 query;

  Number number_of(Int64 head) const { return call.w.at(query, head); }
  static Number term(Number weight, Number product) { return weight * op::maximum<Number>(product, 0); }
};

template <class Call>
struct VisibleScores : ScoreTerms<Call> {
  Int64 first_key = this->call.first_keys.at(this->query);

  Int64 key_of(Int64 column) const { return first_key + column; }
  auto finish(Int64 key, typename ScoreTerms<Call>::Number sum) const {
    return sum * this->call.key_scales.at(key);
  }
};

template <class Call>
struct SlotScores : ScoreTerms<Call> {
  Int64 key_of(Int64 slot) const { return this->call.keys.at(this->query, slot); }
  static auto finish(Int64 key, typename ScoreTerms<Call>::Number sum) { return key < 0 ? -infinity() : sum; }
};

/// Fills some columns of a row of `call.scores`.
template <class Summer, class Call>
void score_columns(const Call& call, SumRange range, Int64 row) {
  const Int64 visible_end = clamp<Int64>(call.key_counts.at(range.query), range.first, range.end);
  if (visible_end > range.first) {
    Summer::sum_over_heads(call.q, call.k, VisibleScores<Call>{{call, range.query}},
                           {range.query, range.first, visible_end}, call.scores.address(row));
  }
  share_out(visible_end, range.end, [&](Int64 column) { *call.scores.address(row, column) = -infinity(); });
}

template <class Summer = HeadByHead, class Call>
void indexer_scores(const Call& call, Int64 item) {
  const SumRange range = SumRange::of_item(call, item, call.scores.sizes[1]);
  score_columns<Summer>(call, range, range.query);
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
    score_columns<HeadByHead>(call, {query, 0, call.key_counts.at(query)}, row);
    team_barrier();
    select_by_team(selection_among_scores(call, query, row));
    team_barrier();
  }
}

template <class Summer = HeadByHead, class Call>
void indexer_slot_scores(const Call& call, Int64 item) {
  const SumRange range = SumRange::of_item(call, item, call.keys.sizes[1]);
  Summer::sum_over_heads(call.q, call.k, SlotScores<Call>{{call, range.query}}, range,
                         call.scores.address(range.query));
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
  for (Int64 slot = 0; slot < call.slot_counts.at(query); ++slot) {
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
