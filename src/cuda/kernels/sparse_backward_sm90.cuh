// The gradients of sparse attention on sm_90. Queries share too few keys for a product to sum over queries,
// so that of `kv` takes three kernels:
//
// 1. `slot_gradients` gives that of q and, for each slot and head, the factors of the head's q and grad_out.
// 2. `slot_terms` sums those over the heads, which gives each slot's term of the gradient.
// 3. `add_terms` sums each key's terms, in the order of the slots.
//
// factors[queries, slots / 16, 2, heads / 16, 256] is kept as the fragments that the second kernel
// multiplies. Its slots and heads are padded to 64. What lies beyond a query's last slot is never written,
// and reaches only terms that are never read.
#pragma once

#include "cuda/kernels/sparse_rows_sm90.cuh"

/// The first warpgroup takes the weights and the second their gradients. They trade those, and each sums half
/// of the columns of grad_q. The first also has the columns that the values lack.
template <class Call>
struct SlotGradientWork {
  using Element = typename decltype(Call::q)::Element;
  static constexpr int kWidth = decltype(Call::q)::kWidth;
  static constexpr int kValueWidth = decltype(Call::grad_out)::kWidth;
  static constexpr int kSlots = 32;

  using QueryQueue = HeadQueue<kWarpgroupRows, kWidth, 1>;
  using GradientQueue = HeadQueue<kWarpgroupRows, kValueWidth, 1>;
  using RowQueue = GatherQueue<kSlots, kWidth, 2>;

  struct Memory {
    char q[QueryQueue::kBytes];
    char grad_out[GradientQueue::kBytes];
    char kv[RowQueue::kBytes];
    float4 traded[kSlots / 8][2 * kWarpgroupSize];
    char barriers[3][RowQueue::kBarrierBytes];
  };

  const Call& call;
  HeadsMap q_map;  ///< Both are of [queries, heads, 1, width].
  HeadsMap grad_out_map;
  Memory& memory = shared_memory<Memory, kSharedBytesOfOneBlock>();
  QueryQueue q{{shared_address(memory.q), shared_address(memory.barriers[0])}};
  GradientQueue grad_out{{shared_address(memory.grad_out), shared_address(memory.barriers[1])}};
  RowQueue kv{{{shared_address(memory.kv), shared_address(memory.barriers[2])}}};

  void initialize() const {
    q.initialize(kWarpgroupWarps);
    grad_out.initialize(kWarpgroupWarps);
    kv.initialize(2 * kWarpgroupWarps);
  }

  __forceinline__ void produce(int warp) {
    gather_all_slots<kSlots>(
        call, kv, warp,
        [&](Place heads) {
          q.start_loading(q_map, heads);
          q.publish();
          grad_out.start_loading(grad_out_map, heads);
          grad_out.publish();
        },
        call.q, call.grad_out, call.out);
  }

  __forceinline__ void consume(int warp) {
    if (warp < kWarpgroupWarps) {
      for_each_head_tile(call, [&](HeadTile tile) { differentiate<true>(tile, q, warp); });
    } else {
      for_each_head_tile(call, [&](HeadTile tile) { differentiate<false>(tile, grad_out, warp); });
    }
  }

  template <bool kIsFirst, class Heads>
  __forceinline__ void differentiate(HeadTile tile, Heads& heads, int warp) {
    constexpr int kFirstColumn = kIsFirst ? 0 : kValueWidth / 2;
    constexpr bool kHasRest = kIsFirst && kWidth > kValueWidth;
    float offsets[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = op::minimum<int>(tile.own_head(warp, half), call.q.sizes[1] - 1);
      offsets[half] = kIsFirst ? call.log_totals.at(tile.query, head) * kLog2E : mean_of(tile.query, head);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!kIsFirst && threadIdx.x % 4 == 0 && tile.own_head(warp, half) < call.q.sizes[1]) {
        *call.means.address(tile.query, tile.own_head(warp, half)) = offsets[half];
      }
    }
    float grad_q[kValueWidth / 4] = {};
    float rest[kPanelColumns / 2] = {};
    heads.wait();

#pragma unroll 1
    for (int slot = 0; slot < tile.slots; slot += kSlots) {
      kv.wait();
      float own[kSlots / 2];
      start_products<Element, kIsFirst ? kWidth : kValueWidth>(own, heads, 0, kv);
      const FilledSlots<kSlots> filled(call, tile, slot);
      wait_for_wgmma<0>();
      hold_registers(own);
      if (slot + kSlots >= tile.slots) {
        heads.release();
      }
#pragma unroll
      for (int i = 0; i < kSlots / 2; ++i) {
        own[i] = kIsFirst ? fast_exp2(fmaf(own[i], float(Call::kScale) * kLog2E, -offsets[half_of(i)]))
                          : (own[i] - offsets[half_of(i)]) * float(Call::kScale);
      }
      filled.set_empty_to(0, own);

      UInt32 weights[kSlots / 4];
      UInt32 gradients[kSlots / 4];
      pack_weights<Element>(own, weights);
      multiply_by_partner(own, warp);
      pack_weights<Element>(own, gradients);
      start_mixing<Element>(grad_q, gradients, kv, kFirstColumn);
      if constexpr (kHasRest) {
        start_mixing<Element>(rest, gradients, kv, kValueWidth);
      }
      const int heads_tile = tile.first_head / kWarpRows + warp % kWarpgroupWarps;
      store_factors(kIsFirst ? weights : gradients,
                    call.factors.address(tile.query, slot / 16, kIsFirst, heads_tile));
      wait_for_wgmma<0>();
      hold_registers(grad_q);
      if constexpr (kHasRest) {
        hold_registers(rest);
      }
      kv.release();
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = tile.own_head(warp, half);
      Element* row = call.grad_q.address(tile.query, head);
      store_row(grad_q, half, 1, row + kFirstColumn, head < call.q.sizes[1]);
      if constexpr (kHasRest) {
        store_row(rest, half, 1, row + kValueWidth, head < call.q.sizes[1]);
      }
    }
  }

  __forceinline__ float mean_of(int query, int head) const {
    return dot_by_four_lanes<kValueWidth>(call.grad_out.address(query, head), call.out.address(query, head)) +
           call.mean_offsets.at(query, head);
  }

  /// The partner is the same thread of the other warpgroup.
  __forceinline__ void multiply_by_partner(float (&own)[kSlots / 2], int warp) const {
    const auto meet = [&] {
      asm volatile("bar.sync %0, %1;" ::"r"(1 + warp % kWarpgroupWarps), "n"(2 * kWarpSize) : "memory");
    };
    meet();
#pragma unroll
    for (int i = 0; i < kSlots / 2; i += 4) {
      memory.traded[i / 4][threadIdx.x] = {own[i], own[i + 1], own[i + 2], own[i + 3]};
    }
    meet();
#pragma unroll
    for (int i = 0; i < kSlots / 2; i += 4) {
      const float4 other = memory.traded[i / 4][threadIdx.x ^ kWarpgroupSize];
      own[i] *= other.x;
      own[i + 1] *= other.y;
      own[i + 2] *= other.z;
      own[i + 3] *= other.w;
    }
  }

  /// Transposed, so that the rows are slots.
  __forceinline__ void store_factors(const UInt32 (&packed)[kSlots / 4], Element* first) const {
    const auto transposed = [&](int i) {
      UInt32 result = 0;
      asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(packed[i]));
      return result;
    };
#pragma unroll
    for (int i = 0; i < kSlots / 4; i += 4) {
      auto* fragments =
          reinterpret_cast<uint4*>(first + (call.factors.address(0, i / 4) - call.factors.data));
      fragments[team_lane()] = {transposed(i), transposed(i + 2), transposed(i + 1), transposed(i + 3)};
    }
  }
};

template <class Call>
__forceinline__ void slot_gradients(const Call& call, HeadsMap q, HeadsMap grad_out) {
  run_roles<2>(SlotGradientWork<Call>{call, q, grad_out});
}
