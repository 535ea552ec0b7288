// The compressor, for half types. A thread holds a slice of a window, up to eight places of four channels, in
// registers. A window of several slices takes a block, with a warp for each. A thread keeps its places
// and channels from row to row, and so loads its part of `ape` once.
#pragma once

#include "codegen/routines/compress_groups.h"
#include "cuda/kernels/compress_segments.cuh"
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

  /// The warps that share a window form a crew. This is the thread's crew among all in the grid.
  static Int64 crew() { return (Int64{blockIdx.x} * blockDim.x + threadIdx.x) / (kSlices * kWarpSize); }
  static int slice() { return threadIdx.x / kWarpSize % kSlices; }
  static Int64 part() { return crew() / kTilesInRow; }
  static int first_channel() { return crew() % kTilesInRow * kTileWidth + team_lane() * kChannels; }

  static int place(int own) { return slice() * kPlaces + own; }
  /// A place in the same group of tokens. Where a slice has only one group, this shows the compiler so.
  static int alike(int own) { return place(Call::kRatio % kPlaces == 0 ? 0 : own); }
  static bool is_in_window(int own) {
    return Window<Call>::kPlaces % kPlaces == 0 || place(own) < Window<Call>::kPlaces;
  }

  static Numbers& biases(int own) {
    extern __shared__ __align__(16) char bias_memory[];
    return reinterpret_cast<Numbers*>(
        bias_memory)[(threadIdx.x / kWarpSize * kPlaces + own) * kWarpSize + team_lane()];
  }

  /// Calls `visit` with the slice of each row, while the next is on its way.
  template <class Visit>
  static __forceinline__ void for_each_row(const Call& call, RowRange rows, Visit visit) {
    if (rows.first >= rows.end) {
      return;
    }
    auto window = Window<Call>::of(call, rows.first);
    prefetch(call, window);
    Numbers loaded[kPlaces];
#pragma unroll
    for (int own = 0; own < kPlaces; ++own) {
      const Int64 offset = Window<Call>::bias_offset(place(own)) + first_channel();
      loaded[own] = is_in_window(own) ? Numbers::load(call.ape.data + offset) : Numbers{};
    }
#pragma unroll
    for (int own = 0; own < kPlaces; ++own) {
      biases(own) = loaded[own];
    }
#pragma unroll 1
    for (Int64 row = rows.first; row < rows.end; ++row) {
      const WindowSlice slice(call, window);
      if (row + 1 < rows.end) {
        window = Window<Call>::of(call, row + 1);
        prefetch(call, window);
      }
      visit(slice, row);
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

  __forceinline__ WindowSlice(const Call& call, Window<Call> window) : window(window) {
#pragma unroll
    for (int own = 0; own < kPlaces; ++own) {
      // An absent place reads another, since a load with a condition would be waited for at once.
      const Int64 from = has(own) ? offset(own) : window.offset(Window<Call>::kPlaces - 1) + first_channel();
      values[own] = load_once<Elements>(call.kv.data + from);
      scores[own] = load_once<Elements>(call.score.data + from);
    }
  }

  /// Starts another window's slice on its way to L2.
  static __forceinline__ void prefetch(const Call& call, Window<Call> window) {
    constexpr int kPieces = kWarpSize / kPlaces;
    const int own = team_lane() / kPieces;
    if (is_in_window(own) && window.has(place(own))) {
      const Int64 piece = window.offset(place(own)) + crew() % kTilesInRow * kTileWidth +
                          team_lane() % kPieces * (kTileWidth / kPieces);
      prefetch_line(call.kv.data + piece);
      prefetch_line(call.score.data + piece);
    }
  }

  /// Each call widens them anew, since there are too few registers to keep them wide.
  static __forceinline__ Numbers widened(Elements pairs) {
    hide_from_compiler(pairs.elements[0]);
    hide_from_compiler(pairs.elements[1]);
    const auto at = [&](int channel) { return unpack<Element>(pairs.elements, channel); };
    return {{at(0), at(1), at(2), at(3)}};
  }

  __forceinline__ Numbers logits_at(int own) const {
    Numbers logits;
    float* x = logits.elements;
    asm volatile("ld.volatile.shared.v4.f32 {%0, %1, %2, %3}, [%4];"  // For the same reason.
                 : "=f"(x[0]), "=f"(x[1]), "=f"(x[2]), "=f"(x[3])
                 : "r"(shared_address(&biases(own)))
                 : "memory");
    const Numbers given = widened(scores[own]);
#pragma unroll
    for (int channel = 0; channel < kChannels; ++channel) {
      x[channel] = has(own) ? x[channel] + given.elements[channel] : -infinity();
    }
    return logits;
  }

  /// Over the whole window. The whole crew calls it.
  __forceinline__ void pool(Pooled (&pooled)[kChannels]) const {
#pragma unroll
    for (int own = 0; own < kPlaces; ++own) {
      const Numbers logits = logits_at(own);
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) {
        pooled[channel].largest = fmaxf(pooled[channel].largest, logits.elements[channel]);
      }
    }
#pragma unroll
    for (int own = 0; own < kPlaces; ++own) {
      const Numbers logits = logits_at(own);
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
  __forceinline__ void differentiate(const Call& call, Elements grad_out,
                                     Numbers (&grad_ape)[kPlaces]) const {
    Pooled pooled[kChannels];
    pool(pooled);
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
      const Numbers logits = logits_at(own);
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
    *reinterpret_cast<uint2*>(to) = {pack_pair<Element>(x[0], x[1]), pack_pair<Element>(x[2], x[3])};
  }
};

/// A crew takes one tile of all the rows of a part.
template <class Call>
__forceinline__ void compress_in_slices(const Call& call, Int64 parts) {
  using Slice = WindowSlice<Call>;
  const RowRange rows = RowRange::of_part(Slice::part(), parts, call.out.sizes[0]);
  if (Slice::part() >= parts) {
    return;
  }
  Slice::for_each_row(call, rows, [&](const Slice& slice, Int64 row) {
    Pooled pooled[Slice::kChannels];
    slice.pool(pooled);
    if (Slice::slice() == 0) {
      typename Slice::Numbers means;
#pragma unroll
      for (int channel = 0; channel < Slice::kChannels; ++channel) {
        means.elements[channel] = __fdividef(pooled[channel].weighted, pooled[channel].total);
      }
      Slice::store(means, call.out.address(row, Slice::first_channel()));
    }
  });
}

template <class Call>
__forceinline__ void compress_backward_in_slices(const Call& call, Int64 parts) {
  using Slice = WindowSlice<Call>;

  if (Slice::part() < parts) {
    typename Slice::Numbers grad_ape[Slice::kPlaces] = {};
    Slice::for_each_row(call, rows_of_part(call, Slice::part()), [&](const Slice& slice, Int64 row) {
      slice.differentiate(
          call, load_once<typename Slice::Elements>(call.grad_out.address(row, Slice::first_channel())),
          grad_ape);
    });
#pragma unroll
    for (int own = 0; own < Slice::kPlaces; ++own) {
      if (Slice::is_in_window(own)) {
        grad_ape[own].store(call.grad_ape_parts.address(Slice::part()) +
                            Window<Call>::bias_offset(Slice::place(own)) + Slice::first_channel());
      }
    }
  }

  const Int64 warps = Int64{gridDim.x} * blockDim.x / kWarpSize;
  for (Int64 span = (Int64{blockIdx.x} * blockDim.x + threadIdx.x) / kWarpSize;
       span * Call::kSpanTokens < call.kv.sizes[0]; span += warps) {
    clear_unused_gradients(call, span);
  }
}
