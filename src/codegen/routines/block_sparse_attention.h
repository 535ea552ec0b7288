// Attention of each block of queries over its own list of blocks of keys. An item is one token of one head.
#pragma once

#include "codegen/routines/attention_row.h"
#include "codegen/routines/block_lists.h"

template <class Call>
struct BlockRows : BlockLists<Call> {
  using Number = typename decltype(Call::q)::Number;
  using BlockLists<Call>::call;

  static Token token_of(Int64 item, Int64 heads, Int64 tokens) {
    return {item / tokens / heads, item / tokens % heads, item % tokens};
  }

  template <class T>
  static RowOf<T> row(const T& tensor, Token token) {
    return RowOf<T>(BlockLists<Call>::address(tensor, token));
  }

  template <class Visit>
  void for_each_key(Token query, Visit visit) const {
    for (Int64 slot = 0; slot < call.key_ends.sizes[3]; ++slot) {
      const Int64 end = call.key_ends.at(query.batch, query.head, query.position / Call::kBlockSize, slot);
      for (Int64 key = end == 0 ? 0 : this->block_start(end); key < end; ++key) {
        visit(Token{query.batch, this->key_head_of(query.head), key});
      }
    }
  }

  QueryRows<Call> of_query(Token query) const {
    return {row(call.q, query), row(call.grad_out, query),
            call.log_totals.at(query.batch, query.head, query.position)};
  }
};

template <class Call>
void block_sparse_attention(const Call& call, Int64 item) {
  using Number = typename BlockRows<Call>::Number;
  const BlockRows<Call> rows{{call}};
  const Token query = rows.token_of(item, rows.heads(), rows.queries());
  const auto q = rows.row(call.q, query);

  RunningAttention<Number, RowOf<decltype(Call::v)>> row;
  rows.for_each_key(query, [&](Token key) {
    row.add(q.dot(rows.row(call.k, key)) * Number(Call::kScale), rows.row(call.v, key));
  });
  row.mixed.scale(row.is_empty() ? 0 : 1 / row.total);
  row.mixed.store(rows.address(call.out, query));
  call.lse.set_once(row.log_total(), query.batch, query.head, query.position);
}

template <class Call>
void block_sparse_query_gradients(const Call& call, Int64 item) {
  const BlockRows<Call> rows{{call}};
  const Token query = rows.token_of(item, rows.heads(), rows.queries());
  const QueryRows<Call> own = rows.of_query(query);
  const auto mean = own.grad_out.dot(rows.row(call.out, query)) +
                    call.mean_offsets.at(query.batch, query.head, query.position);
  call.means.set_once(mean, query.batch, query.head, query.position);
  RowOf<decltype(Call::q)> grad_q;
  rows.for_each_key(query, [&](Token key) {
    const auto k = rows.row(call.k, key);
    grad_q.add(own.pair_with(k, rows.row(call.v, key), mean).grad_product, k);
  });
  grad_q.store(rows.address(call.grad_q, query));
}

/// `starts` and `slots` are the inverse of `key_ends`.
template <class Call>
void block_sparse_key_gradients(const Call& call, Int64 item) {
  const BlockRows<Call> rows{{call}};
  const Token key = rows.token_of(item, rows.key_heads(), rows.keys());
  const auto k = rows.row(call.k, key);
  const auto v = rows.row(call.v, key);
  RowOf<decltype(Call::k)> grad_k;
  RowOf<decltype(Call::v)> grad_v;

  const Int64 list = rows.list_of(key);
  for (Int64 use = call.starts.at(list); use < call.starts.at(list + 1); ++use) {
    const Int64 slot = call.slots.at(use);
    if (key.position >= call.key_ends.data[slot]) {
      continue;
    }
    Token query = rows.first_query_of(slot);
    const Int64 end = op::minimum(query.position + Call::kBlockSize, rows.queries());
    for (; query.position < end; ++query.position) {
      const QueryRows<Call> other = rows.of_query(query);
      const auto pair = other.pair_with(k, v, call.means.at(query.batch, query.head, query.position));
      grad_k.add(pair.grad_product, other.q);
      grad_v.add(pair.weight, other.grad_out);
    }
  }
  grad_k.store(rows.address(call.grad_k, key));
  grad_v.store(rows.address(call.grad_v, key));
}
