// The stream of steps that drives sm_90 attention. Each is a tile of queries against a block of keys. One
// warp chooses the steps and pushes them, and the mainloop takes them without knowing how they were chosen.
//
// A Config has, beside what attention_mask.cuh asks for:
//   Element; kKeyWidth and kValueWidth, multiples of 8
//   kConsumers: up to three warpgroups, each with 64 of a tile's queries
//   kKeys in a step, a multiple of 16
//   kQueryStages; kStages of keys and values: 2 or more, or 1 if a block never takes a second step
//   kBiasIsPerKey: the bias is the same for all queries, so the producer works it out for them
//   kCutsWithBias: so is the range, and the producer makes the bias -inf outside it
#pragma once

#include "cuda/kernels/attention_sm90_tiles.cuh"

struct alignas(16) AttentionStep {
  static constexpr int kCut = 1;     ///< Some query's range leaves out some of the keys.
  static constexpr int kBiased = 2;  ///< The bias may not be zero.
  static constexpr int kEndsTile = 4;
  static constexpr int kEndsStream = 8;

  Place first_query;
  int first_key;  ///< Even.
  int flags;
};

/// Shared memory, and one thread's place in its queues.
template <class Config>
struct AttentionPipeline {
  static constexpr int kWarps = Config::kConsumers * kWarpgroupSize / kWarpSize;
  static constexpr int kQueries = kWarps * kWarpRows;
  /// A consumer still needs a step after it has released the keys of the next.
  static constexpr int kSlots = Config::kStages + 2;

  using QueryQueue = HeadQueue<kQueries, Config::kKeyWidth, Config::kQueryStages>;
  using KeyQueue = HeadQueue<Config::kKeys, Config::kKeyWidth, Config::kStages>;
  using ValueQueue = HeadQueue<Config::kKeys, Config::kValueWidth, Config::kStages>;
  using Writer = RowWriter<typename Config::Element, Config::kValueWidth>;

  struct Slot {
    AttentionStep step;
    float key_biases[Config::kBiasIsPerKey ? Config::kKeys : 4];
  };

  struct Memory {
    char q[QueryQueue::kBytes];
    char k[KeyQueue::kBytes];
    char v[ValueQueue::kBytes];
    char out[kWarps][Writer::kBytes];
    Slot slots[kSlots];  ///< Each is published with its keys.
    char q_barriers[QueryQueue::kBarrierBytes];
    char k_barriers[KeyQueue::kBarrierBytes];
    char v_barriers[ValueQueue::kBarrierBytes];
  };

  Memory& memory;
  QueryQueue q{{shared_address(memory.q), shared_address(memory.q_barriers)}};
  KeyQueue k{{shared_address(memory.k), shared_address(memory.k_barriers)}};
  ValueQueue v{{shared_address(memory.v), shared_address(memory.v_barriers)}};
  int slot = 0;

  /// Called by one whole warp.
  void initialize() const {
    q.initialize(kWarps);
    k.initialize(kWarps);
    v.initialize(kWarps);
  }

  Slot& next_slot() {
    Slot& next = memory.slots[slot];
    slot = slot + 1 == kSlots ? 0 : slot + 1;
    return next;
  }
};

/// The producer's end. A whole warp calls `begin_tile`, then `push` for each of the tile's steps, of which
/// there must be at least one.
template <class Config, class Mask>
struct AttentionProducer {
  AttentionPipeline<Config> pipeline;
  const Mask& mask;
  HeadsMap q;
  HeadsMap k;
  HeadsMap v;

  __forceinline__ void begin_tile(Place first) {
    pipeline.q.start_loading(q, first);
    pipeline.q.publish();
  }

  /// With kCutsWithBias, `range` is that of the step's queries.
  __forceinline__ void push(AttentionStep step, KeyRange range) {
    const Place key{step.first_query.batch, natural_div(step.first_query.head, mask.sizes.heads_in_group),
                    step.first_key};
    // Waiting for a stage of values must not hold up the keys, but with only one step there is no waiting.
    constexpr bool kValuesGoEarly = Config::kStages == 1;
    pipeline.k.start_loading(k, key);
    if constexpr (kValuesGoEarly) {
      pipeline.v.start_loading(v, key);
    }

    auto& slot = pipeline.next_slot();
    constexpr int kNeedBiases = AttentionStep::kBiased | (Config::kCutsWithBias ? AttentionStep::kCut : 0);
    if (Config::kBiasIsPerKey && (step.flags & kNeedBiases) != 0) {
      const bool is_biased = fill_biases(slot.key_biases, step, range);
      step.flags = (step.flags & ~kNeedBiases) | (is_biased ? AttentionStep::kBiased : 0);
    }
    if (threadIdx.x % kWarpSize == 0) {
      slot.step = step;
    }
    pipeline.k.publish();

    if constexpr (!kValuesGoEarly) {
      pipeline.v.start_loading(v, key);
    }
    pipeline.v.publish();
  }

  /// Returns whether any is not zero.
  __forceinline__ bool fill_biases(float* key_biases, const AttentionStep& step, KeyRange range) const {
    constexpr int kCount = (Config::kKeys + 2 * kWarpSize - 1) / (2 * kWarpSize) * 2;
    const auto pair_of = [](int i) {
      return static_cast<int>(i / 2 * kWarpSize + threadIdx.x % kWarpSize) * 2;
    };
    float biases[kCount] = {};
    if ((step.flags & AttentionStep::kBiased) != 0) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        biases[i] = mask.bias_of(step.first_query, step.first_key + pair_of(i), i % 2);
      }
    }
    bool is_biased = false;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int key = pair_of(i) + i % 2;
      const float bias =
          !Config::kCutsWithBias || range.contains(step.first_key + key) ? biases[i] : -infinity();
      if (key < Config::kKeys) {
        key_biases[key] = bias;
        is_biased = is_biased || bias != 0;
      }
    }
    return __any_sync(kWholeWarp, is_biased) != 0;
  }
};
