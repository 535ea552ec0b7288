// The compressor's kernels: see compress_slice.cuh. A crew takes one tile of all the rows of a part. A thread
// keeps its places and channels from row to row, and so loads its part of `ape` once.
#pragma once

#include "cuda/kernels/compress_segments.cuh"
#include "cuda/kernels/compress_slice.cuh"

/// Each thread has shared memory of its own, for an array of 128 bytes. A warp's elements adjoin.
template <class T>
__forceinline__ T& own_shared(int element) {
  constexpr int kElements = 128 / sizeof(T);
  extern __shared__ __align__(16) char own_memory[];
  return reinterpret_cast<T*>(
      own_memory)[(threadIdx.x / kWarpSize * kElements + element) * kWarpSize + team_lane()];
}

/// The next row's slice is copied to shared memory while this one is pooled.
template <class Call>
__forceinline__ void compress_in_slices(const Call& call, Int64 parts) {
  using Slice = WindowSlice<Call>;
  using Elements = typename Slice::Elements;
  const RowRange rows = RowRange::of_part(Slice::part(), parts, call.out.sizes[0]);
  if (Slice::part() >= parts || rows.first >= rows.end) {
    return;
  }
  const auto start_copying = [&](const Slice& slice) {
#pragma unroll
    for (int own = 0; own < Slice::kPlaces; ++own) {
      if (slice.has(own)) {
        copy_8_bytes_once(&own_shared<Elements>(2 * own), call.kv.data + slice.offset(own));
        copy_8_bytes_once(&own_shared<Elements>(2 * own + 1), call.score.data + slice.offset(own));
      }
    }
    commit_copies();
  };
  auto window = Window<Call>::of(call, rows.first);
  start_copying({window});
  typename Slice::Numbers biases[Slice::kPlaces];
  Slice::load_biases(call, biases);

#pragma unroll 1
  for (Int64 row = rows.first; row < rows.end; ++row) {
    Slice slice{window};
    if (row + 1 < rows.end) {
      window = Window<Call>::of(call, row + 1);
    }
    wait_for_copies<0>();
#pragma unroll
    for (int own = 0; own < Slice::kPlaces; ++own) {
      slice.values[own] = Elements::load(own_shared<Elements>(2 * own).elements);
      slice.scores[own] = Elements::load(own_shared<Elements>(2 * own + 1).elements);
    }
    if (row + 1 < rows.end) {
      start_copying({window});
    }

    Pooled pooled[Slice::kChannels];
    slice.pool(biases, pooled);
    if (Slice::slice() == 0) {
      typename Slice::Numbers means;
#pragma unroll
      for (int channel = 0; channel < Slice::kChannels; ++channel) {
        means.elements[channel] = __fdividef(pooled[channel].weighted, pooled[channel].total);
      }
      Slice::store(means, call.out.address(row, Slice::first_channel()));
    }
  }
}

/// The gradient of `ape` leaves no registers for the biases. So they take the shared memory, and the next
/// row's slice comes only as far as L2.
template <class Call>
struct SliceGradients {
  using Slice = WindowSlice<Call>;
  using Elements = typename Slice::Elements;
  using Numbers = typename Slice::Numbers;

  struct SharedBiases {
    /// Volatile, or they would be kept in registers after all.
    __forceinline__ Numbers operator[](int own) const {
      Numbers biases;
      float* x = biases.elements;
      asm volatile("ld.volatile.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                   : "=f"(x[0]), "=f"(x[1]), "=f"(x[2]), "=f"(x[3])
                   : "r"(shared_address(&own_shared<Numbers>(own)))
                   : "memory");
      return biases;
    }
  };

  const Call& call;

  __forceinline__ void add_rows(RowRange rows, Numbers (&grad_ape)[Slice::kPlaces]) const {
    if (rows.first >= rows.end) {
      return;
    }
    auto window = Window<Call>::of(call, rows.first);
    prefetch(window);
    Numbers biases[Slice::kPlaces];
    Slice::load_biases(call, biases);
#pragma unroll
    for (int own = 0; own < Slice::kPlaces; ++own) {
      own_shared<Numbers>(own) = biases[own];
    }
#pragma unroll 1
    for (Int64 row = rows.first; row < rows.end; ++row) {
      const Slice slice = load(window);
      if (row + 1 < rows.end) {
        window = Window<Call>::of(call, row + 1);
        prefetch(window);
      }
      const auto grad_out = load_once<Elements>(call.grad_out.address(row, Slice::first_channel()));
      slice.differentiate(call, SharedBiases{}, grad_out, grad_ape);
    }
  }

  /// An absent place reads another, since a load with a condition would be waited for at once.
  __forceinline__ Slice load(Window<Call> window) const {
    Slice slice{window};
#pragma unroll
    for (int own = 0; own < Slice::kPlaces; ++own) {
      const Int64 from = slice.has(own) ? slice.offset(own)
                                        : window.offset(Window<Call>::kPlaces - 1) + Slice::first_channel();
      slice.values[own] = load_once<Elements>(call.kv.data + from);
      slice.scores[own] = load_once<Elements>(call.score.data + from);
    }
    return slice;
  }

  __forceinline__ void prefetch(Window<Call> window) const {
    constexpr int kPieces = kWarpSize / Slice::kPlaces;
    const int own = team_lane() / kPieces;
    if (Slice::is_in_window(own) && window.has(Slice::place(own))) {
      const Int64 piece = window.offset(Slice::place(own)) +
                          Slice::crew() % Slice::kTilesInRow * Slice::kTileWidth +
                          team_lane() % kPieces * (Slice::kTileWidth / kPieces);
      prefetch_line(call.kv.data + piece);
      prefetch_line(call.score.data + piece);
    }
  }
};

template <class Call>
__forceinline__ void compress_backward_in_slices(const Call& call, Int64 parts) {
  using Slice = WindowSlice<Call>;

  if (Slice::part() < parts) {
    typename Slice::Numbers grad_ape[Slice::kPlaces] = {};
    SliceGradients<Call>{call}.add_rows(rows_of_part(call, Slice::part()), grad_ape);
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
