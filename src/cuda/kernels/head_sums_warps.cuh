// Sums over a query's heads on the tensor cores of any GPU: see codegen/routines/head_sums.h.
//
// A warp keeps kHeads heads in registers, and reads eight keys at a time straight into fragments. The order
// of a product's terms is free, so a lane takes the same eight neighbouring columns of both.
#pragma once

#include "codegen/routines/head_sums.h"
#include "cuda/kernels/routine_fragments.cuh"

template <int kHeads>
struct OnTensorCores {
  static constexpr int kGroups = kHeads / kWarpRows;
  static constexpr int kKeys = 8;

  /// A lane's quarter of a row.
  template <class Tensor>
  struct RowPart {
    static constexpr int kWords = Tensor::kWidth / 32;
    uint4 words[kWords];

    __forceinline__ explicit RowPart(const typename Tensor::Element* row, bool exists = true) {
#pragma unroll
      for (int word = 0; word < kWords; ++word) {
        words[word] = exists ? reinterpret_cast<const uint4*>(row)[word * 4 + team_lane() % 4] : uint4{};
      }
    }

    /// For a product's step of 16 columns, the first or second pair.
    UInt32 pair(int step, int which) const {
      const uint4& word = words[step / 2];
      return step % 2 == 0 ? (which == 0 ? word.x : word.y) : (which == 0 ? word.z : word.w);
    }
  };

  template <class Heads, class Keys, class Terms>
  static __forceinline__ void sum_over_heads(const Heads& q, const Keys& k, const Terms& terms,
                                             SumRange range, float* sums) {
#pragma unroll 1
    for (int first_head = 0; first_head < q.sizes[1]; first_head += kHeads) {
      add_heads(q, k, terms, range, sums, first_head);
    }
  }

 private:
  template <class Heads, class Keys, class Terms>
  static __forceinline__ void add_heads(const Heads& q, const Keys& k, const Terms& terms, SumRange range,
                                        float* sums, int first_head) {
    constexpr int kSteps = Heads::kWidth / 16;
    constexpr bool kReadsAhead = Heads::kWidth <= 128;  // Wider keys leave no registers for it.
    const auto head_at = [&](int group, int half) {
      return first_head + group * kWarpRows + row_in_warp(half);
    };
    Fragments heads[kGroups][kSteps];
    float numbers[kGroups][2];
#pragma unroll
    for (int i = 0; i < 2 * kGroups; ++i) {
      const Int64 head = op::minimum<Int64>(head_at(i / 2, i % 2), q.sizes[1] - 1);
      numbers[i / 2][i % 2] = terms.number_of(head);
      const RowPart<Heads> row(q.address(range.query, head));
#pragma unroll
      for (int pair = 0; pair < 2 * kSteps; ++pair) {
        heads[i / 2][pair / 2].registers[pair % 2 * 2 + i % 2] = row.pair(pair / 2, pair % 2);
      }
    }

    const auto end = static_cast<UInt32>(range.end);
    const auto key_at = [&](UInt32 column) {
      return column < end ? static_cast<int>(terms.key_of(column)) : -1;
    };
    const auto load = [&](int key) { return RowPart<Keys>(k.address(key), key >= 0); };
    auto first = static_cast<UInt32>(range.first);
    RowPart<Keys> next = load(kReadsAhead ? key_at(first + team_lane() / 4) : -1);
    int coming = key_at(first + (kReadsAhead ? kKeys : 0) + team_lane() / 4);
#pragma unroll 1
    for (; first < end; first += kKeys) {
      const RowPart<Keys> keys = kReadsAhead ? next : load(coming);
      if constexpr (kReadsAhead) {
        next = load(coming);
      }
      coming = key_at(first + (kReadsAhead ? 2 : 1) * kKeys + team_lane() / 4);

      float products[kGroups][4] = {};
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const UInt32 pairs[2] = {keys.pair(step, 0), keys.pair(step, 1)};
#pragma unroll
        for (int group = 0; group < kGroups; ++group) {
          multiply_add<typename Heads::Element>(products[group], heads[group][step], pairs);
        }
      }
      float totals[2] = {};
#pragma unroll
      for (int i = 0; i < 4 * kGroups; ++i) {
        if (q.sizes[1] % kHeads == 0 || head_at(i / 4, half_of(i)) < q.sizes[1]) {
          totals[i % 2] += terms.term(numbers[i / 4][half_of(i)], products[i / 4][i % 4]);
        }
      }

      float total = sum_over_rows(totals);
      const UInt32 column = first + column_of(team_lane() / 4 % 2);
      if (team_lane() < kKeys && column < end) {
        total += first_head > 0 ? sums[column] : 0;
        sums[column] = first_head + kHeads < q.sizes[1] ? total : terms.finish(terms.key_of(column), total);
      }
    }
  }

  /// Of a lane's two columns, those in even rows get the first, and the others the second.
  static __forceinline__ float sum_over_rows(const float (&own)[2]) {
    const bool is_odd = team_lane() / 4 % 2 == 1;
    float total = (is_odd ? own[1] : own[0]) + exchange_with_lane_xor(is_odd ? own[0] : own[1], 4);
    total += exchange_with_lane_xor(total, 8);
    return total + exchange_with_lane_xor(total, 16);
  }
};
