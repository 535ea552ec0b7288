// The gradients of block-sparse attention on sm_90, in two kernels, so that each sum has one owner.
//
// A block of threads owns a block of queries, or of keys, and the tokens that those are paired with stream
// past. Each token has two rows: q and grad_out, or k and v. The products of the first rows are the scores,
// and those of the second the gradients of the weights.
#pragma once

#include "cuda/kernels/block_sparse_sm90.cuh"

template <class Call, bool kOwnsKeys>
struct BlockGradientWork {
  using Element = typename decltype(Call::q)::Element;
  static constexpr int kFirstWidth = decltype(Call::q)::kWidth;
  static constexpr int kSecondWidth = decltype(Call::v)::kWidth;
  static constexpr int kOwned = Call::kBlockSize;
  static constexpr int kConsumers = kOwned / kWarpgroupRows;
  /// The owner of keys has two sums, and so fewer registers for a step.
  static constexpr int kStreamed = kOwnsKeys ? kWarpgroupRows : kOwned;
  static constexpr int kStages = 2 * kOwned / kStreamed;

  using OwnedFirst = HeadQueue<kOwned, kFirstWidth, 1>;
  using OwnedSecond = HeadQueue<kOwned, kSecondWidth, 1>;
  using StreamedFirst = HeadQueue<kStreamed, kFirstWidth, kStages>;
  using StreamedSecond = HeadQueue<kStreamed, kSecondWidth, kStages>;

  /// Of one query. One beyond the tensor gives every key the weight 0.
  struct Statistics {
    float log2_total = infinity();
    float mean = 0;
  };

  /// It is published with the first rows.
  struct alignas(16) Step {
    Statistics queries[kOwnsKeys ? kStreamed : 1];
    int keys;  ///< How many of the block's count, or 0 after the last step.
  };

  struct Memory {
    char owned_first[OwnedFirst::kBytes];
    char owned_second[OwnedSecond::kBytes];
    char first[StreamedFirst::kBytes];
    char second[StreamedSecond::kBytes];
    Step steps[kStages];
    char barriers[4][StreamedFirst::kBarrierBytes];
  };

  const Call& call;
  HeadsMap owned_first_map;
  HeadsMap owned_second_map;
  HeadsMap first_map;
  HeadsMap second_map;
  BlockLists<Call> lists{call};
  Memory& memory =
      shared_memory<Memory, kConsumers == 1 ? kSharedBytesOfTwoBlocks : kSharedBytesOfOneBlock>();
  OwnedFirst owned_first{{shared_address(memory.owned_first), shared_address(memory.barriers[0])}};
  OwnedSecond owned_second{{shared_address(memory.owned_second), shared_address(memory.barriers[1])}};
  StreamedFirst first{{shared_address(memory.first), shared_address(memory.barriers[2])}};
  StreamedSecond second{{shared_address(memory.second), shared_address(memory.barriers[3])}};

  int owned_tokens() const { return static_cast<int>(kOwnsKeys ? lists.keys() : lists.queries()); }

  /// The first token of one of the blocks of all batches and heads.
  static __forceinline__ Place place_of(int block, Int64 heads, Int64 tokens) {
    const auto in_head = static_cast<int>(divide_rounding_up(tokens, kOwned));
    const int head = natural_div(block, in_head);
    return {natural_div<int>(head, heads), natural_mod<int>(head, heads),
            natural_mod(block, in_head) * kOwned};
  }

  __forceinline__ Place first_owned() const {
    return place_of(blockIdx.x, kOwnsKeys ? lists.key_heads() : lists.heads(), owned_tokens());
  }

  __forceinline__ Statistics statistics_of(Place query, int offset) const {
    if (query.token + offset >= lists.queries()) {
      return {};
    }
    return {call.log_totals.at(query.batch, query.head, query.token + offset) * kLog2E,
            call.means.at(query.batch, query.head, query.token + offset)};
  }

  /// Also stores the mean. For one beyond the tensor it gives the last query's.
  __forceinline__ Statistics work_out_statistics(Place first, int offset) const {
    const Token query{first.batch, first.head, op::minimum<Int64>(first.token + offset, lists.queries() - 1)};
    const float mean =
        dot_by_four_lanes<kSecondWidth>(lists.address(call.grad_out, query), lists.address(call.out, query)) +
        call.mean_offsets.at(query.batch, query.head, query.position);
    if (threadIdx.x % 4 == 0 && query.position == first.token + offset) {
      *call.means.address(query.batch, query.head, query.position) = mean;
    }
    return {call.log_totals.at(query.batch, query.head, query.position) * kLog2E, mean};
  }

  void initialize() const {
    owned_first.initialize(1);
    owned_second.initialize(1);
    first.initialize(kConsumers * kWarpgroupWarps);
    second.initialize(kConsumers * kWarpgroupWarps);
  }

  __forceinline__ void produce(int warp) {
    if (warp > 0) {
      return;
    }
    const Place owned = first_owned();
    owned_first.start_loading(owned_first_map, owned);
    owned_first.publish();
    owned_second.start_loading(owned_second_map, owned);
    owned_second.publish();

    if constexpr (kOwnsKeys) {
      push_queries(owned.token);
    } else {
      const auto key_head = static_cast<int>(lists.key_head_of(owned.head));
      for_each_listed_block(call, owned, [&](KeyRange keys) {
        push({owned.batch, key_head, keys.first}, keys.end - keys.first);
      });
    }

    first.emptied().wait(first.parity ^ 1);
    if (team_lane() == 0) {
      memory.steps[first.stage].keys = 0;
      first.filled().arrive();
    }
  }

  /// Each lane looks up one use of the block at a time.
  __forceinline__ void push_queries(int first_key) {
    const auto* uses = call.slots.data + call.starts.at(blockIdx.x);
    const auto count = static_cast<int>(call.starts.at(blockIdx.x + 1) - call.starts.at(blockIdx.x));
#pragma unroll 1
    for (int start = 0; start < count; start += kWarpSize) {
      const auto slot = static_cast<int>(uses[op::minimum(start + team_lane(), count - 1)]);
      const int own_keys = call.key_ends.data[slot] - first_key;
      const int own_block = natural_div<int>(slot, call.key_ends.sizes[3]);
#pragma unroll 1
      for (int lane = 0; lane < op::minimum(count - start, kWarpSize); ++lane) {
        Place query = place_of(__shfl_sync(kWholeWarp, own_block, lane), lists.heads(), lists.queries());
        const int keys = __shfl_sync(kWholeWarp, own_keys, lane);
#pragma unroll 1
        for (int step = 0; step < kOwned / kStreamed; ++step, query.token += kStreamed) {
          push(query, keys);
        }
      }
    }
  }

  __forceinline__ void push(Place streamed, int keys) {
    Statistics queries[kStreamed / kWarpSize];
    if constexpr (kOwnsKeys) {
#pragma unroll
      for (int i = 0; i < kStreamed / kWarpSize; ++i) {
        queries[i] = statistics_of(streamed, i * kWarpSize + team_lane());
      }
    }
    first.start_loading(first_map, streamed);
    second.start_loading(second_map, streamed);
    Step& step = memory.steps[first.stage];
    if constexpr (kOwnsKeys) {
#pragma unroll
      for (int i = 0; i < kStreamed / kWarpSize; ++i) {
        step.queries[i * kWarpSize + team_lane()] = queries[i];
      }
    }
    if (team_lane() == 0) {
      step.keys = keys;
    }
    first.publish();
    second.publish();
  }

  __forceinline__ void consume(int warp) {
    const auto own_row = [&](int half) { return warp * kWarpRows + row_in_warp(half); };
    Statistics rows[2];
    if constexpr (!kOwnsKeys) {
      rows[0] = work_out_statistics(first_owned(), own_row(0));
      rows[1] = work_out_statistics(first_owned(), own_row(1));
    }
    float grad_first[kFirstWidth / 2] = {};
    float grad_second[kSecondWidth / 2] = {};
    owned_first.wait();
    owned_second.wait();

#pragma unroll 1
    while (true) {
      first.wait();
      const Step& step = memory.steps[first.stage];
      const int keys = __shfl_sync(kWholeWarp, step.keys, 0);
      if (keys == 0) {
        break;
      }
      second.wait();
      float weights[kStreamed / 2];
      float gradients[kStreamed / 2];
      const int first_row = warp / kWarpgroupWarps * kWarpgroupRows;
      start_products<Element, kFirstWidth>(weights, owned_first, first_row, first);
      start_products<Element, kSecondWidth>(gradients, owned_second, first_row, second);
      const auto query_of = [&](int i) { return kOwnsKeys ? step.queries[column_of(i)] : rows[half_of(i)]; };

      wait_for_wgmma<1>();
      hold_registers(weights);
#pragma unroll
      for (int i = 0; i < kStreamed / 2; ++i) {
        weights[i] = fast_exp2(fmaf(weights[i], float(Call::kScale) * kLog2E, -query_of(i).log2_total));
      }
      if (keys < kOwned) {
#pragma unroll
        for (int i = 0; i < kStreamed / 2; ++i) {
          weights[i] = (kOwnsKeys ? own_row(half_of(i)) : column_of(i)) < keys ? weights[i] : 0;
        }
      }
      hold_registers(weights);

      wait_for_wgmma<0>();
      hold_registers(gradients);
#pragma unroll
      for (int i = 0; i < kStreamed / 2; ++i) {
        gradients[i] = weights[i] * (gradients[i] - query_of(i).mean);
      }
      add_step(weights, gradients, grad_first, grad_second);
    }

    const Place owned = first_owned();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Token token{owned.batch, owned.head, owned.token + own_row(half)};
      const bool exists = token.position < owned_tokens();
      if constexpr (kOwnsKeys) {
        store_row(grad_first, half, Call::kScale, lists.address(call.grad_k, token), exists);
        store_row(grad_second, half, 1, lists.address(call.grad_v, token), exists);
      } else {
        store_row(grad_first, half, Call::kScale, lists.address(call.grad_q, token), exists);
      }
    }
  }

  __forceinline__ void add_step(const float (&weights)[kStreamed / 2],
                                const float (&gradients)[kStreamed / 2], float (&grad_first)[kFirstWidth / 2],
                                float (&grad_second)[kSecondWidth / 2]) {
    UInt32 packed_weights[kStreamed / 4];
    UInt32 packed_gradients[kStreamed / 4];
    pack_weights<Element>(gradients, packed_gradients);
    if constexpr (kOwnsKeys) {
      pack_weights<Element>(weights, packed_weights);
      start_mixing<Element>(grad_second, packed_weights, second);
    } else {
      second.release();
    }
    start_mixing<Element>(grad_first, packed_gradients, first);
    wait_for_wgmma<0>();
    hold_registers(grad_first);
    if constexpr (kOwnsKeys) {
      hold_registers(grad_second);
      second.release();
    }
    first.release();
  }
};

template <bool kOwnsKeys, class Call>
__forceinline__ void block_sparse_gradients(const Call& call, HeadsMap owned_first, HeadsMap owned_second,
                                            HeadsMap first, HeadsMap second) {
  using Work = BlockGradientWork<Call, kOwnsKeys>;
  run_roles<Work::kConsumers>(Work{call, owned_first, owned_second, first, second});
}
