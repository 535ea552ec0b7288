// Persistent attention for sm_90: chooses the steps that the mainloop takes, leaving out the blocks of keys
// that no query of a tile sees.
//
// A Config has, beside what attention_sm90_mainloop.cuh asks for:
//   kSectionHeads: how many heads are worked on side by side, so that their keys and values stay in L2
#pragma once

#include "cuda/kernels/attention_sm90_mainloop.cuh"

/// The order of the tiles. Under a causal mask the last queries have the most to do, so the tiles are
/// sorted by their place within each section of heads, and the blocks take them back and forth. Sections run
/// up and down in turn, which avoids jumps in the work, and the last runs down.
template <class Config>
struct QueryTiles {
  static constexpr int kQueries = AttentionPipeline<Config>::kQueries;

  AttentionSizes sizes;

  int in_head() const { return natural_div(sizes.queries + kQueries - 1, kQueries); }
  int count() const { return sizes.batch * sizes.heads * in_head(); }

  /// The block's tile in a round. There may be no such tile.
  static int number_in(int round) {
    return round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
  }

  Place first_query(int number) const {
    const int all_heads = sizes.batch * sizes.heads;
    const int section = natural_div(number, Config::kSectionHeads * in_head());
    const int first_head = section * Config::kSectionHeads;
    const int heads_here =
        Config::kSectionHeads == 1 ? 1 : op::minimum(Config::kSectionHeads, all_heads - first_head);
    const int in_section = number - first_head * in_head();
    const int head = first_head + natural_mod(in_section, heads_here);
    const int place = natural_div(in_section, heads_here);
    const bool runs_down = (natural_div(all_heads - 1, Config::kSectionHeads) - section) % 2 == 0;
    return {natural_div(head, sizes.heads), natural_mod(head, sizes.heads),
            (runs_down ? in_head() - 1 - place : place) * kQueries};
  }
};

template <class Config, class Mask>
__forceinline__ void push_visible_steps(AttentionProducer<Config, Mask> producer) {
  const QueryTiles<Config> tiles{producer.mask.sizes};
  Place first = tiles.first_query(blockIdx.x);
  wait_for_previous_kernel();

#pragma unroll 1
  for (int next_round = 1;; ++next_round) {
    producer.begin_tile(first);
    const TileKeys keys = producer.mask.template survey<QueryTiles<Config>::kQueries>([&](int row) {
      return Place{first.batch, first.head, op::minimum(first.token + row, tiles.sizes.queries - 1)};
    });
    const bool ends_stream = tiles.number_in(next_round) >= tiles.count();
    const int last_flags = AttentionStep::kEndsTile | (ends_stream ? AttentionStep::kEndsStream : 0);

    // A tile that sees nothing still takes a step, and so writes its zeros.
    int key = keys.seen.first;
#pragma unroll 1
    do {
      const int flags = (keys.cuts(key, Config::kKeys) ? AttentionStep::kCut : 0) |
                        (keys.seen.is_biased ? AttentionStep::kBiased : 0) |
                        (key + Config::kKeys >= keys.seen.end ? last_flags : 0);
      producer.push({first, key, flags}, keys.common);
      key += Config::kKeys;
    } while (key < keys.seen.end);

    if (ends_stream) {
      return;
    }
    first = tiles.first_query(tiles.number_in(next_round));
  }
}

/// The consumer warpgroups come first in the block. There must be no more blocks than tiles. One warp calls
/// `push_steps` with the AttentionProducer.
template <class Config, class Mask, class PushSteps>
__forceinline__ void run_attention(HeadsMap q, HeadsMap k, HeadsMap v, HeadsMap out, const Mask& mask,
                                   PushSteps push_steps) {
  using Pipeline = AttentionPipeline<Config>;
  constexpr bool kTradesRegisters = Config::kConsumers > 1;
  constexpr int kProducerRegisters = Config::kConsumers == 2 ? 56 : 32;
  constexpr int kConsumerRegisters = Config::kConsumers == 2 ? 224 : 160;

  extern __shared__ __align__(1024) char shared[];
  const Pipeline pipeline{*reinterpret_cast<typename Pipeline::Memory*>(shared)};
  const int warp = uniform_warp();
  if (warp == Pipeline::kWarps) {
    pipeline.initialize();
  } else if (threadIdx.x == 0) {
    prefetch(q.map);
    prefetch(k.map);
    prefetch(v.map);
    prefetch(out.map);
  }
  __syncthreads();

  if (warp >= Pipeline::kWarps) {
    if constexpr (kTradesRegisters) {
      shrink_registers<kProducerRegisters>();
    }
    if (warp == Pipeline::kWarps) {
      push_steps(AttentionProducer<Config, Mask>{pipeline, mask, q, k, v});
    }
  } else {
    if constexpr (kTradesRegisters) {
      grow_registers<kConsumerRegisters>();
    }
    wait_for_previous_kernel();
    AttentionConsumer<Config, Mask>{pipeline, mask, out.map, warp}.run();
  }
}

template <class Config, class Mask>
__forceinline__ void attention(HeadsMap q, HeadsMap k, HeadsMap v, HeadsMap out, const Mask& mask) {
  run_attention<Config>(q, k, v, out, mask, [](auto producer) { push_visible_steps(producer); });
}
