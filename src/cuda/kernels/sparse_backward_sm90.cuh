// The gradient of sparse attention's q, and the slots' terms of that of kv, on sm_90: see slot_terms.cuh.
//
// In a step the first warpgroup takes the weights, and the second their gradients and then those of the
// scores. Each leaves its numbers in shared memory. Then each takes half of the columns of grad_q, and of the
// terms. The next keys arrive while they work on the terms.
#pragma once

#include "cuda/kernels/slot_terms.cuh"
#include "cuda/kernels/sparse_factors_sm90.cuh"
#include "cuda/kernels/sparse_rows_sm90.cuh"
#include "cuda/kernels/sparse_statistics.cuh"

/// Of the columns that the values lack, the first warpgroup has grad_q's, and the second the terms'.
template <class Call>
struct SlotGradientWork {
  using Element = typename decltype(Call::q)::Element;
  static constexpr int kWidth = decltype(Call::q)::kWidth;
  static constexpr int kValueWidth = decltype(Call::grad_out)::kWidth;
  static constexpr int kOwnColumns = kValueWidth / 2;
  static constexpr bool kHasRest = kWidth > kValueWidth;
  static constexpr int kSlots = kGatheredRows;

  using Tiles = HeadTiles<kWarpgroupRows, Call>;
  using QueryQueue = HeadQueue<kWarpgroupRows, kWidth, 1>;
  using GradientQueue = HeadQueue<kWarpgroupRows, kValueWidth, 1>;
  using RowQueue = GatherQueue<kWidth, 1>;
  using Packed = UInt32[FactorTile::kPacked];

  struct Memory {
    char q[QueryQueue::kBytes];
    char grad_out[GradientQueue::kBytes];
    char kv[RowQueue::kBytes];
    char factors[2][FactorTile::kBytes];
    char barriers[3][RowQueue::kBarrierBytes];
  };

  const Call& call;
  HeadsMap q_map;  ///< Both are of [queries, heads, 1, width].
  HeadsMap grad_out_map;
  Memory& memory = shared_memory<Memory, kSharedBytesOfOneBlock>();
  QueryQueue q{{shared_address(memory.q), shared_address(memory.barriers[0])}};
  GradientQueue grad_out{{shared_address(memory.grad_out), shared_address(memory.barriers[1])}};
  RowQueue kv{{{shared_address(memory.kv), shared_address(memory.barriers[2])}}};
  FactorTile weights{shared_address(memory.factors[0])};
  FactorTile grad_products{shared_address(memory.factors[1])};

  void initialize() const {
    q.initialize(2 * kWarpgroupWarps);
    grad_out.initialize(2 * kWarpgroupWarps);
    kv.initialize(2 * kWarpgroupWarps);
  }

  __forceinline__ void produce(int warp) {
    gather_all_slots</*kStepsAhead=*/1>(
        tiles_of_round<kWarpgroupRows>(call), kv, warp,
        [&](Place heads) {
          q.start_loading(q_map, heads);
          q.publish();
          grad_out.start_loading(grad_out_map, heads);
          grad_out.publish();
        },
        call.q, call.grad_out, call.out);
  }

  __forceinline__ void consume(int warp) {
    const Tiles tiles = tiles_of_round<kWarpgroupRows>(call);
    if (warp < kWarpgroupWarps) {
      for_each_head_tile(tiles, [&](HeadTile tile) { differentiate<true>(tiles, tile, warp); });
    } else {
      for_each_head_tile(tiles, [&](HeadTile tile) { differentiate<false>(tiles, tile, warp); });
    }
  }

  template <bool kIsFirst>
  __forceinline__ void differentiate(const Tiles& tiles, HeadTile tile, int warp) {
    constexpr int kFirstColumn = kIsFirst ? 0 : kOwnColumns;
    RowStatistics rows[2];
    if constexpr (kIsFirst) {
      rows[0].log2_total = log2_total_of(call, tile.query, own_head(tile, warp, 0));
      rows[1].log2_total = log2_total_of(call, tile.query, own_head(tile, warp, 1));
    } else {
      work_out_means(tile, warp, rows);
    }
    float grad_q[kOwnColumns / 2] = {};
    float rest[kPanelColumns / 2] = {};
    q.wait();

#pragma unroll 1
    for (int slot = 0; slot < tile.slots; slot += kSlots) {
      Packed gradients;
      if constexpr (kIsFirst) {
        weigh(tile, slot, rows, gradients);
      } else {
        differentiate_weights(tile, slot, rows, gradients);
      }
      start_mixing<Element>(grad_q, gradients, kv, kFirstColumn);
      if constexpr (kIsFirst && kHasRest) {
        start_mixing<Element>(rest, gradients, kv, kValueWidth);
      }
      wait_for_wgmma<0>();
      hold_registers(grad_q);
      if constexpr (kIsFirst && kHasRest) {
        hold_registers(rest);
      }
      kv.release();
      work_out_terms<kIsFirst>(tiles, tile, slot + warp % kWarpgroupWarps * kWarpRows);
    }
    q.release();
    grad_out.release();

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = own_head(tile, warp, half);
      Element* row = call.grad_q.address(tile.query, head);
      store_row(grad_q, half, 1, row + kFirstColumn, head < call.q.sizes[1]);
      if constexpr (kIsFirst && kHasRest) {
        store_row(rest, half, 1, row + kValueWidth, head < call.q.sizes[1]);
      }
    }
  }

  /// The sums have yet to start, so there are registers to load all of `out` at once.
  __forceinline__ void work_out_means(HeadTile tile, int warp, RowStatistics (&rows)[2]) const {
    using Chunk = Vector<UInt32, 4>;
    constexpr int kChunkColumns = 8;
    constexpr int kChunks = kValueWidth / kChunkColumns / 4;
    const auto column_at = [](int i) { return (i * 4 + team_lane() % 4) * kChunkColumns; };
    Chunk out[2][kChunks];
#pragma unroll
    for (int i = 0; i < 2 * kChunks; ++i) {
      const int head = nearest_head(call, own_head(tile, warp, i / kChunks));
      out[i / kChunks][i % kChunks] =
          load_once<Chunk>(call.out.address(tile.query, head, column_at(i % kChunks)));
    }
    grad_out.wait();

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = own_head(tile, warp, half) - tile.first_head;
      float sums[2] = {};
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        const int place = column_at(i) / kPanelColumns * GradientQueue::kPanelBytes + row * kTileRowBytes +
                          (column_at(i) % kPanelColumns / kChunkColumns ^ row % 8) * sizeof(Chunk);
        const Chunk given = Chunk::load(reinterpret_cast<const UInt32*>(memory.grad_out + place));
#pragma unroll
        for (int j = 0; j < kChunkColumns; ++j) {
          sums[j % 2] = fmaf(unpack<Element>(given.elements, j), unpack<Element>(out[half][i].elements, j),
                             sums[j % 2]);
        }
      }
      const float product = reduce_threads<4>(sums[0] + sums[1], [](float a, float b) { return a + b; });
      rows[half].mean = finish_mean(call, tile.query, own_head(tile, warp, half), product);
    }
  }

  /// Returns which slots are filled. It finds that out while the products run.
  template <int kDepth, class Heads>
  __forceinline__ FilledSlots<kSlots> multiply(float (&products)[kSlots / 2], const Heads& heads,
                                               HeadTile tile, int slot) const {
    heads.wait();
    kv.wait();
    start_products<Element, kDepth>(products, heads, 0, kv);
    const FilledSlots<kSlots> filled(call, tile, slot);
    wait_for_wgmma<0>();
    hold_registers(products);
    return filled;
  }

  __forceinline__ void weigh(HeadTile tile, int slot, const RowStatistics (&rows)[2],
                             Packed& gradients) const {
    const Turns turns{0};
    float own[kSlots / 2];
    const FilledSlots<kSlots> filled = multiply<kWidth>(own, q, tile, slot);
#pragma unroll
    for (int i = 0; i < kSlots / 2; ++i) {
      own[i] = rows[half_of(i)].weight_of(own[i], Call::kScale);
    }
    filled.set_empty_to(0, own);
    Packed packed;
    pack_weights<Element>(own, packed);

    turns.wait();  // For the last step's terms.
    weights.store(packed);
    turns.pass();
    grad_out.wait();
    turns.wait();
    grad_products.load(gradients);
  }

  __forceinline__ void differentiate_weights(HeadTile tile, int slot, const RowStatistics (&rows)[2],
                                             Packed& gradients) const {
    const Turns turns{1};
    turns.pass();
    float own[kSlots / 2];
    const FilledSlots<kSlots> filled = multiply<kValueWidth>(own, grad_out, tile, slot);
#pragma unroll
    for (int i = 0; i < kSlots / 2; ++i) {
      own[i] = (own[i] - rows[half_of(i)].mean) * float(Call::kScale);
    }
    filled.set_empty_to(0, own);

    turns.wait();
    Packed packed;
    weights.load(packed);
#pragma unroll
    for (int i = 0; i < kSlots / 2; ++i) {
      own[i] *= unpack<Element>(packed, i);
    }
    pack_weights<Element>(own, gradients);
    grad_products.store(gradients);
    turns.pass();
  }

  /// The second warpgroup starts later, so that one stores while the other multiplies.
  template <bool kIsFirst>
  __forceinline__ void work_out_terms(const Tiles& tiles, HeadTile tile, int first_slot) const {
    constexpr bool kHasRoom = !(kIsFirst && kHasRest) && kOwnColumns % (2 * kPanelColumns) == 0;
    constexpr int kColumns = kHasRoom ? 2 * kPanelColumns : kPanelColumns;
    constexpr int kFirstColumn = kIsFirst ? 0 : kOwnColumns;
    if constexpr (!kIsFirst) {
      Turns{1}.wait();
    }
#pragma unroll
    for (int column = kFirstColumn; column < kFirstColumn + kOwnColumns; column += kColumns) {
      work_out_columns<kColumns>(tiles, tile, first_slot, column);
    }
    if constexpr (!kIsFirst && kHasRest) {
      work_out_columns<kPanelColumns>(tiles, tile, first_slot, kValueWidth);
    }
  }

  template <int kColumns>
  __forceinline__ void work_out_columns(const Tiles& tiles, HeadTile tile, int first_slot, int column) const {
    float terms[kColumns / 2];
    begin_wgmma();
    grad_products.start_terms<Element>(terms, q, column, /*adds=*/false);
    if (column < kValueWidth) {
      weights.start_terms<Element>(terms, grad_out, column, /*adds=*/true);
    }
    commit_wgmma();
    if (column == 0) {
      Turns{0}.pass();
    }
    wait_for_wgmma<0>();
    hold_registers(terms);
    store_terms(tiles, tile, first_slot, column, terms);
  }
};

template <class Call>
__forceinline__ void slot_gradients_on_warpgroups(const Call& call, HeadsMap q, HeadsMap grad_out) {
  run_roles<2>(SlotGradientWork<Call>{call, q, grad_out});
}
