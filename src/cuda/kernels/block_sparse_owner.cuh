// The gradients of block-sparse attention take two kernels, so that each sum has one owner.
//
// A block of threads owns a tile of queries, or of keys, and the tokens that those are paired with stream
// past. Each token has two rows: q and grad_out, or k and v. The products of the first rows are the scores,
// and those of the second the gradients of the weights. Each of the first warps has 16 of the owned tokens.
#pragma once

#include "cuda/kernels/block_sparse_tiles.cuh"

template <class Call, bool kOwnsKeys, int kOwned>
struct TokenOwner : BlockLists<Call> {
  using BlockLists<Call>::call;

  int owned_tokens() const { return static_cast<int>(kOwnsKeys ? this->keys() : this->queries()); }
  static int own_row(int half) { return threadIdx.x / kWarpSize * kWarpRows + row_in_warp(half); }

  __forceinline__ Place first() const {
    return place_of_tile<kOwned>(blockIdx.x, kOwnsKeys ? this->key_heads() : this->heads(), owned_tokens());
  }

  /// Calls `visit` with the first of each kStreamed tokens that the owned ones are paired with, and how many
  /// of the step's keys count, which is positive. A whole warp calls it.
  template <int kStreamed, class Visit>
  __forceinline__ void for_each_step(Visit visit) const {
    const Place owned = first();
    if constexpr (kOwnsKeys) {
      for_each_listing_block(call, owned, [&](Place query, int key_end) {
#pragma unroll 1
        for (const int keys = key_end - owned.token; keys > 0;) {
          visit(query, keys);
          query.token += kStreamed;
          if (query.token % Call::kBlockSize == 0) {
            break;
          }
        }
      });
    } else {
      for_each_step_of_keys<kStreamed>(call, owned, visit);
    }
  }

  __forceinline__ RowStatistics statistics_of(Place query, int offset) const {
    if (query.token + offset >= this->queries()) {
      return {};
    }
    return {call.log_totals.at(query.batch, query.head, query.token + offset) * kLog2E,
            call.means.at(query.batch, query.head, query.token + offset)};
  }

  /// For the owner of queries, which also stores the means. One beyond the tensor gets the last query's.
  __forceinline__ void work_out_statistics(RowStatistics (&rows)[2]) const {
    if constexpr (!kOwnsKeys) {
      const Place owned = first();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Token query = token_at(owned, op::minimum(own_row(half), owned_tokens() - 1 - owned.token));
        const float mean = dot_by_four_lanes<decltype(Call::out)::kWidth>(this->address(call.grad_out, query),
                                                                          this->address(call.out, query)) +
                           call.mean_offsets.at(query.batch, query.head, query.position);
        if (threadIdx.x % 4 == 0 && query.position == owned.token + own_row(half)) {
          *call.means.address(query.batch, query.head, query.position) = mean;
        }
        rows[half] = {call.log_totals.at(query.batch, query.head, query.position) * kLog2E, mean};
      }
    }
  }

  /// Turns a step's scores into weights. `query_of(i)` gives the statistics for a lane's sum `i`.
  template <int kCount, class QueryOf>
  static __forceinline__ void weigh(float (&scores)[kCount], QueryOf query_of, int keys) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      scores[i] = query_of(i).weight_of(scores[i], Call::kScale);
    }
    clear_beyond(keys, scores);
  }

  /// Turns the gradients of the weights into those of the scores.
  template <int kCount, class QueryOf>
  static __forceinline__ void differentiate(float (&gradients)[kCount], const float (&weights)[kCount],
                                            QueryOf query_of, int keys) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      gradients[i] = weights[i] * (gradients[i] - query_of(i).mean);
    }
    clear_beyond(keys, gradients);
  }

  template <int kFirstCount, int kSecondCount>
  __forceinline__ void store(const float (&grad_first)[kFirstCount],
                             const float (&grad_second)[kSecondCount]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Token token = token_at(first(), own_row(half));
      const bool exists = token.position < owned_tokens();
      if constexpr (kOwnsKeys) {
        store_row(grad_first, half, Call::kScale, this->address(call.grad_k, token), exists);
        store_row(grad_second, half, 1, this->address(call.grad_v, token), exists);
      } else {
        store_row(grad_first, half, Call::kScale, this->address(call.grad_q, token), exists);
      }
    }
  }

  template <int kCount>
  static __forceinline__ void clear_beyond(int keys, float (&sums)[kCount]) {
    if (keys < (kOwnsKeys ? kOwned : 2 * kCount)) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        sums[i] = (kOwnsKeys ? own_row(half_of(i)) : column_of(i)) < keys ? sums[i] : 0;
      }
    }
  }
};
