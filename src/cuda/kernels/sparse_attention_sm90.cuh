// Sparse attention on sm_90. The sums for 64 heads fill the registers of two warpgroups, so each mixes half
// of the values' columns. The first also takes the scores and the softmax, and sends the second its weights.
#pragma once

#include "cuda/kernels/sparse_rows_sm90.cuh"
#include "cuda/kernels/sparse_statistics.cuh"

template <class Call>
struct SparseAttentionWork {
  using Element = typename decltype(Call::q)::Element;
  static constexpr int kWidth = decltype(Call::q)::kWidth;
  static constexpr int kOwnColumns = decltype(Call::out)::kWidth / 2;
  static constexpr int kSlots = kGatheredRows;

  using Tiles = HeadTiles<kWarpgroupRows, Call>;
  using QueryQueue = HeadQueue<kWarpgroupRows, kWidth, 1>;
  using RowQueue = GatherQueue<kWidth, 2>;

  /// What a thread of the first warpgroup sends to the same thread of the second.
  union Message {
    struct {
      UInt32 weights[kSlots / 4];
      float shrink[2];
      float normalizers[2];  ///< With a tile's last slots.
    } content;
    uint4 words[kSlots / 16 + 1];
  };
  static constexpr int kMessageWords = sizeof(Message) / sizeof(uint4);

  struct Memory {
    char q[QueryQueue::kBytes];
    char kv[RowQueue::kBytes];
    uint4 messages[kMessageWords][kWarpgroupSize];
    char barriers[3][RowQueue::kBarrierBytes];
  };

  const Call& call;
  HeadsMap q_map;  ///< Of [queries, heads, 1, width].
  Memory& memory = shared_memory<Memory, kSharedBytesOfOneBlock>();
  QueryQueue q{{shared_address(memory.q), shared_address(memory.barriers[0])}};
  RowQueue kv{{{shared_address(memory.kv), shared_address(memory.barriers[1])}}};
  TileQueue<0, 1> mailbox{0, shared_address(memory.barriers[2])};

  void initialize() const {
    mailbox.initialize(kWarpgroupSize, kWarpgroupSize);
    q.initialize(kWarpgroupWarps);
    kv.initialize(2 * kWarpgroupWarps);
  }

  __forceinline__ void produce(int warp) {
    gather_all_slots</*kStepsAhead=*/3>(
        Tiles{call}, kv, warp,
        [&](Place heads) {
          q.start_loading(q_map, heads);
          q.publish();
        },
        call.q);
  }

  __forceinline__ void consume(int warp) {
    if (warp < kWarpgroupWarps) {
      mix_tiles<true>(warp);
    } else {
      mix_tiles<false>(warp);
    }
  }

  template <bool kIsFirst>
  __forceinline__ void mix_tiles(int warp) {
    constexpr int kFirstColumn = kIsFirst ? 0 : kOwnColumns;
    for_each_head_tile(Tiles{call}, [&](HeadTile tile) {
      float mixed[kOwnColumns / 2] = {};
      OnlineSoftmax softmax;
      Message message;
#pragma unroll 1
      for (int slot = 0; slot < tile.slots; slot += kSlots) {
        if constexpr (kIsFirst) {
          weigh(tile, slot, warp, softmax, message);
          send(message);
        } else {
          kv.wait();
          receive(message);
        }
#pragma unroll
        for (int i = 0; i < kOwnColumns / 2; ++i) {
          mixed[i] *= message.content.shrink[half_of(i)];
        }
        start_mixing<Element>(mixed, message.content.weights, kv, kFirstColumn);
        wait_for_wgmma<0>();
        hold_registers(mixed);
        kv.release();
      }

#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int head = own_head(tile, warp, half);
        store_row(mixed, half, message.content.normalizers[half],
                  call.out.address(tile.query, head, kFirstColumn), head < call.q.sizes[1]);
      }
    });
  }

  __forceinline__ void weigh(HeadTile tile, int slot, int warp, OnlineSoftmax& softmax, Message& message) {
    const bool is_last = slot + kSlots >= tile.slots;
    q.wait();
    kv.wait();
    float scores[kSlots / 2];
    start_products<Element, kWidth>(scores, q, 0, kv);
    // Only now, since the fence in `kv.wait` would wait for its load.
    const FilledSlots<kSlots> filled(call, tile, slot);
    wait_for_wgmma<0>();
    hold_registers(scores);
    if (is_last) {
      q.release();
    }

    const float scale = add_bias(scores, Call::kScale, false, [](int) { return 0.0F; });
    filled.set_empty_to(-infinity(), scores);
    softmax.weigh(scores, scale);
    pack_weights<Element>(scores, message.content.weights);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      message.content.shrink[half] = softmax.shrink[half];
      message.content.normalizers[half] =
          is_last ? finish_row(call, tile.query, own_head(tile, warp, half), softmax, half) : 0;
    }
  }

  __forceinline__ void send(const Message& message) {
    mailbox.emptied().wait(mailbox.parity ^ 1);
#pragma unroll
    for (int word = 0; word < kMessageWords; ++word) {
      memory.messages[word][threadIdx.x] = message.words[word];
    }
    mailbox.filled().arrive();
    mailbox.advance();
  }

  __forceinline__ void receive(Message& message) {
    mailbox.filled().wait(mailbox.parity);
#pragma unroll
    for (int word = 0; word < kMessageWords; ++word) {
      message.words[word] = memory.messages[word][threadIdx.x - kWarpgroupSize];
    }
    mailbox.emptied().arrive();
    mailbox.advance();
  }
};

template <class Call>
__forceinline__ void sparse_attention_on_warpgroups(const Call& call, HeadsMap q) {
  run_roles<2>(SparseAttentionWork<Call>{call, q});
}
