// Block-sparse attention on sm_90: the dense mainloop, with steps that come from the lists.
#pragma once

#include "cuda/kernels/attention_sm90.cuh"
#include "cuda/kernels/block_sparse_tiles.cuh"
#include "cuda/kernels/routine_sm90.cuh"

/// See attention_sm90_pipeline.cuh. A partial block is cut with a bias of -inf.
template <class Call>
struct BlockSparseConfig {
  using Element = typename decltype(Call::q)::Element;
  static constexpr int kKeyWidth = decltype(Call::q)::kWidth;
  static constexpr int kValueWidth = decltype(Call::v)::kWidth;
  static constexpr int kKeys = Call::kBlockSize;
  static constexpr int kConsumers = kKeys / kWarpgroupRows;
  static constexpr int kStages = 2;
  static constexpr int kQueryStages = kConsumers;
  static constexpr int kSectionHeads = 1;
  static constexpr bool kHasBias = true;
  static constexpr bool kBiasIsPerKey = true;
  static constexpr bool kCutsWithBias = true;
  static constexpr bool kTakesTurns = true;

  static __forceinline__ void score(float* sums, UInt64 a, UInt64 b, int accumulate) {
    Wgmma<Element, kKeys>::of_tiles(sums, a, b, accumulate);
  }

  static __forceinline__ void mix(float* sums, const UInt32* a, UInt64 b) {
    Wgmma<Element, kValueWidth>::of_fragments(sums, a, b);
  }
};

template <class Call>
struct BlockSparseMask {
  static constexpr auto scale = static_cast<float>(Call::kScale);

  const Call& call;
  AttentionSizes sizes;

  float bias_of(Place /*query*/, int /*even_key*/, int /*member*/) const { return 0; }
  KeyRange range_of(Place /*query*/) const { return {0, sizes.keys}; }

  __forceinline__ void note_totals(Place first, const OnlineSoftmax& softmax) const {
    store_log_totals(call, first, softmax);
  }
};

template <class Config, class Mask>
__forceinline__ void push_listed_steps(AttentionProducer<Config, Mask> producer) {
  const QueryTiles<Config> tiles{producer.mask.sizes};
  wait_for_previous_kernel();
#pragma unroll 1
  for (int round = 0; tiles.number_in(round) < tiles.count(); ++round) {
    const Place first = tiles.first_query(tiles.number_in(round));
    const auto push = [&](KeyRange keys, int flags) {
      const bool is_cut = keys.end - keys.first < Config::kKeys;
      producer.push({first, keys.first, flags | (is_cut ? AttentionStep::kCut : 0)}, keys);
    };
    producer.begin_tile(first);

    // A step is held back until it is known whether it is the last. An empty list takes one step of zeros.
    const int beyond = (tiles.sizes.keys + 1) & ~1;
    KeyRange held{beyond, beyond};
    for_each_listed_block(producer.mask.call, first, [&](KeyRange keys) {
      if (held.first != beyond) {
        push(held, 0);
      }
      held = keys;
    });
    const bool ends_stream = tiles.number_in(round + 1) >= tiles.count();
    push(held, AttentionStep::kEndsTile | (ends_stream ? AttentionStep::kEndsStream : 0));
  }
}

template <class Call>
__forceinline__ void block_sparse_on_warpgroups(const Call& call, HeadsMap q, HeadsMap k, HeadsMap v,
                                                HeadsMap out) {
  using Config = BlockSparseConfig<Call>;
  static_assert(sizeof(typename AttentionPipeline<Config>::Memory) <=
                (Config::kConsumers == 1 ? kSharedBytesOfTwoBlocks : kSharedBytesOfOneBlock));
  const BlockLists<Call> lists{call};
  const AttentionSizes sizes{static_cast<int>(call.q.sizes[0]), static_cast<int>(lists.queries()),
                             static_cast<int>(lists.keys()), static_cast<int>(lists.heads()),
                             static_cast<int>(lists.heads() / lists.key_heads())};
  run_attention<Config>(q, k, v, out, BlockSparseMask<Call>{call, sizes},
                        [](auto producer) { push_listed_steps(producer); });
}
