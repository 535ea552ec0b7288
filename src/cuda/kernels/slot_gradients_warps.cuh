// The gradient of q, and the slots' terms of that of the keys, on any GPU: see slot_warps.cuh and
// slot_terms.cuh. A `Pairs` type knows what is made of the product of a head and a key.
#pragma once

#include "cuda/kernels/slot_terms.cuh"
#include "cuda/kernels/slot_warps.cuh"
#include "cuda/kernels/sparse_statistics.cuh"

constexpr int kStepSlots = kWarpRows;
constexpr int kStepSums = TradedProducts::kCount;
using TermSums = float[1][kTermColumns / 2];

/// A number for each head and each of a step's slots, as the weights of either.
template <class T, int kGroups>
struct Factors {
  UInt32 by_head[kGroups][4];
  UInt32 by_slot[1][kGroups * 4];

  __forceinline__ void set(int group, const float (&numbers)[kStepSums]) {
    pack_weights<T>(numbers, by_head[group]);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
                   : "=r"(by_slot[0][group * 4 + i])
                   : "r"(by_head[group][i % 2 * 2 + i / 2]));
    }
  }
};

/// Two warps take the scores, and two the gradients of the weights.
template <class Call>
struct AttentionPairs {
  static constexpr int kGroups = 2;
  using OwnFactors = Factors<typename decltype(Call::q)::Element, kGroups>;

  struct Memory {
    SlotRows<decltype(Call::grad_out), kGroups * kWarpRows> grad_out;
    RowStatistics rows[kGroups * kWarpRows];
  };

  const Call& call;
  Memory& memory;
  HeadTile tile;
  OwnFactors weights{};

  static const auto& keys_of(const Call& call) { return call.kv; }

  __forceinline__ void begin() {
    memory.grad_out.start_loading_heads(call.grad_out, tile);
    const int head = tile.first_head + threadIdx.x / 4;
    const int nearest = nearest_head(call, head);
    const float product = dot_by_four_lanes<decltype(Call::out)::kWidth>(
        call.grad_out.address(tile.query, nearest), call.out.address(tile.query, nearest));
    const RowStatistics own{log2_total_of(call, tile.query, head),
                            finish_mean(call, tile.query, head, product)};
    if (threadIdx.x % 4 == 0) {
      memory.rows[threadIdx.x / 4] = own;
    }
  }

  template <class Heads, class Keys>
  __forceinline__ void multiply(TradedProducts& products, const Heads& q, const Keys& kv,
                                int /*slot*/) const {
    const int first_head = warp_in_block() % kGroups * kWarpRows;
    if (warp_in_block() < kGroups) {
      products.offer(q, first_head, kv, 0);
    } else {
      products.offer(memory.grad_out, first_head, kv, 0);
    }
  }

  __forceinline__ void differentiate(const TradedProducts& products, FilledSlots<kStepSlots> filled,
                                     int group, float (&gradients)[kStepSums]) {
    float own[kStepSums];
    products.take(group, own);
    products.take(kGroups + group, gradients);
#pragma unroll
    for (int i = 0; i < kStepSums; ++i) {
      const RowStatistics row = memory.rows[group * kWarpRows + row_in_warp(half_of(i))];
      own[i] = row.weight_of(own[i], Call::kScale);
      gradients[i] = own[i] * (gradients[i] - row.mean) * float(Call::kScale);
    }
    filled.set_empty_to(0, gradients);
    weights.set(group, own);
  }

  __forceinline__ void add_to_terms(TermSums& terms, int column) const {
    if (column < decltype(Call::grad_out)::kWidth) {
      add_mixed(terms, weights.by_slot, memory.grad_out, column);
    }
  }

  void finish() const {}
};

/// Every warp sums the gradient of w, and the first stores it.
template <class Call>
struct IndexerPairs {
  static constexpr int kGroups = kBlockWarps;
  using OwnFactors = Factors<typename decltype(Call::q)::Element, kGroups>;

  struct Memory {};

  const Call& call;
  Memory& memory;
  HeadTile tile;
  float w[kGroups][2] = {};
  float grad_w[kGroups][2] = {};
  float grad_scores[kStepSums] = {};

  static const auto& keys_of(const Call& call) { return call.k; }

  __forceinline__ void begin() {
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const int head = head_in(tile, i / 2, i % 2);
      w[i / 2][i % 2] = head < call.q.sizes[1] ? call.w.at(tile.query, head) : 0;
    }
  }

  template <class Heads, class Keys>
  __forceinline__ void multiply(TradedProducts& products, const Heads& q, const Keys& k, int slot) {
#pragma unroll
    for (int i = 0; i < kStepSums; ++i) {
      grad_scores[i] = call.grad_scores.at(tile.query, op::minimum(slot + column_of(i), tile.slots - 1));
    }
    products.offer(q, warp_in_block() * kWarpRows, k, 0);
  }

  __forceinline__ void differentiate(const TradedProducts& products, FilledSlots<kStepSlots> filled,
                                     int group, float (&gradients)[kStepSums]) {
    float own[kStepSums];
    products.take(group, own);
    filled.set_empty_to(0, own);
#pragma unroll
    for (int i = 0; i < kStepSums; ++i) {
      const float gradient = own[i] <= 0 ? 0 : grad_scores[i];
      gradients[i] = gradient * w[group][half_of(i)];
      grad_w[group][half_of(i)] = fmaf(gradient, op::maximum(own[i], 0.0F), grad_w[group][half_of(i)]);
    }
  }

  void add_to_terms(TermSums& /*terms*/, int /*column*/) const {}

  __forceinline__ void finish() const {
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const float total = reduce_threads<4>(grad_w[i / 2][i % 2], [](float a, float b) { return a + b; });
      const int head = head_in(tile, i / 2, i % 2);
      if (warp_in_block() == 0 && threadIdx.x % 4 == 0 && head < call.q.sizes[1]) {
        *call.grad_w.address(tile.query - call.first_query.at(0), head) = total;
      }
    }
  }
};

template <int kSharedBytes, template <class> class PairsOf, class Call>
__forceinline__ void slot_gradients_on_warps(const Call& call) {
  using Pairs = PairsOf<Call>;
  using Heads = decltype(Call::q);
  using Keys = Tensor<const typename Heads::Element, 2, Heads::kWidth>;
  constexpr int kHeads = Pairs::kGroups * kWarpRows;
  constexpr int kOwnColumns = Heads::kWidth / kBlockWarps;
  struct Memory {
    SlotRows<Heads, kHeads> q;
    SlotRows<Keys, kStepSlots> keys;
    TradedProducts products;
    typename Pairs::Memory pairs;
  };
  Memory& memory = shared_memory<Memory, kSharedBytes>();
  const int warp = warp_in_block();
  wait_for_previous_kernel();
  const auto tiles = tiles_of_round<kHeads>(call);
  if (static_cast<int>(blockIdx.x) >= tiles.count()) {
    return;
  }
  const HeadTile tile = tiles.at(blockIdx.x);
  memory.q.start_loading_heads(call.q, tile);
  memory.keys.start_loading_keys(call, Pairs::keys_of(call), tile, 0);
  Pairs pairs{call, memory.pairs, tile};
  pairs.begin();

  float grad_q[Pairs::kGroups][kOwnColumns / 2] = {};
#pragma unroll 1
  for (int slot = 0; slot < tile.slots; slot += kStepSlots) {
    const FilledSlots<kStepSlots> filled(call, tile, slot);
    wait_for_rows();
    pairs.multiply(memory.products, memory.q, memory.keys, slot);
    __syncthreads();

    typename Pairs::OwnFactors grad_products;
#pragma unroll
    for (int group = 0; group < Pairs::kGroups; ++group) {
      float gradients[kStepSums];
      pairs.differentiate(memory.products, filled, group, gradients);
      grad_products.set(group, gradients);
    }
    add_mixed(grad_q, grad_products.by_head, memory.keys, warp * kOwnColumns);
    __syncthreads();

    if (slot + kStepSlots < tile.slots) {
      memory.keys.start_loading_keys(call, Pairs::keys_of(call), tile, slot + kStepSlots);
    }
#pragma unroll 1
    for (int column = warp * kTermColumns; column < Heads::kWidth; column += kBlockWarps * kTermColumns) {
      TermSums terms = {};
      add_mixed(terms, grad_products.by_slot, memory.q, column);
      pairs.add_to_terms(terms, column);
      store_terms(tiles, tile, slot, column, terms[0]);
    }
  }

  pairs.finish();
#pragma unroll
  for (int group = 0; group < Pairs::kGroups; ++group) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = head_in(tile, group, half);
      store_row(grad_q[group], half, 1, call.grad_q.address(tile.query, head, warp * kOwnColumns),
                head < call.q.sizes[1]);
    }
  }
}
