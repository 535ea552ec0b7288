// Block-sparse attention and its gradients on any GPU. Each streamed operand has one buffer, which fills
// while the tensor cores read the other. So a step's last product waits until the next step is known.
#pragma once

#include "cuda/kernels/block_sparse_owner.cuh"
#include "cuda/kernels/routine_warps.cuh"

constexpr int kStepTokens = kBlockWarps * kWarpRows;

template <class Tensor, int kRows = kStepTokens>
using TokenRows = SharedRows<typename Tensor::Element, kRows, Tensor::kWidth>;

/// Up to `most` tokens from `first` on, if the tensor has so many.
template <class Call, class Rows, class Tensor>
__forceinline__ void start_loading_tokens(Rows& rows, const Tensor& tensor, Place first,
                                          int most = Call::kBlockSize) {
  using Lists = BlockLists<Call>;
  const Int64 stride = Lists::address(tensor, {0, 0, 1}) - tensor.data;
  const auto remaining = static_cast<int>(tensor.sizes[Lists::kTokenAxis] - first.token);
  rows.start_loading(Lists::address(tensor, token_at(first)), stride, op::minimum(most, remaining));
}

/// A block of threads takes a block of queries.
template <int kSharedBytes, class Call>
__forceinline__ void block_sparse_on_warps(const Call& call) {
  using Element = typename decltype(Call::q)::Element;
  constexpr int kTiles = Call::kBlockSize / kStepTokens;
  struct Memory {
    TokenRows<decltype(Call::q), Call::kBlockSize> q;
    TokenRows<decltype(Call::k)> k;
    TokenRows<decltype(Call::v)> v;
  };
  Memory& memory = shared_memory<Memory, kSharedBytes>();
  const BlockLists<Call> lists{call};
  const Place first = place_of_tile<Call::kBlockSize>(blockIdx.x, lists.heads(), lists.queries());
  const int first_row = warp_in_block() * kTiles * kWarpRows;
  wait_for_previous_kernel();
  start_loading_tokens<Call>(memory.q, call.q, first);

  OnlineSoftmax softmax[kTiles];
  float mixed[kTiles][decltype(Call::v)::kWidth / 2] = {};
  UInt32 weights[kTiles][kStepTokens / 4] = {};
  bool has_weights = false;
  for_each_step_of_keys<kStepTokens>(call, first, [&](Place key, int keys) {
    start_loading_tokens<Call>(memory.k, call.k, key, keys);
    if (has_weights) {
      add_mixed(mixed, weights, memory.v);
    }
    wait_for_rows();
    start_loading_tokens<Call>(memory.v, call.v, key, keys);

    float scores[kTiles][kStepTokens / 2] = {};
    add_products(scores, memory.q, first_row, memory.k, 0);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float scale = add_bias(scores[tile], Call::kScale, false, [](int) { return 0.0F; });
      if (keys < kStepTokens) {
        hide_outside(scores[tile], 0, {0, keys}, 0);
        hide_outside(scores[tile], 1, {0, keys}, 0);
      }
      softmax[tile].weigh(scores[tile], scale);
      softmax[tile].rescale(mixed[tile]);
      pack_weights<Element>(scores[tile], weights[tile]);
    }
    has_weights = true;
    wait_for_rows();
  });
  if (has_weights) {
    add_mixed(mixed, weights, memory.v);
  }
  wait_for_copies<0>();

#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    const Place own{first.batch, first.head, first.token + first_row + tile * kWarpRows};
    store_log_totals(call, own, softmax[tile]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Token query = token_at(own, row_in_warp(half));
      store_row(mixed[tile], half, normalizer(softmax[tile].row_total(half)), lists.address(call.out, query),
                query.position < lists.queries());
    }
  }
}

/// See block_sparse_owner.cuh.
template <int kSharedBytes, bool kOwnsKeys, class Call>
__forceinline__ void block_sparse_gradients_on_warps(const Call& call) {
  using First = decltype(Call::q);
  using Second = decltype(Call::v);
  using Element = typename First::Element;
  // The owner of keys has two sums, and would spill if loads were moved further ahead.
  constexpr int kUnrolled = kOwnsKeys ? 4 : kAllSteps;
  struct Memory {
    TokenRows<First> owned_first;
    TokenRows<Second> owned_second;
    TokenRows<First> first;
    TokenRows<Second> second;
    RowStatistics queries[kStepTokens];
  };
  Memory& memory = shared_memory<Memory, kSharedBytes>();
  const TokenOwner<Call, kOwnsKeys, kStepTokens> owner{{call}};
  const int first_row = warp_in_block() * kWarpRows;
  wait_for_previous_kernel();
  start_loading_tokens<Call>(memory.owned_first, kOwnsKeys ? call.k : call.q, owner.first());
  start_loading_tokens<Call>(memory.owned_second, kOwnsKeys ? call.v : call.grad_out, owner.first());
  RowStatistics rows[2];
  owner.work_out_statistics(rows);
  const auto query_of = [&](int i) { return kOwnsKeys ? memory.queries[column_of(i)] : rows[half_of(i)]; };

  float grad_first[1][First::kWidth / 2] = {};
  float grad_second[1][Second::kWidth / 2] = {};
  UInt32 grad_scores[1][kStepTokens / 4] = {};
  bool has_gradients = false;
  owner.template for_each_step<kStepTokens>([&](Place streamed, int keys) {
    const int count = kOwnsKeys ? kStepTokens : keys;
    start_loading_tokens<Call>(memory.second, kOwnsKeys ? call.grad_out : call.v, streamed, count);
    const bool brings_statistics = kOwnsKeys && threadIdx.x < kStepTokens;
    const RowStatistics brought = brings_statistics ? owner.statistics_of(streamed, threadIdx.x) : rows[0];
    if (has_gradients) {
      add_mixed(grad_first, grad_scores, memory.first);
    }
    if (brings_statistics) {
      memory.queries[threadIdx.x] = brought;
    }
    wait_for_rows();
    start_loading_tokens<Call>(memory.first, kOwnsKeys ? call.q : call.k, streamed, count);

    float gradients[1][kStepTokens / 2] = {};
    add_products<kUnrolled>(gradients, memory.owned_second, first_row, memory.second, 0);
    wait_for_rows();
    float weights[1][kStepTokens / 2] = {};
    add_products<kUnrolled>(weights, memory.owned_first, first_row, memory.first, 0);
    owner.weigh(weights[0], query_of, keys);
    owner.differentiate(gradients[0], weights[0], query_of, keys);
    pack_weights<Element>(gradients[0], grad_scores[0]);
    has_gradients = true;
    if constexpr (kOwnsKeys) {
      UInt32 packed[1][kStepTokens / 4];
      pack_weights<Element>(weights[0], packed[0]);
      add_mixed(grad_second, packed, memory.second);
      __syncthreads();
    }
  });
  if (has_gradients) {
    add_mixed(grad_first, grad_scores, memory.first);
  }
  wait_for_copies<0>();
  owner.store(grad_first[0], grad_second[0]);
}
