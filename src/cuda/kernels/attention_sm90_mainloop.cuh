// The mainloop of sm_90 attention. A warpgroup takes the softmax of one step while the tensor cores mix the
// values of the step before, also from one tile to the next.
//
// A Config has, beside what attention_sm90_pipeline.cuh asks for:
//   kTakesTurns: see WarpgroupTurns
//   score(sums, q, k, accumulate) and mix(sums, weights, v): one wgmma each, 16 deep
#pragma once

#include "cuda/kernels/attention_sm90_pipeline.cuh"

/// Has the warpgroups start their wgmmas in turn, so that one's softmax runs beside another's products.
template <int kConsumers>
struct WarpgroupTurns {
  int warpgroup;

  void begin() const {
    if (warpgroup == kConsumers - 1) {
      pass();
    }
  }

  void take() const {
    if constexpr (kConsumers > 1) {
      asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup), "n"(2 * kWarpgroupSize) : "memory");
    }
  }

  void pass() const {
    if constexpr (kConsumers > 1) {
      const int next = warpgroup == kConsumers - 1 ? 0 : warpgroup + 1;
      asm volatile("bar.arrive %0, %1;" ::"r"(1 + next), "n"(2 * kWarpgroupSize) : "memory");
    }
  }

  void end() const {
    if (warpgroup == 0) {
      take();
    }
  }
};

template <class Config, class Mask>
struct AttentionConsumer {
  using Pipeline = AttentionPipeline<Config>;
  using Slot = typename Pipeline::Slot;
  static constexpr int kWarpgroupWarps = kWarpgroupSize / kWarpSize;

  Pipeline pipeline;
  const Mask& mask;
  const TensorMap& out;
  int warp;

  float scores[Config::kKeys / 2];
  UInt32 weights[Config::kKeys / 4];
  float mixed[Pipeline::Writer::kColumns / 2];
  OnlineSoftmax softmax;

  __forceinline__ void run() {
    const WarpgroupTurns<Config::kTakesTurns ? Config::kConsumers : 1> turns{warp / kWarpgroupWarps};
    turns.begin();
    clear_mixed();

    pipeline.q.wait();
    pipeline.k.wait();
    turns.take();
    start_scoring();
    turns.pass();
    const Slot* slot = &pipeline.next_slot();
    int flags = __shfl_sync(kWholeWarp, slot->step.flags, 0);
    wait_for_wgmma<0>();
    weigh_scores(*slot, flags);
    pack_weights();

#pragma unroll 1
    while ((flags & AttentionStep::kEndsStream) == 0) {
      const Slot* previous = slot;
      const bool begins_tile = (flags & AttentionStep::kEndsTile) != 0;
      const OnlineSoftmax finished = softmax;
      if (begins_tile) {
        softmax = {};
        pipeline.q.wait();
      }
      pipeline.k.wait();
      pipeline.v.wait();
      slot = &pipeline.next_slot();
      flags = __shfl_sync(kWholeWarp, slot->step.flags, 0);

      turns.take();
      start_scoring();
      start_mixing();
      turns.pass();
      wait_for_wgmma<1>();
      weigh_scores(*slot, flags);

      // Each branch has its own wait, or the assembler would move that above the softmax.
      if (begins_tile) {
        finish_mixing();
        write_tile(previous->step.first_query, finished);
        clear_mixed();
      } else {
        finish_mixing();
        softmax.rescale(mixed);
      }
      pack_weights();
    }

    pipeline.v.wait();
    start_mixing();
    finish_mixing();
    write_tile(slot->step.first_query, softmax);
    Pipeline::Writer::wait_until_read();
    turns.end();
  }

  __forceinline__ void start_scoring() {
    const int first_row = warp / kWarpgroupWarps * kWarpgroupWarps * kWarpRows;
    begin_wgmma();
#pragma unroll
    for (int column = 0; column < Config::kKeyWidth; column += 16) {
      Config::score(scores, pipeline.q.by_rows(first_row, column), pipeline.k.by_rows(0, column), column > 0);
    }
    commit_wgmma();
  }

  __forceinline__ void start_mixing() {
    begin_wgmma();
#pragma unroll
    for (int key = 0; key < Config::kKeys; key += 16) {
      Config::mix(mixed, weights + key / 4, pipeline.v.by_columns(key));
    }
    commit_wgmma();
  }

  __forceinline__ void finish_mixing() {
    hold_registers(scores);
    wait_for_wgmma<0>();
    hold_registers(mixed);
    hold_registers(scores);
    pipeline.v.release();
  }

  __forceinline__ Place own_query(const AttentionStep& step, int half) const {
    Place query = step.first_query;
    query.token = op::minimum(query.token + warp * kWarpRows + row_in_warp(half), mask.sizes.queries - 1);
    return query;
  }

  __forceinline__ void weigh_scores(const Slot& slot, int flags) {
    hold_registers(scores);
    pipeline.k.release();
    if ((flags & AttentionStep::kEndsTile) != 0) {
      pipeline.q.release();
    }

    const bool is_biased = Config::kHasBias && (flags & AttentionStep::kBiased) != 0;
    const float scale = add_bias(scores, mask.scale, is_biased, [&](int i) {
      if constexpr (Config::kBiasIsPerKey) {
        return Vector<float, 2>::load(&slot.key_biases[column_of(i / 2 * 2)]).elements[i % 2];
      } else {
        return mask.bias_of(own_query(slot.step, half_of(i)), slot.step.first_key + column_of(i / 2 * 2),
                            i % 2);
      }
    });
    if (!Config::kCutsWithBias && (flags & AttentionStep::kCut) != 0) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        hide_outside(scores, half, mask.range_of(own_query(slot.step, half)), slot.step.first_key);
      }
    }
    softmax.weigh(scores, scale);
  }

  __forceinline__ void pack_weights() {
#pragma unroll
    for (int i = 0; i < Config::kKeys / 4; ++i) {
      weights[i] = pack_pair<typename Config::Element>(scores[2 * i], scores[2 * i + 1]);
      hide_from_compiler(weights[i]);
    }
    hold_registers(mixed);
  }

  __forceinline__ void clear_mixed() {
#pragma unroll
    for (int i = 0; i < Pipeline::Writer::kColumns / 2; ++i) {
      mixed[i] = 0;
    }
  }

  __forceinline__ void write_tile(Place first, const OnlineSoftmax& finished) {
    const float factors[2] = {normalizer(finished.row_total(0)), normalizer(finished.row_total(1))};
    const typename Pipeline::Writer writer{shared_address(pipeline.memory.out[warp])};
    first.token += warp * kWarpRows;
    mask.note_totals(first, finished);
    writer.write(out, first, mixed, factors);
  }
};
