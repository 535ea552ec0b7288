// The indexer's scores on sm_90. The rows of a product are 64 keys, and its 256 columns are the heads of a
// few queries, so the sum over heads stays within four lanes. Two warpgroups, each with queries of its own,
// take turns at the same keys.
#pragma once

#include "cuda/kernels/indexer_selection.cuh"
#include "cuda/kernels/routine_sm90.cuh"

/// With a kCapacity, a block scores all the keys of its queries into its rows of the workspace, and selects.
template <class Call, int kCapacity>
struct IndexerWork {
  using Element = typename decltype(Call::q)::Element;
  static constexpr bool kSelects = kCapacity > 0;
  static constexpr int kWidth = decltype(Call::q)::kWidth;
  static constexpr int kHeads = decltype(Call::w)::kWidth;
  static constexpr int kColumns = 256;
  static constexpr int kOwnQueries = kColumns / kHeads;
  static constexpr int kQueries = 2 * kOwnQueries;

  using QueryQueue = HeadQueue<kColumns, kWidth, 1>;
  using KeyQueue = HeadQueue<kWarpgroupRows, kWidth, kSelects ? 3 : 5>;
  using RowSelector = Selector<float, 2 * kWarpgroupSize, kSelects ? kCapacity : 1>;

  struct Memory {
    char q[2][QueryQueue::kBytes];
    char k[KeyQueue::kBytes];
    char q_barriers[2][QueryQueue::kBarrierBytes];
    char k_barriers[KeyQueue::kBarrierBytes];
    typename RowSelector::Memory selector;
  };

  struct Tile {
    int first_query;
    int first_column;
    int end_column;
  };

  const Call& call;
  HeadsMap q_map;  ///< Of [1, queries * heads, 1, width].
  HeadsMap k_map;
  int piece_columns;
  Memory& memory = shared_memory<Memory, kSharedBytesOfOneBlock>();
  KeyQueue k{{shared_address(memory.k), shared_address(memory.k_barriers)}};

  int queries() const { return static_cast<int>(call.q.sizes[0]); }

  QueryQueue queue_of(int warpgroup) const {
    return {{shared_address(memory.q[warpgroup]), shared_address(memory.q_barriers[warpgroup])}};
  }

  void initialize() const {
    queue_of(0).initialize(kWarpgroupWarps);
    queue_of(1).initialize(kWarpgroupWarps);
    k.initialize(2 * kWarpgroupWarps);
  }

  template <class Visit>
  __forceinline__ void for_each_tile(Visit visit) const {
    const auto columns = static_cast<int>(call.scores.sizes[1]);
    const int in_piece = natural_div(queries() + kQueries - 1, kQueries);
    const int pieces = kSelects ? 1 : natural_div(columns + piece_columns - 1, piece_columns);
#pragma unroll 1
    for (int tile = blockIdx.x; tile < in_piece * pieces; tile += gridDim.x) {
      const int first = natural_div(tile, in_piece) * piece_columns;
      visit(Tile{natural_mod(tile, in_piece) * kQueries, first, op::minimum(first + piece_columns, columns)});
    }
  }

  /// A run is those of a tile's queries that have the same first key. `visit` gets that key and, in lane i,
  /// the end of the columns that query i needs from the run.
  template <class Visit>
  __forceinline__ void for_each_run(Tile tile, Visit visit) const {
    const int query = tile.first_query + team_lane();
    const bool exists = team_lane() < kQueries && query < queries();
    const int first_key = exists ? call.first_keys.at(query) : 0;
    int end = exists ? op::minimum(call.key_counts.at(query), tile.end_column) : 0;
#pragma unroll 1
    while (const UInt32 waiting = __ballot_sync(kWholeWarp, end > tile.first_column)) {
      const int key = __shfl_sync(kWholeWarp, first_key, __ffs(static_cast<int>(waiting)) - 1);
      visit(key, first_key == key ? end : 0);
      end = first_key == key ? 0 : end;
    }
  }

  __forceinline__ void produce(int warp) {
    if (warp > 0) {
      return;
    }
    QueryQueue q[2] = {queue_of(0), queue_of(1)};
    for_each_tile([&](Tile tile) {
#pragma unroll
      for (int warpgroup = 0; warpgroup < 2; ++warpgroup) {
        q[warpgroup].start_loading(q_map, {0, 0, (tile.first_query + warpgroup * kOwnQueries) * kHeads});
        q[warpgroup].publish();
      }
      for_each_run(tile, [&](int first_key, int ends) {
        const int end = __reduce_max_sync(kWholeWarp, ends);
#pragma unroll 1
        for (int column = tile.first_column; column < end; column += kWarpgroupRows) {
          k.start_loading(k_map, {0, 0, first_key + column});
          k.publish();
        }
      });
    });
  }

  __forceinline__ void consume(int warp) {
    const Turns turns{warp / kWarpgroupWarps};
    QueryQueue q = queue_of(turns.warpgroup);
    if (turns.warpgroup == 1) {
      turns.pass();
    }
    for_each_tile([&](Tile tile) {
      score_tile(tile, q, turns, warp);
      if constexpr (kSelects) {
        select_rows<RowSelector>(call, memory.selector, tile.first_query, blockIdx.x * kQueries,
                                 op::minimum(queries() - tile.first_query, kQueries));
      } else {
        hide_invisible(tile, warp);
      }
    });
    if (turns.warpgroup == 0) {
      turns.wait();
    }
  }

  __forceinline__ float* first_row_of(Tile tile) const {
    return call.scores.address(kSelects ? blockIdx.x * kQueries : tile.first_query);
  }

  __forceinline__ void score_tile(Tile tile, QueryQueue& q, Turns turns, int warp) {
    const int first_own = turns.warpgroup * kOwnQueries;
    float weights[kColumns / 4];
#pragma unroll
    for (int i = 0; i < kColumns / 4; i += 2) {
      const int query = op::minimum(tile.first_query + first_own + 4 * i / kHeads, queries() - 1);
      const auto pair = Vector<float, 2>::load(call.w.address(query, 4 * i % kHeads + column_of(0)));
      weights[i] = pair.elements[0];
      weights[i + 1] = pair.elements[1];
    }
    // Of each two queries and two keys, each of four lanes ends up with one score.
    const int stored_query = first_own + team_lane() % 4 / 2;
    const int stored_key = warp % kWarpgroupWarps * kWarpRows + row_in_warp(team_lane() % 2);
    float* const stored_row = first_row_of(tile) + stored_query * call.scores.sizes[1];

    q.wait();
    for_each_run(tile, [&](int first_key, int ends) {
      const int end = __reduce_max_sync(kWholeWarp, ends);
      const int own_end =
          __reduce_max_sync(kWholeWarp, team_lane() / kOwnQueries == turns.warpgroup ? ends : 0);
#pragma unroll 1
      for (int first = tile.first_column; first < end; first += kWarpgroupRows) {
        k.wait();
        turns.wait();
        if (first >= own_end) {
          turns.pass();
          k.release();
          continue;
        }
        float products[kColumns / 2];
        start_products<Element, kWidth>(products, k, 0, q);
        turns.pass();
        wait_for_wgmma<0>();
        hold_registers(products);
        k.release();

        const int column = first + stored_key;
#pragma unroll
        for (int pair = 0; pair < kOwnQueries; pair += 2) {
          const float score = sum_over_heads(products + pair * kHeads / 2, weights + pair * kHeads / 4);
          if (column < __shfl_sync(kWholeWarp, ends, stored_query + pair)) {
            stored_row[pair * call.scores.sizes[1] + column] = score * call.key_scales.at(first_key + column);
          }
        }
      }
    });
    q.release();
  }

  /// For two queries.
  static __forceinline__ float sum_over_heads(const float* products, const float* weights) {
    float sums[2][2] = {};
#pragma unroll
    for (int i = 0; i < kHeads; ++i) {
      float& sum = sums[2 * i / kHeads][half_of(i)];
      sum = fmaf(op::maximum(products[i], 0.0F), weights[i / 4 * 2 + i % 2], sum);
    }
    const auto keep_one = [](float first, float second, int distance) {
      const bool keeps_second = (team_lane() & distance) != 0;
      return (keeps_second ? second : first) +
             __shfl_xor_sync(kWholeWarp, keeps_second ? first : second, distance);
    };
    return keep_one(keep_one(sums[0][0], sums[1][0], 2), keep_one(sums[0][1], sums[1][1], 2), 1);
  }

  __forceinline__ void hide_invisible(Tile tile, int warp) const {
    for (int own = warp; own < kQueries && tile.first_query + own < queries(); own += 2 * kWarpgroupWarps) {
      const int query = tile.first_query + own;
      share_out(op::maximum(call.key_counts.at(query), tile.first_column), tile.end_column,
                [&](Int64 column) { *call.scores.address(query, column) = -infinity(); });
    }
  }
};

/// `piece_columns` is a multiple of 64, or else all the columns.
template <int kCapacity, class Call>
__forceinline__ void indexer_on_warpgroups(const Call& call, HeadsMap q, HeadsMap k, int piece_columns) {
  run_roles<2>(IndexerWork<Call, kCapacity>{call, q, k, piece_columns});
}
