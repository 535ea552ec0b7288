// The online softmax of all attention kernels.
//
// It works on the sums of a matrix instruction, which mma and wgmma lay out alike. A warp has 16 rows. Of
// each eight columns, a lane has two neighbours in an upper row and then the same two in a lower row.
#pragma once

#include "cuda/kernels/attention_mask.cuh"

constexpr int kWarpRows = 16;
constexpr float kLog2E = 1.44269504F;
constexpr float kLowestFloat = -3.40282347e38F;

/// 0 if a lane's sum `i` is in its upper row, and 1 if in its lower.
constexpr int half_of(int i) {
  return i / 2 % 2;
}

inline int row_in_warp(int half) {
  return threadIdx.x % kWarpSize / 4 + half * 8;
}

inline int column_of(int i) {
  return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
}

/// The compiler must have `value` in a register here, and knows nothing about it afterwards.
template <class T>
void hide_from_compiler(T& value) {
  asm volatile("" : "+r"(value));
}

inline float fast_exp2(float x) {
  float result = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// What turns a sum of weighted values into their mean. A row without keys gives zeros.
inline float normalizer(float total) {
  return total == 0 ? 0.0F : __fdividef(1.0F, total);
}

/// Sets the scores of one of a lane's rows to -inf outside `range`.
template <int kCount>
__forceinline__ void hide_outside(float (&scores)[kCount], int half, KeyRange range, int first_key) {
  const auto columns_before = [&](int key) {
    const int column = op::minimum(op::maximum(key - first_key, 0), kCount * 2);
    return column / 8 * 2 + op::minimum(op::maximum(column % 8 - column_of(0), 0), 2);
  };
  const int first = columns_before(range.first);
  const int end = columns_before(range.end);

  // A bit for each of the lane's columns: one instruction turns several bits into predicates.
  constexpr int kBits = 16;
#pragma unroll
  for (int base = 0; base < kCount / 2; base += kBits) {
    const auto bits_before = [&](int count) {
      return (1U << op::minimum(op::maximum(count - base, 0), kBits)) - 1;
    };
    UInt32 visible = bits_before(end) & ~bits_before(first);
    hide_from_compiler(visible);
#pragma unroll
    for (int bit = base; bit < op::minimum(base + kBits, kCount / 2); ++bit) {
      float& score = scores[bit / 2 * 4 + half * 2 + bit % 2];
      score = (visible & 1U << (bit - base)) != 0 ? score : -infinity();
    }
  }
}

/// The running state of a lane's two rows.
struct OnlineSoftmax {
  float largest[2] = {kLowestFloat, kLowestFloat};  ///< Finite, so that a hidden key's weight is 0, not NaN.
  float totals[2] = {};                             ///< Of this lane's columns only.
  float shrink[2] = {};                             ///< What the last `weigh` did to earlier weights.

  /// Turns scores, which have yet to be multiplied by a positive `scale`, into weights.
  template <int kCount>
  __forceinline__ void weigh(float (&scores)[kCount], float scale) {
    raise_largest(scores, scale);

    // One fused multiply-add makes each exponent. But it takes `largest` rounded, and so is off by too much
    // when that is huge, as under a mask of the lowest finite number.
    constexpr float kLargestForFusing = 256;
    float offsets[2] = {-largest[0] * kLog2E, -largest[1] * kLog2E};
    if (fmaxf(fabsf(largest[0]), fabsf(largest[1])) > kLargestForFusing) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        scores[i] = scores[i] * scale - largest[half_of(i)];
      }
      scale = 1;
      offsets[0] = offsets[1] = 0;
    }

    totals[0] *= shrink[0];
    totals[1] *= shrink[1];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      scores[i] = fast_exp2(fmaf(scores[i], scale * kLog2E, offsets[half_of(i)]));
      totals[half_of(i)] += scores[i];
    }
  }

  /// Brings the values mixed so far into line with the last `weigh`.
  template <int kCount>
  __forceinline__ void rescale(float (&mixed)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      mixed[i] *= shrink[half_of(i)];
    }
  }

  float row_total(int half) const {
    return reduce_threads<4>(totals[half], [](float a, float b) { return a + b; });
  }

 private:
  template <int kCount>
  __forceinline__ void raise_largest(const float (&scores)[kCount], float scale) {
    float chains[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < kCount; ++i) {
      chains[i % 4] = fmaxf(chains[i % 4], scores[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float in_row = reduce_threads<4>(fmaxf(chains[2 * half], chains[2 * half + 1]),
                                             [](float a, float b) { return fmaxf(a, b); });
      const float raised = fmaxf(largest[half], in_row * scale);
      shrink[half] = fast_exp2((largest[half] - raised) * kLog2E);
      largest[half] = raised;
    }
  }
};

/// Adds `bias_of(i)` to each score if `is_biased`. Returns the scale that `weigh` has yet to apply.
template <int kCount, class BiasOf>
__forceinline__ float add_bias(float (&scores)[kCount], float scale, bool is_biased, const BiasOf& bias_of) {
  if (!is_biased && scale > 0) {
    return scale;
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    scores[i] = fmaf(scores[i], scale, is_biased ? bias_of(i) : 0.0F);
  }
  return 1;
}
