// Attention of each query, in all its heads, over its own list of rows of `kv`. A row is a key, and its first
// columns are the value.
//
// A call has q[queries, heads, width], kv[rows, width], keys[queries, slots], in which -1 is an empty slot,
// and kScale. Where it has `slot_counts`, a query's later slots are all empty.
#pragma once

#include "codegen/routines/attention_row.h"
#include "codegen/routines/head_sums.h"

template <class Call, class Visit>
void for_each_listed_key(const Call& call, Int64 query, Visit visit) {
  for (Int64 slot = 0; slot < call.slot_counts.at(query); ++slot) {
    if (const Int64 key = call.keys.at(query, slot); key >= 0) {
      visit(key);
    }
  }
}

/// An item is one head of one query.
template <class Call>
void sparse_attention(const Call& call, Int64 item) {
  using Number = typename decltype(Call::q)::Number;
  const Int64 query = item / call.q.sizes[1];
  const Int64 head = item % call.q.sizes[1];
  const auto q = row_at(call.q, query, head);

  RunningAttention<Number, RowOf<decltype(Call::out)>> row;
  for_each_listed_key(call, query, [&](Int64 key) {
    const auto kv = row_at(call.kv, key);
    row.add(q.dot(kv) * Number(Call::kScale), kv);
  });
  row.mixed.scale(row.is_empty() ? 0 : 1 / (row.total + op::exp(call.sinks.at(head) - row.largest)));
  row.mixed.store(call.out.address(query, head));
  call.lse.set_once(row.is_empty() ? infinity() : row.log_total(), query, head);
  call.max_logits.set_once(row.largest, query, head);
}

template <class Call>
QueryRows<Call> rows_of_head(const Call& call, Int64 query, Int64 head) {
  return {row_at(call.q, query, head), row_at(call.grad_out, query, head), call.log_totals.at(query, head)};
}

/// An item is one head of one query.
template <class Call>
void sparse_attention_query_gradients(const Call& call, Int64 item) {
  const Int64 query = item / call.q.sizes[1];
  const Int64 head = item % call.q.sizes[1];
  const QueryRows<Call> rows = rows_of_head(call, query, head);
  const auto mean = rows.grad_out.dot(row_at(call.out, query, head)) + call.mean_offsets.at(query, head);
  call.means.set_once(mean, query, head);
  RowOf<decltype(Call::q)> grad_q;
  for_each_listed_key(call, query, [&](Int64 key) {
    const auto kv = row_at(call.kv, key);
    grad_q.add(rows.pair_with(kv, kv, mean).grad_product, kv);
  });
  grad_q.store(call.grad_q.address(query, head));
}

/// `starts` and `slots` are the inverse of `keys`.
template <class Call>
void sparse_attention_key_gradients(const Call& call, Int64 key) {
  const auto kv = row_at(call.kv, key);
  RowOf<decltype(Call::kv)> grad_kv;
  for (Int64 use = call.starts.at(key); use < call.starts.at(key + 1); ++use) {
    const Int64 query = call.slots.at(use) / call.keys.sizes[1];
    RowOf<decltype(Call::kv)> from_query;
    for (Int64 head = 0; head < call.q.sizes[1]; ++head) {
      const QueryRows<Call> rows = rows_of_head(call, query, head);
      const auto pair = rows.pair_with(kv, kv, call.means.at(query, head));
      from_query.add(pair.grad_product, rows.q);
      from_query.add(pair.weight, rows.grad_out);
    }
    grad_kv.add(1, from_query);
  }
  grad_kv.store(call.grad_kv.address(key));
}

template <class Call>
struct SlotWeights {
  using Number = typename decltype(Call::q)::Number;

  const Call& call;
  Int64 query;

  Int64 key_of(Int64 slot) const { return call.keys.at(query, slot); }
  Number number_of(Int64 head) const { return call.lse.at(query, head); }
  static Number term(Number lse, Number product) { return op::exp(product * Number(Call::kScale) - lse); }
  static Number finish(Int64 key, Number sum) { return key < 0 ? 0 : sum; }
};

/// The sum over the heads of the weight that each gives to a slot.
template <class Summer = HeadByHead, class Call>
void sparse_attention_weights(const Call& call, Int64 item) {
  const SumRange range = SumRange::of_item(call, item, call.keys.sizes[1]);
  Summer::sum_over_heads(call.q, call.kv, SlotWeights<Call>{call, range.query}, range,
                         call.weights.address(range.query));
}
