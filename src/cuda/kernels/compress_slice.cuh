// The compressor's arithmetic, for half types. A thread holds a slice of a window, up to eight places of four
// channels, in registers. A window of several slices takes a block, with a warp for each.
#pragma once

#include "codegen/routines/compress_groups.h"
#include "cuda/kernels/routine_fragments.cuh"
#include "cuda/kernels/streaming.cuh"

/// One channel's softmax over some places.
struct Pooled {
  float largest = kLowestFloat;  ///< Finite, so that an absent place has the weight 0.
  float total = 0;
  float weighted = 0;

  float weight_of(float logit) const { return fast_exp2((logit - largest) * kLog2E); }
};

template <class Call>
struct WindowSlice {
  using Element = typename decltype(Call::kv)::Element;
  static constexpr int kChannels = 4;
  static constexpr int kPlaces = 8;
  static constexpr int kTileWidth = kChannels * kWarpSize;
  static constexpr int kTilesInRow = Window<Call>::kChannels / kTileWidth;
  static constexpr int kSlices = divide_rounding_up(Window<Call>::kPlaces, kPlaces);
  using Elements = Vector<UInt32, kChannels / 2>;  ///< In pairs, so that they stay so in registers.
  using Numbers = Vector<float, kChannels>;

  /// The warps that share a window form a crew. This is the thread's crew among all in the grid. A crew of
  /// several warps is a whole block.
  static Int64 crew() {
    return kSlices > 1 ? blockIdx.x : (Int64{blockIdx.x} * blockDim.x + threadIdx.x) / kWarpSize;
  }
  static int slice() { return threadIdx.x / kWarpSize % kSlices; }
  static Int64 part() { return crew() / kTilesInRow; }
  static int first_channel() { return crew() % kTilesInRow * kTileWidth + team_lane() * kChannels; }

  static int place(int own) { return slice() * kPlaces + own; }
  /// A place in the same group of tokens. Where a slice has only one group, this shows the compiler so.
  static int alike(int own) { return place(Call::kRatio % kPlaces == 0 ? 0 : own); }
  static bool is_in_window(int own) {
    return Window<Call>::kPlaces % kPlaces == 0 || place(own) < Window<Call>::kPlaces;
  }

  static __forceinline__ void load_biases(const Call& call, Numbers (&biases)[kPlaces]) {
#pragma unroll
    for (int own = 0; own < kPlaces; ++own) {
      const Int64 offset = Window<Call>::bias_offset(place(own)) + first_channel();
      biases[own] = is_in_window(own) ? Numbers::load(call.ape.data + offset) : Numbers{};
    }
  }

  Window<Call> window;
  Elements values[kPlaces];
  Elements scores[kPlaces];

  bool has(int own) const { return is_in_window(own) && window.has(alike(own)); }
  Int64 offset(int own) const {
    return (window.first_token + place(0)) * Window<Call>::kInputWidth + first_channel() +
           (own * Window<Call>::kInputWidth + Window<Call>::first_column(alike(own)));
  }

  /// Each call widens them anew, since there are too few registers to keep them wide.
  static __forceinline__ Numbers widened(Elements pairs) {
    hide_from_compiler(pairs.elements[0]);
    hide_from_compiler(pairs.elements[1]);
    const auto at = [&](int channel) { return unpack<Element>(pairs.elements, channel); };
    return {{at(0), at(1), at(2), at(3)}};
  }

  __forceinline__ Numbers logits_at(int own, Numbers biases) const {
    Numbers logits;
    const Numbers given = widened(scores[own]);
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      logits.elements[channel] = has(own) ? biases.elements[channel] + given.elements[channel] : -infinity();
    }
    return logits;
  }

  /// Over the whole window. The whole crew calls it.
  template <class Biases>
  __forceinline__ void pool(const Biases& biases, Pooled (&pooled)[kChannels]) const {
#pragma unroll
    for (int own = 0; own < kPlaces; ++own) {
      const Numbers logits = logits_at(own, biases[own]);
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
        pooled[channel].largest = fmaxf(pooled[channel].largest, logits.elements[channel]);
      }
    }
#pragma unroll
    for (int own = 0; own < kPlaces; ++own) {
      const Numbers logits = logits_at(own, biases[own]);
      const Numbers numbers = widened(has(own) ? values[own] : Elements{});
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
        Pooled& sums = pooled[channel];
        const float weight = sums.weight_of(logits.elements[channel]);
        sums.total += weight;
        sums.weighted = fmaf(weight, numbers.elements[channel], sums.weighted);
      }
    }
    if constexpr (kSlices > 1) {
      join_slices(pooled);
    }
  }

  static __forceinline__ void join_slices(Pooled (&pooled)[kChannels]) {
    __shared__ Pooled by_slice[kSlices][kTileWidth];
    __shared__ Pooled joined[kTileWidth];
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      by_slice[slice()][channel * kWarpSize + team_lane()] = pooled[channel];
    }
    __syncthreads();
    for (int column = threadIdx.x; column < kTileWidth; column += kSlices * kWarpSize) {
      Pooled sums;
#pragma unroll 4
      for (int other = 0; other < kSlices; ++other) {
        sums.largest = fmaxf(sums.largest, by_slice[other][column].largest);
      }
#pragma unroll 4
      for (int other = 0; other < kSlices; ++other) {
        const Pooled part = by_slice[other][column];
        const float shrink = sums.weight_of(part.largest);
        sums.total = fmaf(shrink, part.total, sums.total);
        sums.weighted = fmaf(shrink, part.weighted, sums.weighted);
      }
      joined[column] = sums;
    }
    __syncthreads();
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      pooled[channel] = joined[channel * kWarpSize + team_lane()];
    }
  }

  /// Stores the gradients of kv and score, and adds the latter to `grad_ape`.
  template <class Biases>
  __forceinline__ void differentiate(const Call& call, const Biases& biases, Elements grad_out,
                                     Numbers (&grad_ape)[kPlaces]) const {
    Pooled pooled[kChannels];
    pool(biases, pooled);
    float means[kChannels];
    float factors[kChannels];
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      const float normalizer = __fdividef(1.0F, pooled[channel].total);
      means[channel] = pooled[channel].weighted * normalizer;
      factors[channel] = unpack<Element>(grad_out.elements, channel) * normalizer;
    }

#pragma unroll
    for (int own = 0; own < kPlaces; ++own) {
      if (!has(own)) {
        continue;
      }
      const Numbers logits = logits_at(own, biases[own]);
      const Numbers numbers = widened(values[own]);
      Numbers grad_values;
      Numbers grad_logits;
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
        const float grad_value = pooled[channel].weight_of(logits.elements[channel]) * factors[channel];
        grad_values.elements[channel] = grad_value;
        grad_logits.elements[channel] = grad_value * (numbers.elements[channel] - means[channel]);
        grad_ape[own].elements[channel] += grad_logits.elements[channel];
      }
      store(grad_values, call.grad_kv.data + offset(own));
      store(grad_logits, call.grad_score.data + offset(own));
    }
  }

  static __forceinline__ void store(const Numbers& numbers, Element* to) {
    const float* x = numbers.elements;
    store_once(to, uint2{pack_pair<Element>(x[0], x[1]), pack_pair<Element>(x[2], x[3])});
  }
};
