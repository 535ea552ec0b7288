// The gradients of block-sparse attention on sm_90: see block_sparse_owner.cuh.
#pragma once

#include "cuda/kernels/block_sparse_owner.cuh"
#include "cuda/kernels/routine_sm90.cuh"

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

  /// It is published with the first rows.
  struct alignas(16) Step {
    RowStatistics queries[kOwnsKeys ? kStreamed : 1];
    int keys;  ///< As `for_each_step` gives it, or 0 after the last step.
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
  TokenOwner<Call, kOwnsKeys, kOwned> owner{{call}};
  Memory& memory =
      shared_memory<Memory, kConsumers == 1 ? kSharedBytesOfTwoBlocks : kSharedBytesOfOneBlock>();
  OwnedFirst owned_first{{shared_address(memory.owned_first), shared_address(memory.barriers[0])}};
  OwnedSecond owned_second{{shared_address(memory.owned_second), shared_address(memory.barriers[1])}};
  StreamedFirst first{{shared_address(memory.first), shared_address(memory.barriers[2])}};
  StreamedSecond second{{shared_address(memory.second), shared_address(memory.barriers[3])}};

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
    const Place owned = owner.first();
    owned_first.start_loading(owned_first_map, owned);
    owned_first.publish();
    owned_second.start_loading(owned_second_map, owned);
    owned_second.publish();

    owner.template for_each_step<kStreamed>([&](Place streamed, int keys) { push(streamed, keys); });

    first.emptied().wait(first.parity ^ 1);
    if (team_lane() == 0) {
      memory.steps[first.stage].keys = 0;
      first.filled().arrive();
    }
  }

  __forceinline__ void push(Place streamed, int keys) {
    RowStatistics queries[kStreamed / kWarpSize];
    if constexpr (kOwnsKeys) {
#pragma unroll
      for (int i = 0; i < kStreamed / kWarpSize; ++i) {
        queries[i] = owner.statistics_of(streamed, i * kWarpSize + team_lane());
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
    RowStatistics rows[2];
    owner.work_out_statistics(rows);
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
      owner.weigh(weights, query_of, keys);
      hold_registers(weights);

      wait_for_wgmma<0>();
      hold_registers(gradients);
      owner.differentiate(gradients, weights, query_of, keys);
      add_step(weights, gradients, grad_first, grad_second);
    }
    owner.store(grad_first, grad_second);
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
__forceinline__ void block_sparse_gradients_on_warpgroups(const Call& call, HeadsMap owned_first,
                                                          HeadsMap owned_second, HeadsMap first,
                                                          HeadsMap second) {
  using Work = BlockGradientWork<Call, kOwnsKeys>;
  run_roles<Work::kConsumers>(Work{call, owned_first, owned_second, first, second});
}
